#include "common.cuh"

// Asks for the sector at a global address ahead of its use, without taking a register for it.
DEVICE void prefetch(const void* address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

// By all the block's threads.
DEVICE void prefetch_range(const void* start, int n_bytes) {
#pragma unroll 1
    for (int offset = 32 * threadIdx.x; offset < n_bytes; offset += 32 * blockDim.x)
        prefetch((const u8*)start + offset);
}
