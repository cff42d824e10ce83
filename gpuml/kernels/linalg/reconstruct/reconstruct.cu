#include "../../_cuda/common.cuh"

// A block makes a tile of TILE x TILE values, and each thread a register block of SIDE x SIDE.
constexpr int TILE = 128, SIDE = 8, THREADS = 256;
constexpr int DEPTH = 128 / sizeof(REAL);  // ranks held in shared memory at once
constexpr int BLOCKS = sizeof(REAL) == 4 ? 2 : 1;
constexpr int GROUP = 4;

struct __align__(16) Group {
    REAL values[GROUP];
};

// A thread's columns come in runs, each of which it writes with one store of 8 or 16 bytes.
constexpr int RUN = sizeof(OUT) <= 2 ? SIDE : GROUP;

// Where a column lies in shared memory, so that neighbouring threads read neighbouring groups.
DEVICE int slot_of(int column) {
    if (RUN == GROUP) return column;
    return column / GROUP % 2 * (TILE / 2) + column / SIDE * GROUP + column % GROUP;
}

// The nearest level is in the low bits. Adding 2^23 rounds at four times a conversion's rate.
DEVICE u32 level_of(f32 value, f32 top) {
    return __float_as_uint(fmin(fmax(value, 0.f), top) + 8388608.f);
}
DEVICE u32 level_of(f64 value, f64 top) { return (u32)rint(fmin(fmax(value, 0.), top)); }

template <typename Level> DEVICE void store(Level* target, const REAL* values, int count, bool whole) {
    constexpr u32 TOP = (Level)~0u;
    constexpr int PER_WORD = 4 / sizeof(Level), BITS = 8 * sizeof(Level);
    if (whole) {
        u32 words[4] = {};
#pragma unroll
        for (int j = 0; j < RUN; ++j)
            words[j / PER_WORD] |= (level_of(values[j], (REAL)TOP) & TOP) << j % PER_WORD * BITS;
        if (BITS == 8)
            *(uint2*)target = make_uint2(words[0], words[1]);
        else
            *(uint4*)target = make_uint4(words[0], words[1], words[2], words[3]);
        return;
    }
#pragma unroll
    for (int j = 0; j < RUN; ++j)
        if (j < count) target[j] = (Level)level_of(values[j], (REAL)TOP);
}

DEVICE void store(REAL* target, const REAL* values, int count, bool whole) {
    if (whole) {
        *(Group*)target = {{values[0], values[1], values[2], values[3]}};
        return;
    }
#pragma unroll
    for (int j = 0; j < GROUP; ++j)
        if (j < count) target[j] = values[j];
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
reconstruct(const REAL* __restrict__ left, const REAL* __restrict__ right,
            const REAL* __restrict__ offsets, i32 rank, i64 n_rows, i64 n_columns, u32 column_tiles,
            u32 first_tile, OUT* __restrict__ out) {
    __shared__ __align__(16) REAL lefts[DEPTH][TILE];
    __shared__ __align__(16) REAL rights[DEPTH][TILE];
    const u32 tile = first_tile + blockIdx.x;
    const i64 first_row = (i64)(tile / column_tiles) * TILE;
    const i64 first_column = (i64)(tile % column_tiles) * TILE;
    const int across = threadIdx.x % (TILE / SIDE), down = threadIdx.x / (TILE / SIDE);

    // Past an edge the last row or column is read again, and its sums are never stored.
    const int loaded = threadIdx.x % TILE, first_k = threadIdx.x / TILE;
    const REAL* own_left = left + min(first_row + loaded, n_rows - 1);
    const REAL* own_right = right + min(first_column + loaded, n_columns - 1);

    REAL sums[SIDE][SIDE] = {};
    for (int done = 0; done < rank; done += DEPTH) {
        const int depth = min(DEPTH, rank - done);
        if (done) __syncthreads();
#pragma unroll 8
        for (int k = first_k; k < depth; k += THREADS / TILE) {
            lefts[k][loaded] = own_left[(done + k) * n_rows];
            rights[k][slot_of(loaded)] = own_right[(done + k) * n_columns];
        }
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < depth; ++k) {
            Group a[2], b[2];
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                a[half] = *(const Group*)&lefts[k][down * SIDE + half * GROUP];
                b[half] = *(const Group*)&rights[k][half * (TILE / 2) + across * GROUP];
            }
#pragma unroll
            for (int i = 0; i < SIDE; ++i)
#pragma unroll
                for (int j = 0; j < SIDE; ++j)
                    sums[i][j] = fma(a[i / GROUP].values[i % GROUP], b[j / GROUP].values[j % GROUP],
                                     sums[i][j]);
        }
    }

    const bool whole = n_columns % RUN == 0;  // Otherwise rows are not aligned for wide stores.
#pragma unroll
    for (int run = 0; run < SIDE / RUN; ++run) {
        const i64 column = first_column + run * (TILE / 2) + across * RUN;
        if (column >= n_columns) break;
        const int count = min((i64)RUN, n_columns - column);
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
            const i64 row = first_row + down * SIDE + i;
            if (row >= n_rows) break;
            REAL values[RUN];
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                values[j] = sums[i][run * RUN + j] + offsets[AXIS ? column + min(j, count - 1) : row];
            store(out + row * n_columns + column, values, count, whole);
        }
    }
}
