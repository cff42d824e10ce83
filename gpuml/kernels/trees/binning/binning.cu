#include "../float_keys.cuh"
#include "bins.cuh"

constexpr int TILE = 32;

// A block takes TILE columns and strides over tiles of TILE rows. It reads along rows, and transposes
// each tile in shared memory so that both copies of the codes are written in runs.
KERNEL encode_bins(const REAL* __restrict__ values, i64 n_rows, i32 n_columns,
                   const i64* __restrict__ edges, const i32* n_edges, const i32* columns,
                   i32 n_listed, u8* by_row, u8* by_column, u32* mixed, u32* has_missing) {
    __shared__ u8 tile[TILE][TILE + 4];
    __shared__ u32 mixed_bits[TILE][N_BINS / 32 + 1];
    const int first_listed = blockIdx.x * TILE, n_here = min(TILE, n_listed - first_listed);
    const bool has_column = lane_id() < n_here;
    const i64 column = has_column ? columns[first_listed + lane_id()] : 0;
    const i64* own_edges = edges + column * N_BINS;
    const int last = n_edges[column] - 1;
    for (int word = warp_id(); word < N_BINS / 32; word += warp_count())
        mixed_bits[lane_id()][word] = 0;
    __syncthreads();

    bool any_missing = false;
    for (i64 first = (i64)blockIdx.y * TILE; first < n_rows; first += (i64)gridDim.y * TILE) {
        for (int i = warp_id(); i < TILE && has_column && first + i < n_rows; i += warp_count()) {
            const i64 cell = (first + i) * n_columns + column, rank = rank_of(values[cell]);
            int code = 0;
            for (int step = N_BINS / 2; step > 0; step /= 2)
                if (own_edges[code + step - 1] < rank) code += step;
            code = min(code, last);
            if (max(rank, -rank) > infinite_rank(sizeof(REAL) == 8)) {
                any_missing = true;
                code = MISSING_BIN;
            } else if (own_edges[code] != rank) {
                atomicOr(&mixed_bits[lane_id()][code / 32], 1u << code % 32);
            }
            by_row[cell] = tile[lane_id()][i] = code;
        }
        __syncthreads();
        for (int j = warp_id(); j < n_here && first + lane_id() < n_rows; j += warp_count())
            by_column[columns[first_listed + j] * n_rows + first + lane_id()] = tile[j][lane_id()];
        __syncthreads();
    }

    if (any_missing) atomicOr(has_missing + column, 1u);
    for (int code = warp_id(); code < N_BINS && has_column; code += warp_count())
        if (mixed_bits[lane_id()][code / 32] >> code % 32 & 1)
            atomicOr(mixed + column * N_BINS + code, 1u);
}
