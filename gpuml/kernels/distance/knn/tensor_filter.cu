// Defines: STEPS, the number of tiles across a query if it is kept in registers, and otherwise 0.
#include "../../_cuda/prefetch.cuh"
#include "../../_cuda/tensor_cores.cuh"
#include "candidates.cuh"

constexpr int THREADS = 128, TILE = 16;
constexpr int QUERY_TILES = 4, ROW_TILES = STEPS ? 1 : 4;  // of a warp's sums
constexpr int HELD = STEPS ? STEPS : 2;                    // steps in registers
constexpr int QUEUE = 8, TILES_AHEAD = 4;

// Each of the block's warps asks for its own sector of a line, since they mostly share their rows.
DEVICE void prefetch_tile(const uint4* tile) {
    if (lane_id() < 4 * STEPS) prefetch(tile + 8 * lane_id() + 2 * warp_id());
}

// A lane's sums for a tile of rows: the tile of queries, the half of the rows, and the fragment.
typedef f32 TileSums[QUERY_TILES][2][4];

// Appending waits for an atomic sum, and would stall the whole warp for one lane. So each lane
// queues its hits: a tile of rows, and a bit for each of its sums.
struct Hits {
    uint2* queue;
    int first_query, stop, count;

    DEVICE void flush(const Candidates& lists) {
        for (; count > 0; --count) {
            const uint2 entry = queue[(count - 1) * THREADS];
            for (u32 bits = entry.y; bits; bits &= bits - 1) {
                const int i = __ffs(bits) - 1;
                const int place = entry.x * TILE + i / 4 % 2 * 8 + lane_id() % 4 * 2 + i % 2;
                if (place < stop) lists.append(first_query + i / 8 * TILE + i / 2 % 2 * 8, place);
            }
        }
    }

    DEVICE void collect(const TileSums& sums, const f32 (&limits)[QUERY_TILES][2], int tile,
                        const Candidates& lists) {
        bool has_any = false;
#pragma unroll
        for (int i = 0; i < 32; ++i)
            has_any |= sums[i / 8][i / 4 % 2][i % 4] <= limits[i / 8][i / 2 % 2];
        if (!__any_sync(ALL_LANES, has_any)) return;
        // A difference's sign bit is clear for a hit, and two instructions shift it in.
        u32 misses = 0;
#pragma unroll
        for (int i = 31; i >= 0; --i) {
            const f32 room = limits[i / 8][i / 2 % 2] - sums[i / 8][i / 4 % 2][i % 4];
            misses = misses << 1 | __float_as_uint(room) >> 31;
        }
        if (~misses) queue[count++ * THREADS] = make_uint2(tile, ~misses);
        if (__any_sync(ALL_LANES, count == QUEUE)) flush(lists);
    }
};

// A warp sums F (see bounds.py) for 64 queries and a run of rows, and lists the places where it is
// within the query's threshold. Neighbouring warps share the run, which the caches then hold.
KERNEL __launch_bounds__(THREADS, 2) filter_halves(
    const u32* __restrict__ row_words, const f32* __restrict__ offsets,
    const u32* __restrict__ query_words, i32 n_steps, i32 n_groups, i32 run_length, i32 start,
    i32 stop, const Candidates lists) {
    __shared__ uint2 queues[QUEUE * THREADS];
    if (STEPS) n_steps = STEPS;
    const i64 warp = global_thread() / WARP, first_place = start + warp / n_groups * run_length;
    if (first_place >= stop) return;
    const int first_tile = first_place / TILE, query_tile = warp % n_groups * QUERY_TILES;
    const int stop_tile = (min(first_place + run_length, (i64)stop) + TILE - 1) / TILE;
    const int tile_size = n_steps * WARP;
    const uint4* queries = (const uint4*)query_words + (i64)query_tile * tile_size + lane_id();
    const uint4* rows = (const uint4*)row_words + (i64)first_tile * tile_size + lane_id();
    const float2* starts = (const float2*)offsets + (i64)first_tile * TILE / 2 + lane_id() % 4;
    Hits hits = {queues + threadIdx.x, query_tile * TILE + lane_id() / 4, stop, 0};

    f32 limits[QUERY_TILES][2];
    uint4 a[HELD][QUERY_TILES], b[HELD][ROW_TILES];
    float2 next_starts[2 * ROW_TILES];
    const auto load = [&](auto& tiles, const uint4* source, int count) {
#pragma unroll
        for (int i = 0; i < count; ++i) tiles[i] = __ldg(source + i * tile_size);
    };
    const auto load_starts = [&] {
#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES; ++i) next_starts[i] = __ldg(starts + 4 * i);
    };
#pragma unroll
    for (int i = 0; i < 2 * QUERY_TILES; ++i)  // A threshold of -0 would set the sign bit.
        limits[i / 2][i % 2] = lists.thresholds[hits.first_query + 8 * i] + 0.0f;
#pragma unroll
    for (int k = 0; k < HELD; ++k)
        load(a[k], queries + k * WARP, QUERY_TILES), load(b[k], rows + k * WARP, ROW_TILES);
    if (STEPS) load_starts();

#pragma unroll 1
    for (int tile = first_tile; tile < stop_tile; tile += ROW_TILES) {
        if (!STEPS) load_starts();
        if (STEPS && tile + TILES_AHEAD < stop_tile)
            prefetch_tile(rows - lane_id() + TILES_AHEAD * tile_size);
        TileSums sums[ROW_TILES];
#pragma unroll
        for (int i = 0; i < 2 * ROW_TILES * QUERY_TILES; ++i) {
            f32(&fragment)[4] = sums[i / 8][i % 4][i / 4 % 2];
            fragment[0] = fragment[2] = next_starts[i / 4].x;
            fragment[1] = fragment[3] = next_starts[i / 4].y;
        }
        // A fragment's registers are reloaded as soon as it is used, in time for its next turn.
        const int advance = tile + ROW_TILES < stop_tile ? ROW_TILES : 0;
        starts += advance * TILE / 2;
        if (STEPS) load_starts();
#pragma unroll 1
        for (int step = HELD; step <= n_steps; step += HELD) {
            const bool wraps = step == n_steps;
            rows += wraps ? advance * tile_size - (step - HELD) * WARP : HELD * WARP;
#pragma unroll
            for (int k = 0; k < HELD; ++k) {
#pragma unroll
                for (int i = 0; i < ROW_TILES * QUERY_TILES; ++i) {
                    const uint4 row = b[k][i / 4];
                    add_product(sums[i / 4][i % 4][0], a[k][i % 4], make_uint2(row.x, row.y));
                    add_product(sums[i / 4][i % 4][1], a[k][i % 4], make_uint2(row.z, row.w));
                }
                load(b[k], rows + k * WARP, ROW_TILES);
                if (!STEPS) load(a[k], queries + ((wraps ? 0 : step) + k) * WARP, QUERY_TILES);
            }
        }
#pragma unroll
        for (int i = 0; i < ROW_TILES; ++i) hits.collect(sums[i], limits, tile + i, lists);
    }
    hits.flush(lists);
}
