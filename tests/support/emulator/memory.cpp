// Checks every load and store of a kernel: bounds, alignment, unwritten shared memory and races.
//
// Kernels are compiled with -fsanitize=thread only for the call it puts before each access.
// The calls land here, not in a sanitizer's runtime, so no process has to preload anything.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "runtime.h"

extern "C" const char __ehdr_start, _end;

namespace emu {
namespace {

constexpr size_t WARP = 32, SHARED_GAP = 4096, SHARED_ARENA = 1 << 20;
const char* const ACCESS_NAMES[] = {"read", "write", "atomic"};

// The latest accesses of one kind to one byte that no barrier separates from each other.
struct Trace {
    enum Spread : uint16_t { none, thread, warp, block, grid };
    uint32_t block_index, block_epoch, warp_epoch;
    uint16_t thread_index;
    Spread spread;
};

struct Region {
    const char* start;
    size_t bytes;
    const void* shared_tag;  // null for global memory
    Trace (*traces)[3];      // by byte and by Access; allocated on first use
};

const Launch* launch;
std::vector<Region> regions;
Region* recent[64];
alignas(SHARED_GAP) char shared_arena[SHARED_ARENA];
bool shared_written[SHARED_ARENA];
size_t arena_used, shared_total;
const char dynamic_tag = 0;

// The narrowest group that holds both the traced threads and the running one.
Trace::Spread spread_with_current(const Trace& trace) {
    const Position& now = position();
    Trace::Spread distance = trace.block_index != now.block                   ? Trace::grid
                             : trace.thread_index / WARP != now.thread / WARP ? Trace::block
                             : trace.thread_index != now.thread               ? Trace::warp
                                                                              : Trace::thread;
    return std::max(distance, trace.spread);
}

bool happens_before_current(const Trace& trace) {
    if (trace.spread == Trace::none) return true;
    const Trace::Spread spread = spread_with_current(trace);
    return spread == Trace::thread ||
           (spread <= Trace::block && trace.block_epoch < position().block_epoch) ||
           (spread == Trace::warp && trace.warp_epoch < position().warp_epoch);
}

void detect_race(Trace (&traces)[3], Access access, const Region& region, const void* code) {
    for (int other = 0; other < 3; ++other) {
        const bool compatible = access != Access::write && other == int(access);
        if (!compatible && !happens_before_current(traces[other]))
            fail(code, "race in %s memory: this %s against a %s by block %u, thread %u",
                 region.shared_tag ? "shared" : "global", ACCESS_NAMES[int(access)],
                 ACCESS_NAMES[other], traces[other].block_index, traces[other].thread_index);
    }
    Trace& own = traces[int(access)];
    const Position& now = position();
    own = {now.block, now.block_epoch, now.warp_epoch, uint16_t(now.thread),
           happens_before_current(own) ? Trace::thread : spread_with_current(own)};
}

bool holds(const Region& region, const char* address, size_t size) {
    return address >= region.start && address + size <= region.start + region.bytes;
}

Region* region_of(const char* address, size_t size) {
    Region*& guess = recent[reinterpret_cast<uintptr_t>(address) / SHARED_GAP % 64];
    if (guess && holds(*guess, address, size)) return guess;
    for (Region& region : regions)
        if (holds(region, address, size)) return guess = &region;
    return nullptr;
}

void check(const void* pointer, size_t size, Access access, const void* code) {
    if (is_on_own_stack(pointer)) return;
    const char* address = static_cast<const char*>(pointer);
    Region* region = region_of(address, size);
    if (!region) {
        const bool in_arena = size_t(address - shared_arena) < SHARED_ARENA;
        const bool is_constant = address >= &__ehdr_start && address < &_end && !in_arena;
        if (access == Access::read && is_constant) return;
        fail(code, "out-of-bounds %s of %zu bytes", ACCESS_NAMES[int(access)], size);
    }
    if (region->shared_tag) {
        bool* written = shared_written + (address - shared_arena);
        if (access == Access::write)
            std::fill_n(written, size, true);
        else if (!written[0])
            fail(code, "%s of shared memory that was never written", ACCESS_NAMES[int(access)]);
    }
    if (!launch->detect_races) return;
    if (!region->traces)
        region->traces = static_cast<Trace(*)[3]>(std::calloc(region->bytes, sizeof(Trace[3])));
    for (size_t i = 0; i < size; ++i)
        detect_race(region->traces[address - region->start + i], access, *region, code);
}

void forget_traces(Region& region) {
    std::free(region.traces);
    region.traces = nullptr;
}

void* shared_region(const void* tag, size_t bytes) {
    for (const Region& region : regions)
        if (region.shared_tag == tag) return const_cast<char*>(region.start);
    if ((shared_total += bytes) > launch->shared_limit)
        fail(nullptr, "%zu bytes of shared memory exceed the limit", shared_total);
    char* start = shared_arena + arena_used + SHARED_GAP;
    arena_used += (bytes / SHARED_GAP + 2) * SHARED_GAP;
    std::fill_n(shared_written + (start - shared_arena), bytes, false);
    regions.push_back({start, bytes, tag, nullptr});
    std::fill_n(recent, 64, nullptr);
    return start;
}

}  // namespace

void begin_launch(const Launch* request) {
    launch = request;
    arena_used = shared_total = 0;
    for (int i = 0; i < launch->n_arguments + launch->n_struct_arrays; ++i) {
        const Argument& argument = launch->arguments[i];
        if (argument.is_pointer)
            regions.push_back({reinterpret_cast<char*>(argument.value), argument.buffer_bytes});
    }
}

void begin_block() {
    dynamic_shared();
    for (Region& region : regions) {
        if (!region.shared_tag) continue;
        std::fill_n(shared_written + (region.start - shared_arena), region.bytes, false);
        forget_traces(region);
    }
}

void end_launch() {
    for (Region& region : regions) forget_traces(region);
    regions.clear();
    std::fill_n(recent, 64, nullptr);
}

void check_atomic(const void* address, size_t size, const void* instruction) {
    check(address, size, Access::atomic, instruction);
}

void* static_shared(const void* tag, size_t bytes) { return shared_region(tag, bytes); }
void* dynamic_shared() { return shared_region(&dynamic_tag, launch->dynamic_shared_bytes); }

}  // namespace emu

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(kind)                                                          \
    SIZED_HOOK(kind, 1) SIZED_HOOK(kind, 2) SIZED_HOOK(kind, 4) SIZED_HOOK(kind, 8) \
    SIZED_HOOK(kind, 16)                                                            \
    void __tsan_##kind##_range(void* at, size_t size) { emu::check(at, size, emu::Access::kind, CALLER); }
#define SIZED_HOOK(kind, size) \
    void __tsan_##kind##size(void* at) { emu::check(at, size, emu::Access::kind, CALLER); }
#define UNDEFINED_HOOK(name, text) \
    void __ubsan_handle_##name() { emu::fail(CALLER, text); }

extern "C" {
ACCESS_HOOKS(read)
ACCESS_HOOKS(write)
void __tsan_init() {}
UNDEFINED_HOOK(out_of_bounds, "out-of-bounds array index")
UNDEFINED_HOOK(type_mismatch_v1, "misaligned access")
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(negate_overflow, "signed overflow")
UNDEFINED_HOOK(divrem_overflow, "integer division by zero")
UNDEFINED_HOOK(shift_out_of_bounds, "shift past the width of its operand")
}
