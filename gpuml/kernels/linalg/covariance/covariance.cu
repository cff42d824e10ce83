// The lower triangle of C'C, for rows that are centred on their way to shared memory.
// Defines: CELL, REAL and TILE.
#include "../../_cuda/subnormal.cuh"

// A block sums one TILE x TILE tile over a slab of rows, and each thread a patch of SIDE x SIDE.
// Where the tile has fewer patches than there are threads, PARTS threads share a patch's rows.
constexpr int THREADS = 256, SIDE = 8, PATCHES = TILE * TILE / (SIDE * SIDE), PARTS = THREADS / PATCHES;
constexpr int LOADS = 4, LOADERS = THREADS / TILE, DEPTH = LOADS * LOADERS;
// A band is the part of a tile that one warp takes, or all of a small tile.
constexpr int BAND_HEIGHT = 32, BAND_WIDTH = TILE < 64 ? TILE : 64, ACROSS = BAND_WIDTH / SIDE;

struct __align__(16) Four { REAL at[4]; };

// C is `rows` less `origin`, and then `beside`.
struct Table {
    const CELL* rows;
    const REAL *origin, *beside;
    i64 n_columns, n_beside;
};

// A thread's share of one column. Its next cells wait in registers while the last are in use.
struct Column {
    const char* next;
    u32 row_bytes;
    bool is_beside;
    REAL centre, cells[LOADS];

    // Past the edge the last column is read again, and its sums are never used.
    DEVICE Column(const Table& table, i64 column, i64 row) {
        column = min(column, table.n_columns + table.n_beside - 1);
        is_beside = column >= table.n_columns;
        centre = is_beside ? 0 : table.origin[column];
        row_bytes = is_beside ? table.n_beside * sizeof(REAL) : table.n_columns * sizeof(CELL);
        next = is_beside ? (const char*)(table.beside + (column - table.n_columns))
                         : (const char*)(table.rows + column);
        next += row * row_bytes;
    }
    DEVICE void fetch(int n_rows) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i, next += row_bytes) {
            if (i >= n_rows) cells[i] = centre;
            else if (sizeof(CELL) == sizeof(REAL) || is_beside) cells[i] = *(const REAL*)next;
            else cells[i] = widen(*(const CELL*)next);
        }
        next += (u64)(DEPTH - LOADS) * row_bytes;
    }
    DEVICE REAL centred(int i) const { return added_to(0, i); }
    DEVICE REAL added_to(REAL sum, int i) const { return scaled_difference<REAL>(cells[i], centre, 1, sum); }
};

// Tiles are numbered along the rows of the triangle.
DEVICE i64 tiles_above(i64 tile_row) { return tile_row * (tile_row + 1) / 2; }

// A partial is a tile, and after it a row with the sums of the tile's columns.
constexpr int PARTIAL = (TILE + 1) * TILE;

KERNEL __launch_bounds__(THREADS, sizeof(REAL) == 4 ? 2 : 1)
multiply_slabs(const Table table, i64 first_row, i64 stop_row, i32 slab_rows, REAL* partials) {
    __shared__ __align__(16) REAL staged[2][2][DEPTH][TILE];
    int tile_row = sqrt(2.f * blockIdx.x);
    tile_row -= tiles_above(tile_row) > blockIdx.x;
    const int top = tile_row * TILE, left = (blockIdx.x - tiles_above(tile_row)) * TILE;
    const i64 start = first_row + (i64)blockIdx.y * slab_rows;
    const int n_rows = min((i64)slab_rows, stop_row - start);
    const int loaded = threadIdx.x % TILE, first_load = threadIdx.x / TILE * LOADS;
    Column columns[2] = {{table, top + loaded, start + first_load},
                         {table, left + loaded, start + first_load}};

    // A patch is 2 x 2 runs of four. Four lanes make a 2 x 2 square, for which shared memory
    // serves a vector load in half the time.
    const int patch = threadIdx.x % PATCHES, part = threadIdx.x / PATCHES, band = patch / WARP;
    const int band_top = band / (TILE / BAND_WIDTH) * BAND_HEIGHT;
    const int band_left = band % (TILE / BAND_WIDTH) * BAND_WIDTH;
    const int i = band_top + 4 * (patch % WARP / (2 * ACROSS) * 2 + patch / 2 % 2);
    const int j = band_left + 4 * (patch / 4 % (ACROSS / 2) * 2 + patch % 2);
    const bool is_needed = top + band_top < table.n_columns + table.n_beside &&
                           left + band_left < top + band_top + BAND_HEIGHT;

    REAL sums[SIDE][SIDE] = {}, column_sum = 0;
    columns[0].fetch(n_rows - first_load), columns[1].fetch(n_rows - first_load);
#pragma unroll 1
    for (int rest = n_rows, turn = 0; rest > 0; turn ^= 1) {
#pragma unroll
        for (int load = 0; load < LOADS; ++load) {
            staged[turn][0][first_load + load][loaded] = columns[0].centred(load);
            staged[turn][1][first_load + load][loaded] = columns[1].centred(load);
            column_sum = columns[1].added_to(column_sum, load);
        }
        __syncthreads();
        rest -= DEPTH;
        columns[0].fetch(rest - first_load), columns[1].fetch(rest - first_load);
        if (!is_needed) continue;
#pragma unroll
        for (int done = 0; done < DEPTH; done += PARTS) {
            Four a[2], b[2];
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                a[half] = *(const Four*)&staged[turn][0][done + part][i + half * BAND_HEIGHT / 2];
                b[half] = *(const Four*)&staged[turn][1][done + part][j + half * BAND_WIDTH / 2];
            }
#pragma unroll
            for (int y = 0; y < SIDE; ++y)
#pragma unroll
                for (int x = 0; x < SIDE; ++x)
                    sums[y][x] = fma(a[y / 4].at[y % 4], b[x / 4].at[x % 4], sums[y][x]);
        }
    }

    // The parts are added a line of each patch at a time.
    REAL *partial = partials + ((i64)blockIdx.y * gridDim.x + blockIdx.x) * PARTIAL;
    REAL *spare = (REAL*)staged;
#pragma unroll
    for (int y = 0; y < SIDE; ++y) {
        REAL* line = partial + (i + y / 4 * BAND_HEIGHT / 2 + y % 4) * TILE + j;
        if (PARTS > 1) {
            __syncthreads();
#pragma unroll
            for (int x = 0; x < SIDE; ++x) spare[x * THREADS + threadIdx.x] = sums[y][x];
            __syncthreads();
#pragma unroll 1
            for (int other = 1; part == 0 && other < PARTS; ++other)
#pragma unroll
                for (int x = 0; x < SIDE; ++x) sums[y][x] += spare[x * THREADS + other * PATCHES + patch];
        }
        if (part > 0 || !is_needed) continue;
        *(Four*)line = {{sums[y][0], sums[y][1], sums[y][2], sums[y][3]}};
        *(Four*)(line + BAND_WIDTH / 2) = {{sums[y][4], sums[y][5], sums[y][6], sums[y][7]}};
    }
    __syncthreads();
    spare[threadIdx.x] = column_sum;
    __syncthreads();
    if (threadIdx.x >= TILE) return;
    f64 total = 0;
    for (int loader = 0; loader < LOADERS; ++loader) total += widen(spare[loader * TILE + loaded]);
    partial[TILE * TILE + loaded] = narrow<REAL>(total);
}

// A thread for each cell of `totals`: the products, and then a row of the columns' sums.
KERNEL add_slabs(const REAL* __restrict__ partials, i64 n_slabs, i64 n_tiles, i64 width, bool adds,
                 f64* totals) {
    const i64 row = global_thread() / width, column = global_thread() % width;
    if (row > width || column > row) return;
    const i64 tile = tiles_above((row < width ? row : column) / TILE) + column / TILE;
    const i64 cell = (row < width ? row % TILE : TILE) * TILE + column % TILE;
    f64 sum = adds ? totals[global_thread()] : 0;
#pragma unroll 8
    for (i64 slab = 0; slab < n_slabs; ++slab)
        sum += widen(partials[(slab * n_tiles + tile) * PARTIAL + cell]);
    totals[global_thread()] = sum;
    if (row < width) totals[column * width + row] = sum;
}
