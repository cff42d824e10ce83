// Runs a translated kernel's grid. Threads that wait for each other are the emulator's fibers.
#include <csetjmp>
#include <cstdio>
#include <cstring>

#include "../../emulator/runtime.h"
#include "executor.h"

namespace {

const Kernel* running;
unsigned char** running_arguments;
emu::Launch request;
char* stacks[1024];
Thread first_thread;
alignas(1024) unsigned char shared_memory[256 * 1024];
std::jmp_buf on_fault;

void set(unsigned (&index)[3], dim3 value) {
    index[0] = value.x, index[1] = value.y, index[2] = value.z;
}

// Counts up with x fastest. Returns false on wrapping round to zero.
bool advance(unsigned (&index)[3], const unsigned (&size)[3]) {
    for (int axis = 0; axis < 3; index[axis++] = 0)
        if (++index[axis] < size[axis]) return true;
    return false;
}

void run_as_fiber(const emu::Argument*) {
    Thread thread = first_thread;
    set(thread.tid, emu::thread_index());
    set(thread.ctaid, emu::block_index());
    thread.lane = emu::lane();
    running->run(&thread, running_arguments);
}

void run_in_turn() {
    Thread thread = first_thread;
    do {
        emu::begin_block();
        thread.lane = 0;
        do {
            running->run(&thread, running_arguments);
            thread.lane = (thread.lane + 1) % 32;
        } while (advance(thread.tid, thread.ntid));
    } while (advance(thread.ctaid, thread.nctaid));
}

}  // namespace

void emu::begin_launch(const Launch*) {}
void emu::end_launch() {}
void emu::begin_block() {
    std::memset(shared_memory, POISON, first_thread.dynamic_start + first_thread.dynamic_bytes);
}

EXPORT void rig_fault(const char* reason) {
    if (running->synchronises) emu::fail(nullptr, "%s", reason);
    std::snprintf(request.fault, sizeof request.fault, "%s", reason);
    std::longjmp(on_fault, 1);
}

EXPORT void rig_barrier() { emu::sync_block(0); }

EXPORT unsigned long long rig_warp(WarpOperation operation, unsigned mask,
                                   unsigned long long value, int source_lane) {
    return emu::warp_collective(emu::WarpOp(operation), mask, value, source_lane);
}

EXPORT void rig_multiply(float* sums, const unsigned* a, const unsigned* b, int depth) {
    emu::multiply_fragments(sums, a, b, depth);
}

const char* execute(const Kernel& kernel, const Shape& shape, unsigned char** arguments) {
    running = &kernel;
    running_arguments = arguments;
    request = {{shape.grid[0], shape.grid[1], shape.grid[2]},
               {shape.block[0], shape.block[1], shape.block[2]}};
    request.stacks = stacks;
    first_thread = {};
    set(first_thread.nctaid, request.grid);
    set(first_thread.ntid, request.block);
    first_thread.shared = shared_memory;
    first_thread.dynamic_start = (kernel.shared_bytes + 15) / 16 * 16;
    first_thread.dynamic_bytes = shape.dynamic_shared_bytes;
    if (kernel.synchronises)
        emu::run(&request, run_as_fiber);
    else if (!setjmp(on_fault))
        run_in_turn();
    return request.fault[0] ? request.fault : nullptr;
}
