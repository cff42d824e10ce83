// Runs a grid one block at a time, each thread a fiber.
//
// Blocks, warps and lanes run in a seeded shuffled order, and each warp runs as far as it can
// before the next one starts, so that code which relies on lockstep goes wrong.
#include <sys/mman.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

#include "fiber.h"
#include "runtime.h"

extern "C" const char __ehdr_start;

namespace emu {
namespace {

constexpr size_t STACK_BYTES = 512 * 1024, GUARD_BYTES = 64 * 1024;
constexpr int WARP = 32, MAX_THREADS = 1024;

struct Thread {
    void* context;
    char* stack;
    WarpOp op;
    unsigned mask;
    int source_lane, barrier_line;
    uint64_t value, result;
};

// Lane masks. A live lane is ready, waiting in a warp operation, or at the block's barrier.
struct Warp {
    unsigned live, ready, waiting;
    uint32_t epoch;
};

Launch* launch;
void (*kernel_body)(const Argument*);
Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
Position here;
void* scheduler_context;
bool in_fiber;

unsigned volume(dim3 size) { return size.x * size.y * size.z; }

dim3 unflatten(unsigned index, dim3 size) {
    if (index < size.x) return {index, 0, 0};
    return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

Warp& own_warp() { return warps[here.thread / WARP]; }

void yield() { emu_switch(&threads[here.thread].context, scheduler_context); }

template <typename Visit> void for_lanes(unsigned mask, Visit visit) {
    for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

// Completes the operation that `first` waits in, if every live lane it names has arrived.
void try_complete(int first) {
    Warp& warp = own_warp();
    Thread* lanes = threads + here.thread / WARP * WARP;
    const unsigned group = lanes[first].mask & warp.live;
    if (group & ~warp.waiting) return;
    unsigned votes = 0;
    bool same_masks = true;
    for_lanes(group, [&](int i) {
        same_masks &= lanes[i].mask == lanes[first].mask;
        votes |= unsigned(lanes[i].value != 0) << i;
    });
    if (!same_masks) return;
    for_lanes(group, [&](int i) {
        Thread& thread = lanes[i];
        if (thread.op != lanes[first].op) fail(nullptr, "lanes meet in different warp operations");
        thread.result = votes;
        if (thread.op == WarpOp::shuffle) {
            if (!(group >> thread.source_lane & 1))
                fail(nullptr, "shuffle from lane %d, which takes no part", thread.source_lane);
            thread.result = lanes[thread.source_lane].value;
        } else if (thread.op == WarpOp::match) {
            thread.result = 0;
            for_lanes(group, [&](int j) {
                thread.result |= unsigned(lanes[j].value == thread.value) << j;
            });
        }
    });
    // Shuffles and votes do not order memory; only a __syncwarp of all live lanes does.
    if (lanes[first].op == WarpOp::sync && group == warp.live) ++warp.epoch;
    warp.waiting &= ~group;
    warp.ready |= group;
}

void thread_main() {
    kernel_body(launch->arguments);
    own_warp().live &= ~(1u << lane());
    if (own_warp().waiting) try_complete(__builtin_ctz(own_warp().waiting));
    yield();
}

void start_thread(unsigned index) {
    Thread& thread = threads[index];
    if (!launch->stacks[index]) {
        char* area = static_cast<char*>(mmap(nullptr, GUARD_BYTES + STACK_BYTES, PROT_NONE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        if (area == MAP_FAILED || mprotect(area + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE))
            fail(nullptr, "the emulator could not map a stack");
        launch->stacks[index] = area + GUARD_BYTES;
    }
    thread.stack = launch->stacks[index];
    // Staggered tops keep the stacks out of one another's cache sets.
    thread.context = prepare_fiber(thread.stack + STACK_BYTES - index % 64 * 320, thread_main);
    warps[index / WARP].live |= 1u << index % WARP;
}

struct Stopped {};

void run_warp(int index, const std::vector<int>& lane_order) {
    Warp& warp = warps[index];
    while (warp.ready) {
        for (int lane : lane_order) {
            if (!(warp.ready >> lane & 1)) continue;
            warp.ready &= ~(1u << lane);
            here.thread = index * WARP + lane;
            here.warp_epoch = warp.epoch;
            in_fiber = true;
            emu_switch(&scheduler_context, threads[here.thread].context);
            in_fiber = false;
            if (launch->fault[0]) throw Stopped{};
        }
    }
    if (warp.waiting) {
        here.thread = index * WARP + __builtin_ctz(warp.waiting);
        fail(nullptr, "a warp operation with mask %08x waits for lanes that never come",
             threads[here.thread].mask);
    }
}

// Returns false once every thread has finished.
bool pass_barrier(unsigned n_threads) {
    unsigned n_live = 0;
    int line = 0;
    for (unsigned i = 0; i < n_threads; ++i) {
        if (!(warps[i / WARP].live >> i % WARP & 1)) continue;
        here.thread = i;
        if (n_live++ && threads[i].barrier_line != line)
            fail(nullptr, "divergent barriers at lines %d and %d", line, threads[i].barrier_line);
        line = threads[i].barrier_line;
    }
    if (n_live && n_live < n_threads)
        fail(nullptr, "some threads exit before the barrier at line %d", line);
    ++here.block_epoch;
    return n_live;
}

std::vector<int> shuffled(size_t count, std::mt19937_64& random) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
}

void run_block(unsigned index, std::mt19937_64& random) {
    const unsigned n_threads = volume(launch->block), n_warps = (n_threads + WARP - 1) / WARP;
    here = {index, 0, 0, 0};
    begin_block();
    std::fill_n(warps, n_warps, Warp{});
    for (unsigned i = 0; i < n_threads; ++i) start_thread(i);
    const std::vector<int> lane_order = shuffled(WARP, random);
    do {
        for (int warp : shuffled(n_warps, random)) {
            warps[warp].ready = warps[warp].live;
            run_warp(warp, lane_order);
        }
    } while (pass_barrier(n_threads));
}

}  // namespace

int run(Launch* request, void (*body)(const Argument*)) {
    launch = request;
    kernel_body = body;
    std::mt19937_64 random(launch->seed);
    begin_launch(launch);
    try {
        for (int block : shuffled(volume(launch->grid), random)) run_block(block, random);
    } catch (Stopped) {
    }
    end_launch();
    return launch->fault[0] != 0;
}

void fail(const void* instruction, const char* format, ...) {
    const int used = std::snprintf(launch->fault, sizeof launch->fault,
                                   "block %u, thread %u: ", here.block, here.thread);
    va_list values;
    va_start(values, format);
    std::vsnprintf(launch->fault + used, sizeof launch->fault - used, format, values);
    va_end(values);
    if (instruction) launch->fault_offset = static_cast<const char*>(instruction) - &__ehdr_start;
    if (in_fiber) yield();
    throw Stopped{};
}

dim3 thread_index() { return unflatten(here.thread, launch->block); }
dim3 block_index() { return unflatten(here.block, launch->grid); }
dim3 block_size() { return launch->block; }
dim3 grid_size() { return launch->grid; }
int lane() { return here.thread % WARP; }
const Position& position() { return here; }

bool is_on_own_stack(const void* address) {
    return size_t(static_cast<const char*>(address) - threads[here.thread].stack) < STACK_BYTES;
}

void sync_block(int line) {
    threads[here.thread].barrier_line = line;
    yield();
}

uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value, int source_lane) {
    if (!(mask >> lane() & 1))
        fail(__builtin_return_address(0), "the warp mask %08x leaves out the caller", mask);
    Thread& thread = threads[here.thread];
    thread.op = op;
    thread.mask = mask;
    thread.value = value;
    thread.source_lane = source_lane;
    own_warp().waiting |= 1u << lane();
    try_complete(lane());
    yield();
    return thread.result;
}

}  // namespace emu
