// With few trees, a large node's rows are too many for one block. These kernels share them out in tiles,
// before and after `split_nodes` searches the histograms. See `node_histogram_size` in nodes.py.
#include "histogram.cuh"

// A level's list of tiles: a node's place in the frontier, and the tile's in the node.
struct Tiles {
    i32 *listed, *count;
    i32 rows;

    DEVICE int2 at(int turn) const { return ((const int2*)listed)[turn]; }
};

// In a heap, a level has a place for each child of the level above, and an absent node has no rows.
struct Parents {
    const i64* start;
    const i32 *n_rows, *n_left;
    const CELL* histograms;
    bool are_given;
};

// Of two siblings in a heap, only the smaller is summed from its rows.
DEVICE bool is_derived(const Nodes& nodes, const Parents& parents, int turn) {
    return parents.are_given && nodes.n_rows[turn] + turn % 2 > nodes.n_rows[turn ^ 1];
}

// Clears the sums. The first block also lists the tiles and, in a heap, places the nodes.
KERNEL open_level(const Frontier frontier, const Nodes nodes, const NodeStats all_stats, const Parents parents,
                  const Tiles tiles) {
    const i64 n_nodes = frontier.n_listed;
    for (i64 i = global_thread(); i < n_nodes * all_stats.n_columns * COLUMN_CELLS; i += grid_threads())
        all_stats.histograms[i] = 0;
    if (blockIdx.x) return;
    int n_listed = 0, parity = 0;
    for (int turn = threadIdx.x; turn - threadIdx.x < n_nodes; turn += blockDim.x, parity ^= 1) {
        int n_tiles = 0;
        if (turn < n_nodes) {
            const int index = frontier.listed[turn], parent = turn / 2, is_right = turn % 2;
            if (const int n_left = parents.are_given ? parents.n_left[parent] : 0) {
                nodes.start[index] = parents.start[parent] + is_right * n_left;
                nodes.n_rows[index] = is_right ? parents.n_rows[parent] - n_left : n_left;
            }
            all_stats.of(turn).totals() = {};
            n_tiles = count_of_parts(nodes.n_rows[index], tiles.rows);
        }
        u64 total;
        list_tiles((int2*)tiles.listed, n_listed + block_prefix_sum(n_tiles, parity, total), turn, n_tiles, 0, 1);
        n_listed += total;
    }
    if (threadIdx.x == 0) *tiles.count = n_listed;
}

DEVICE RowSums<Cell> sums_of(const Problem& problem, const Node& node, i64 sample) {
    const Target target = problem.target_of(sample);
    const u32 row = problem.row_of(sample), weight = weight_of(sample);
    if (IS_REGRESSION) return {row, weight, (Cell)quantised(node, sample, target)};
    return {row, target ? 0 : weight, target ? weight : 0};
}

DEVICE void add_totals(const Problem& problem, const Node& node, f64 tree_weight, NodeTotals& totals) {
    u64 sums[2] = {}, extremes[2] = {};
#pragma unroll 4
    for (int i = threadIdx.x; i < node.n_rows; i += blockDim.x) {
        const RowSums<Cell> own = sums_of(problem, node, node.samples[i]);
        sums[0] += own.first, sums[1] += own.second;
        if (!IS_REGRESSION) continue;
        const i64 rank = rank_of((f64)problem.target_of(node.samples[i]));
        extremes[0] = max(extremes[0], (u64)LARGEST_RANK - rank);
        extremes[1] = max(extremes[1], (u64)LARGEST_RANK + rank);
    }
#pragma unroll
    for (int word = 0; word < 2; ++word) {
        const u64 sum = block_reduce(sums[word], Sum());
        const u64 extreme = IS_REGRESSION ? block_reduce(extremes[word], Greatest()) : 0;
        if (threadIdx.x == 0) atomicAdd(totals.sums + word, sum);
        if (threadIdx.x == 0 && IS_REGRESSION) atomicMax(totals.extremes + word, extreme);
    }
    if (problem.limits.category_penalty == 0) return;
    const SquareSums own = square_sums(problem, node, node.n_rows, tree_weight);
    if (threadIdx.x == 0) atomicAdd(&totals.squares.weights, own.weights), atomicAdd(&totals.squares.responses, own.responses);
}

// The grid is (groups of columns and one more for the totals, tiles).
KERNEL __launch_bounds__(TILE_THREADS, 2)
sum_nodes(const Problem problem, const Frontier frontier, const Nodes nodes, const NodeStats all_stats,
          const Parents parents, const Tiles tiles, const u64* code_words) {
    for (int turn = blockIdx.y; turn < *tiles.count; turn += gridDim.y) {
        const int2 tile = tiles.at(turn);
        const NodeStats stats = all_stats.of(tile.x);
        const i64 index = frontier.listed[tile.x], start = nodes.start[index], first = (i64)tile.y * tiles.rows;
        const f64 tree_weight = problem.tree_weights[start / problem.n_rows];
        const Node node = {frontier.own_samples + start + first, (i32)min(nodes.n_rows[index] - first, (i64)tiles.rows),
                           0, 0, 2, 2, -problem.bound, scale_for(2 * problem.bound * tree_weight)};
        if (blockIdx.x + 1 == gridDim.x)
            add_totals(problem, node, tree_weight, stats.totals());
        else if (!is_derived(nodes, parents, tile.x))
            sum_group(code_words, problem.n_columns, blockIdx.x, 0, node.n_rows,
                      [&](u32 i) { return sums_of(problem, node, node.samples[i]); }, stats.histograms);
    }
}

// The grid's y is the parents.
KERNEL subtract_siblings(const Nodes nodes, const NodeStats all_stats, const Parents parents) {
    const i64 n_cells = all_stats.n_columns * COLUMN_CELLS, i = global_thread();
    const int larger = 2 * blockIdx.y + !is_derived(nodes, parents, 2 * blockIdx.y);
    if (i < n_cells && nodes.n_rows[larger])
        all_stats.of(larger).histograms[i] = parents.histograms[blockIdx.y * n_cells + i] - all_stats.of(larger ^ 1).histograms[i];
}

// Routes all rows but those that refinement must look at. The grid is (parts of a tile, tiles).
KERNEL __launch_bounds__(TILE_THREADS, 2)
route_nodes(const Problem problem, const Frontier frontier, const Nodes nodes, const NodeStats all_stats,
            const Tiles tiles, const Shares shares) {
    for (int turn = blockIdx.y; turn < *tiles.count; turn += gridDim.y) {
        const int2 tile = tiles.at(turn);
        const Choice& choice = shares.best_of(tile.x);
        if (choice.feature < 0) continue;
        const i64 index = frontier.listed[tile.x], start = nodes.start[index];
        const Routes<i64> routes = {frontier.own_samples + start, frontier.other_samples + start, all_stats.pending + start,
                                    nodes.n_rows[index], choice.sides, choice.low_bin, choice.high_bin,
                                    all_stats.of(tile.x).totals().routed};
        const u8* codes = problem.by_column + (i64)choice.feature * problem.n_rows;
        const int2 own = rows_to_route(tile.y, tiles.rows, routes.n_rows);
        route(routes, {}, own.x, own.y, [&](i64 sample) { return codes[problem.row_of(sample)]; });
    }
}
