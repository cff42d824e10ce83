// Types and warp-level helpers for every kernel. NVRTC has no <cstdint>.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE int lane_id() { return threadIdx.x % WARP; }
DEVICE int warp_id() { return threadIdx.x / WARP; }
DEVICE int warp_count() { return blockDim.x / WARP; }
DEVICE i64 global_thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE i64 grid_threads() { return (i64)gridDim.x * blockDim.x; }

// CuPy compiles with -ftz=true, under which a plain cast to f64 turns a subnormal f32 into zero.
DEVICE f64 widen(f32 value) {
#ifdef __CUDA_ARCH__
    f64 wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
#else
    return value;
#endif
}
DEVICE f64 widen(f64 value) { return value; }

// How many of the lanes in `votes` come before this one.
DEVICE int rank_among(u32 votes) { return __popc(votes & ((1u << lane_id()) - 1)); }

// An atomic 64-bit sum for shared memory, whose hardware has only 32-bit ones.
DEVICE void add_in_halves(u64* total, u64 amount) {
    const u32 low = amount, before = atomicAdd((u32*)total, low);
    atomicAdd((u32*)total + 1, (u32)(amount >> 32) + (before + low < before));
}

struct Sum {
    template <typename T> DEVICE T operator()(T a, T b) const { return a + b; }
};
struct Least {
    template <typename T> DEVICE T operator()(T a, T b) const { return b < a ? b : a; }
};
struct Greatest {
    template <typename T> DEVICE T operator()(T a, T b) const { return b > a ? b : a; }
};

// Every lane gets the result.
template <typename T, typename Combine> DEVICE T warp_reduce(T value, Combine combine) {
    for (int step = WARP / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The sum over this lane and those before it.
template <typename T> DEVICE T warp_prefix_sum(T value) {
    for (int step = 1; step < WARP; step *= 2) {
        T earlier = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_id() >= step) value += earlier;
    }
    return value;
}

// Every thread of a one-dimensional block must call this, and gets the result.
template <typename T, typename Combine> DEVICE T block_reduce(T value, Combine combine) {
    __shared__ T partials[WARP];
    value = warp_reduce(value, combine);
    if (warp_count() == 1) return value;
    if (lane_id() == 0) partials[warp_id()] = value;
    __syncthreads();
    value = partials[0];
    for (int warp = 1; warp < warp_count(); ++warp) value = combine(value, partials[warp]);
    __syncthreads();
    return value;
}
