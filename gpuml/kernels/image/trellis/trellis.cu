#include "../../_cuda/common.cuh"

constexpr int CELL_SIZE = 16, LABELS_PER_LEVEL = 16;
constexpr f64 NEVER = 1e30;

struct Path {
    f64 cost;
    i64 context;
    i32 magnitude;
};

// The magnitude nearest to x among those of a quantiser whose index has this parity.
DEVICE i32 candidate(f64 x, int quantiser, int parity) {
    const i32 index = 2 * (i32)((x + quantiser) / 4 + (parity ? 0 : 0.45)) + parity;
    return max(2 * index - quantiser, 0);
}

DEVICE Path extended(Path path, f64 x, i32 magnitude, const f64* costs) {
    const f64* own = costs + 3 * min(path.context, (i64)N_CONTEXTS - 1);
    const f64 bits = magnitude == 0 ? own[0] : own[1] + own[2] * magnitude;
    const f64 cost = path.cost + ((x - magnitude) * (x - magnitude) + bits);
    return {cost, (7 * path.context >> 3) + 2 * magnitude, magnitude};
}

// The thread of a patch's first cell runs the Viterbi algorithm on it. Until the way back, `out`
// holds a bit for each state: whether an odd index led to it.
KERNEL quantise(const f32* __restrict__ coefficients, const u8* __restrict__ labels, i64 n_cells,
                f64 scale, const f64* __restrict__ costs, f64 start_cost, i32* values) {
    const i64 cell = global_thread();
    if (cell >= n_cells) return;
    const int own_cells = 1 << 2 * (labels[cell] / LABELS_PER_LEVEL), size = own_cells * CELL_SIZE;
    if (cell & (own_cells - 1)) return;
    const f32* source = coefficients + cell * CELL_SIZE;
    i32* out = values + cell * CELL_SIZE;
    int reach = size - 1, last = 0, state = 0;
    while (reach && fabsf(source[reach]) * scale < 1) --reach;
    const i64 context = 4 * scale * (fabsf(source[1]) + fabsf(source[2]) + fabsf(source[3]));
    Path paths[4] = {{0, context, 0}, {NEVER, context, 0}, {NEVER, context, 0}, {NEVER, context, 0}};
    f64 best = -start_cost;
    for (int k = 1; k <= reach; ++k) {
        const f64 x = fabsf(source[k]) * scale;
        best += x * x;  // The best path that has ended leaves this coefficient at zero.
        Path next[4];
        int parities = 0;
#pragma unroll
        for (int to = 0; to < 4; ++to) {
            const int quantiser = to & 1, from = 2 * quantiser + (to >> 1);
            const f64* own = costs + 3 * N_CONTEXTS * quantiser;
            const Path even = extended(paths[from], x, candidate(x, quantiser, 0), own);
            const Path odd = extended(paths[from ^ 1], x, candidate(x, quantiser, 1), own);
            next[to] = odd.cost < even.cost ? odd : even;
            parities |= (odd.cost < even.cost) << to;
            if (next[to].cost < best && next[to].magnitude > 0)
                best = next[to].cost, last = k, state = to;
        }
#pragma unroll
        for (int to = 0; to < 4; ++to) paths[to] = next[to];
        out[k] = parities;
    }
    for (int k = last + 1; k < size; ++k) out[k] = 0;
    for (int k = last; k > 0; --k) {
        const int parity = out[k] >> state & 1, quantiser = state & 1;
        const i32 magnitude = candidate(fabsf(source[k]) * scale, quantiser, parity);
        out[k] = source[k] < 0 ? -magnitude : magnitude;
        state = 2 * quantiser + (state >> 1 ^ parity);
    }
    out[0] = 2 * (i32)rint(source[0] * scale / 2);
}
