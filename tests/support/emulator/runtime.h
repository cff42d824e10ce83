// What the scheduler, the memory checker and the emulated kernels know of one another.
#pragma once
#include <cstddef>
#include <cstdint>

struct dim3 {
    unsigned x, y, z;
};

namespace emu {

enum class Access { read, write, atomic };
enum class WarpOp { sync, shuffle, ballot, match };

// One kernel argument as Python passes it. A scalar's bytes lie in `value`; a struct's lie at
// that address, and number `element_bytes`.
struct Argument {
    uint64_t value;
    uint64_t buffer_bytes;
    int32_t is_pointer, element_bytes, is_float, is_struct;
};

struct Launch {
    dim3 grid, block;
    uint64_t dynamic_shared_bytes, shared_limit, seed;
    int32_t detect_races, n_arguments;
    const Argument* arguments;  // followed by the arrays that structs among them point to
    int32_t n_struct_arrays;
    char** stacks;          // by thread, made on first use and shared by all modules
    uint64_t fault_offset;  // of the faulting instruction in the module, or 0
    char fault[512];
};

// Where the running thread is, and how many barriers of each kind lie behind it.
struct Position {
    uint32_t block, block_epoch, warp_epoch, thread;
};

// scheduler.cpp
int run(Launch* launch, void (*body)(const Argument*));
[[noreturn]] void fail(const void* instruction, const char* format, ...);
dim3 thread_index();
dim3 block_index();
dim3 block_size();
dim3 grid_size();
int lane();
void sync_block(int line);
uint64_t warp_collective(WarpOp op, unsigned mask, uint64_t value, int source_lane);
const Position& position();
bool is_on_own_stack(const void* address);

// tensor_cores.cpp
void multiply_fragments(float* sums, const unsigned* a, const unsigned* b, int depth);

// memory.cpp
void begin_launch(const Launch* launch);
void begin_block();
void end_launch();
void check_atomic(const void* address, size_t size, const void* instruction);
void* static_shared(const void* tag, size_t bytes);
void* dynamic_shared();

}  // namespace emu
