// Arithmetic on the user's own values, before they are scaled. CuPy compiles with -ftz=true, under
// which float32 operations take subnormal numbers for zero, unless they are written in PTX.
#include "common.cuh"

// The inverse of `widen`.
template <typename T> DEVICE T narrow(f64 value) { return value; }

// (x - centre) * scale + shift
template <typename T> DEVICE T scaled_difference(T x, T centre, T scale, T shift) {
    return fma(x - centre, scale, shift);
}

#ifdef __CUDA_ARCH__
template <> DEVICE f32 narrow<f32>(f64 value) {
    f32 result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
}

template <> DEVICE f32 scaled_difference(f32 x, f32 centre, f32 scale, f32 shift) {
    f32 difference, result;
    asm("sub.rn.f32 %0, %1, %2;" : "=f"(difference) : "f"(x), "f"(centre));
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(difference), "f"(scale), "f"(shift));
    return result;
}
#endif
