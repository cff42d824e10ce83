// The layout that packing.cu writes: (panels, columns, PANEL), so that a warp reads a column of a
// panel in one piece, RUN rows to a lane.
#include "../_cuda/common.cuh"

constexpr int PANEL = 128;
constexpr int RUN = PANEL / WARP;

// Neighbouring values that move in the widest loads and stores.
template <typename T, int N> struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
    T at[N];
};

template <int N, typename T> DEVICE Run<T, N> load_run(const T* address) {
    return *reinterpret_cast<const Run<T, N>*>(address);
}

template <int N, typename T> DEVICE void store_run(T* address, const Run<T, N>& run) {
    *reinterpret_cast<Run<T, N>*>(address) = run;
}
