#include "../../_cuda/common.cuh"

// A block makes a run of tiles of TILE x TILE values, and each thread a register block of
// SIDE x SIDE. The right factor passes through shared memory in stages of DEPTH ranks, each of which
// waits in registers while the one before it is in use. KEPT ranks of the left factor are there at
// once, and if it has no more they stay for a whole row of tiles.
constexpr int TILE = 128, SIDE = 8, THREADS = 256;
constexpr int DEPTH = 64 / sizeof(REAL), KEPT = 2 * DEPTH, LOADS = DEPTH * TILE / THREADS;
constexpr int STEP = DEPTH / 2;  // ranks between two tests for the last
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

// A thread's ranks of one row or column. Past an edge the last is read again, and its sums are
// never stored. Ranks past the last are zero.
struct Stage {
    REAL values[LOADS];

    DEVICE void fetch(const REAL* factor, i64 length, u32 tile, int first, int rank) {
        const int k = first + threadIdx.x / TILE * LOADS;
        const REAL* next = factor + k * length + min((i64)tile * TILE + threadIdx.x % TILE, length - 1);
        if (k + LOADS <= rank) {
#pragma unroll
            for (int i = 0; i < LOADS; ++i, next += length) values[i] = *next;
            return;
        }
#pragma unroll
        for (int i = 0; i < LOADS; ++i, next += length) values[i] = k + i < rank ? *next : 0;
    }
    DEVICE void share(REAL (*ranks)[TILE], int slot) const {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) ranks[threadIdx.x / TILE * LOADS + i][slot] = values[i];
    }
};

// IS_INSIDE spares a tile that meets no edge all its checks.
template <bool IS_INSIDE>
DEVICE void write_patch(const REAL (&sums)[SIDE][SIDE], const REAL* offsets, i64 row, i64 first_column,
                        i64 n_rows, i64 n_columns, OUT* out) {
    const bool whole = IS_INSIDE || n_columns % RUN == 0;  // Or rows are not aligned for wide stores.
#pragma unroll
    for (int run = 0; run < SIDE / RUN; ++run) {
        const i64 column = first_column + run * (TILE / 2);
        if (!IS_INSIDE && column >= n_columns) break;
        const int count = IS_INSIDE ? RUN : min((i64)RUN, n_columns - column);
        OUT* target = out + row * n_columns + column;
#pragma unroll
        for (int i = 0; i < SIDE; ++i, target += n_columns) {
            if (!IS_INSIDE && row + i >= n_rows) break;
            REAL values[RUN];
#pragma unroll
            for (int j = 0; j < RUN; ++j)
                values[j] = sums[i][run * RUN + j] + (AXIS ? (offsets + column)[min(j, count - 1)] : (offsets + row)[i]);
            store(target, values, count, whole);
        }
    }
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
reconstruct(const REAL* __restrict__ left, const REAL* __restrict__ right,
            const REAL* __restrict__ offsets, i32 rank, i64 n_rows, i64 n_columns, u32 column_tiles,
            u32 first_tile, u32 stop_tile, u32 tiles_each, OUT* __restrict__ out) {
    __shared__ __align__(16) REAL lefts[KEPT][TILE];
    __shared__ __align__(16) REAL rights[2][DEPTH][TILE];
    const u32 first = first_tile + blockIdx.x * tiles_each;
    u32 tile_row = first / column_tiles, tile_column = first % column_tiles;
    // Four lanes make a 2 x 2 square, for which shared memory serves a vector load in half the time.
    const int across = lane_id() / 4 * 2 + lane_id() % 2, down = warp_id() * 2 + lane_id() / 2 % 2;

    Stage stage;
    stage.fetch(right, n_columns, tile_column, 0, rank);
    bool has_left = false;
    int turn = 0;
#pragma unroll 1
    for (int n_tiles = min(tiles_each, stop_tile - first); n_tiles > 0; --n_tiles) {
        const u32 next_column = tile_column + 1 < column_tiles ? tile_column + 1 : 0;
        REAL sums[SIDE][SIDE] = {};
#pragma unroll 1
        for (int done = 0; done < rank; done += DEPTH, turn ^= 1) {
            stage.share(rights[turn], slot_of(threadIdx.x % TILE));
            if (!has_left && done % KEPT == 0) {
                Stage halves[2];
                halves[0].fetch(left, n_rows, tile_row, done, rank);
                halves[1].fetch(left, n_rows, tile_row, done + DEPTH, rank);
                __syncthreads();
                halves[0].share(lefts, threadIdx.x % TILE);
                halves[1].share(lefts + DEPTH, threadIdx.x % TILE);
            }
            __syncthreads();
            const bool is_last = done + DEPTH >= rank;
            stage.fetch(right, n_columns, is_last ? next_column : tile_column,
                        is_last ? 0 : done + DEPTH, rank);
#pragma unroll
            for (int k = 0; k < DEPTH; ++k) {
                if (k == STEP && done + k >= rank) break;
                Group a[2], b[2];
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    a[half] = *(const Group*)&lefts[(done & DEPTH) + k][down * SIDE + half * GROUP];
                    b[half] = *(const Group*)&rights[turn][k][half * (TILE / 2) + across * GROUP];
                }
#pragma unroll
                for (int i = 0; i < SIDE; ++i)
#pragma unroll
                    for (int j = 0; j < SIDE; ++j)
                        sums[i][j] = fma(a[i / GROUP].values[i % GROUP],
                                         b[j / GROUP].values[j % GROUP], sums[i][j]);
            }
        }
        const i64 top = (i64)tile_row * TILE, start = (i64)tile_column * TILE;
        const i64 row = top + down * SIDE, column = start + across * RUN;
        if (top + TILE <= n_rows && start + TILE <= n_columns && n_columns % RUN == 0)
            write_patch<true>(sums, offsets, row, column, n_rows, n_columns, out);
        else
            write_patch<false>(sums, offsets, row, column, n_rows, n_columns, out);
        has_left = rank <= KEPT && next_column > 0;
        tile_row += next_column == 0, tile_column = next_column;
    }
}
