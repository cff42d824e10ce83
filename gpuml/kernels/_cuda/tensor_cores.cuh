// Products of float16 matrices with float32 sums, by a whole warp (mma.sync in the PTX ISA).
//
// Lane 4g + t holds pairs of values, at depths 2t and 2t + 1 of each eight:
//   a     of a 16 x 16 matrix: rows g and g + 8 at the first eight depths, and then at the second;
//   b     of a 16 x 8 matrix: column g at the first eight depths, and then at the second;
//   sums  row g in columns 2t and 2t + 1, and then row g + 8.
#include "common.cuh"

DEVICE void add_product(f32 (&sums)[4], uint4 a, uint2 b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#elif defined(__CUDA_ARCH__)
#pragma unroll
    for (int half = 0; half < 2; ++half)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(half ? a.z : a.x), "r"(half ? a.w : a.y), "r"(half ? b.y : b.x));
#else
    emu::multiply_fragments(sums, &a.x, &b.x, 16);
#endif
}
