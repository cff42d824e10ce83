// Boosting's nodes are few and large, so blocks share out their rows in tiles, and sum the histograms
// of all columns, which have two channels. See cuda_tiles.py.
#include "routing.cuh"

constexpr int TILE_THREADS = 512, ROUTED_ROWS = TILE_THREADS * SAMPLES_PER_THREAD;  // at most
constexpr int GROUP_COLUMNS = 8, COLUMN_CELLS = 2 * N_BINS, GROUP_CELLS = GROUP_COLUMNS * COLUMN_CELLS;

DEVICE int count_of_parts(i64 n_items, int per_part) { return (n_items + per_part - 1) / per_part; }

// `stride` threads together append a node's tiles to a list that has room for them from `first` on.
DEVICE void list_tiles(int2* tiles, int first, int node, int n_tiles, int thread, int stride) {
    for (int tile = thread; tile < n_tiles; tile += stride) tiles[first + tile] = make_int2(node, tile);
}

// The part of a tile that block (x, ...) routes.
DEVICE int2 rows_to_route(int tile, int tile_rows, int n_rows) {
    const i64 first = min((i64)tile * tile_rows + blockIdx.x * ROUTED_ROWS, (i64)n_rows);
    return make_int2(first, min(first + ROUTED_ROWS, (i64)n_rows));
}

// What a row adds to the two channels.
template <typename Cell> struct RowSums {
    u32 row;
    Cell first, second;
};

// The whole block adds some rows to `histograms`, which are by column, channel and bin, for one group of
// columns. A row's codes of the group are one word. With 32-bit cells, one of a row's sums must be zero.
//
// In shared memory the cells lie by bin, channel and column, and in two planes if they have 64 bits. Each
// lane starts at another column and channel, so at most two lanes meet in a bank, whatever their codes.
template <typename Cell, typename SumsAt>
DEVICE void sum_group(const u64* code_words, int n_columns, int group, int first, int stop, SumsAt sums_at,
                      Cell* histograms) {
    constexpr bool is_wide = sizeof(Cell) == 8;
    __shared__ u32 words[GROUP_CELLS * sizeof(Cell) / 4];
    for (int i = threadIdx.x; i < GROUP_CELLS * (1 + is_wide); i += blockDim.x) words[i] = 0;
    __syncthreads();
    const auto add = [&](u32 place, Cell amount) {
        const u32 low = amount, before = atomicAdd(words + place, low);
        if (is_wide) atomicAdd(words + GROUP_CELLS + place, (u32)((u64)amount >> 32) + (before + low < before));
    };
    const u32 n_groups = count_of_parts(n_columns, GROUP_COLUMNS);
    const u32 turn = threadIdx.x % GROUP_COLUMNS, swapped = threadIdx.x & GROUP_COLUMNS;
#pragma unroll 1
    for (u32 i = first + threadIdx.x; i < stop; i += blockDim.x) {
        const RowSums<Cell> own = sums_at(i);
        const u64 word = code_words[(u64)own.row * n_groups + group];
        const u64 codes = word >> 8 * turn | word << (64 - 8 * turn) % 64;
        const u32 channel = is_wide ? swapped : own.second ? GROUP_COLUMNS : 0;
#pragma unroll
        for (int j = 0; j < GROUP_COLUMNS; ++j) {
            const u32 place = (u8)(codes >> 8 * j) * 2 * GROUP_COLUMNS + (turn + j) % GROUP_COLUMNS;
            add(place + channel, channel ? own.second : own.first);
            if (is_wide) add(place + GROUP_COLUMNS - channel, channel ? own.first : own.second);
        }
    }
    __syncthreads();
    // Four lanes take neighbouring bins, which are one sector of global memory.
    for (int i = threadIdx.x; i < GROUP_CELLS; i += blockDim.x) {
        const int bin = i / 64 * 4 + i % 4, slot = i / 4 % 8, channel = i / 32 % 2;
        const int place = (bin * 2 + channel) * GROUP_COLUMNS + slot, column = group * GROUP_COLUMNS + slot;
        const Cell sum = words[place] | (is_wide ? (u64)words[GROUP_CELLS * is_wide + place] << 32 : 0);
        if (sum && column < n_columns) atomicAdd(histograms + (i64)column * COLUMN_CELLS + channel * N_BINS + bin, sum);
    }
    __syncthreads();
}
