// The part of CUDA C++ that kernels may use, for a host compiler.
#pragma once
#include <cmath>
#include <cstdio>
#include <type_traits>
#include <utility>

#include "runtime.h"

#define __global__
#define __device__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define threadIdx (emu::thread_index())
#define blockIdx (emu::block_index())
#define blockDim (emu::block_size())
#define gridDim (emu::grid_size())
#define __syncthreads() emu::sync_block(__LINE__)
#define UNCHECKED __attribute__((no_sanitize("thread")))

// NVRTC has none of these.
#undef INFINITY
#undef NAN

using std::exp, std::fabs, std::floor, std::ceil, std::fma, std::fmax, std::fmin, std::isinf;
using std::isnan, std::log, std::log1p, std::rint, std::sqrt, std::tanh;

#define VECTOR_TYPES(name, T)                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };              \
    struct alignas(16) name##4 { T x, y, z, w; };                   \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }      \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)

namespace emu {

template <typename To, typename From> To reinterpret(From value) {
    union {
        uint64_t zero;
        From from;
        To to;
    } bits{0};
    bits.from = value;
    return bits.to;
}

template <typename T> T shuffle(unsigned mask, T value, int source) {
    static_assert(std::is_arithmetic_v<T>, "CUDA shuffles only numbers");
    return reinterpret<T>(
        warp_collective(WarpOp::shuffle, mask, reinterpret<uint64_t>(value), source));
}

template <typename T> UNCHECKED T exchange(T* address, T (*update)(T, T), T operand) {
    check_atomic(address, sizeof(T), __builtin_return_address(0));
    const T old = *address;
    *address = update(old, operand);
    return old;
}

// A kernel's signature comes from its function pointer, so the launcher's parser is not trusted.
template <typename T> UNCHECKED bool matches(const Argument& argument) {
    using Element = std::remove_pointer_t<T>;
    return argument.is_pointer == std::is_pointer_v<T> && argument.element_bytes == sizeof(Element) &&
           argument.is_float == std::is_floating_point_v<Element> && argument.is_struct == std::is_class_v<T>;
}

template <typename T> UNCHECKED T value_of(const Argument& argument) {
    if constexpr (std::is_class_v<T>)
        return *reinterpret_cast<const T*>(argument.value);
    else
        return reinterpret<T>(argument.value);
}

template <auto kernel, typename... T, size_t... index>
UNCHECKED void call(const Argument* arguments, void (*)(T...), std::index_sequence<index...>) {
    if (!(matches<T>(arguments[index]) && ...)) fail(nullptr, "an argument has the wrong type");
    kernel(value_of<T>(arguments[index])...);
}

template <auto kernel, typename... T> UNCHECKED int launch(Launch* request, void (*)(T...)) {
    if (request->n_arguments != sizeof...(T))
        return std::snprintf(request->fault, sizeof request->fault, "wrong number of arguments");
    return run(request, [](const Argument* arguments) UNCHECKED {
        call<kernel>(arguments, kernel, std::index_sequence_for<T...>{});
    });
}

}  // namespace emu

#define EMULATOR_ENTRY(kernel)                                                                  \
    extern "C" __attribute__((visibility("default"))) int emulate_##kernel(emu::Launch* request) { \
        return emu::launch<kernel>(request, kernel);                                            \
    }

inline void __syncwarp(unsigned mask = ~0u) { emu::warp_collective(emu::WarpOp::sync, mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return emu::warp_collective(emu::WarpOp::ballot, mask, vote != 0, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <typename T> unsigned __match_any_sync(unsigned mask, T value) {
    return emu::warp_collective(emu::WarpOp::match, mask, emu::reinterpret<uint64_t>(value), 0);
}
template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emu::shuffle(mask, value, emu::lane() / width * width + (source & (width - 1)));
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned step, int width = 32) {
    const int lane = emu::lane();
    return emu::shuffle(mask, value, lane % width >= int(step) ? lane - step : lane);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned step, int width = 32) {
    const int lane = emu::lane();
    return emu::shuffle(mask, value, lane % width + int(step) < width ? lane + step : lane);
}
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return emu::shuffle(mask, value, emu::lane() ^ flip);
}

// The overloads that sm_75 has, less the float sums, whose order is not fixed.
#define ATOMIC(name, T, expression)                                                   \
    inline T name(T* address, T operand) {                                            \
        return emu::exchange<T>(address, [](T a, T b) -> T { return expression; }, operand); \
    }
#define INTEGER_ATOMIC(name, expression) \
    ATOMIC(name, int, expression)        \
    ATOMIC(name, unsigned, expression)   \
    ATOMIC(name, unsigned long long, expression)
INTEGER_ATOMIC(atomicAdd, a + b)
INTEGER_ATOMIC(atomicOr, a | b)
INTEGER_ATOMIC(atomicAnd, a & b)
INTEGER_ATOMIC(atomicExch, b)
INTEGER_ATOMIC(atomicMin, b < a ? b : a)
INTEGER_ATOMIC(atomicMax, b > a ? b : a)

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return b > a ? b : a; }
template <typename T> T __ldg(const T* address) { return *address; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline int __float_as_int(float x) { return emu::reinterpret<int>(x); }
inline unsigned __float_as_uint(float x) { return emu::reinterpret<unsigned>(x); }
inline float __int_as_float(int x) { return emu::reinterpret<float>(x); }
inline float __uint_as_float(unsigned x) { return emu::reinterpret<float>(x); }
inline long long __double_as_longlong(double x) { return emu::reinterpret<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::reinterpret<double>(x); }
