// Rounds of gradient boosting, in the order of their launches. Each kernel finds in `Control` and in
// its tree whether it has anything to do. Unless it says otherwise, its grid's z is a batch's trees.
#include "losses.cuh"
#include "planning.cuh"

constexpr int ROW_THREADS = 256, SEARCH_WARPS = 4, RADIX = 256, N_DIGITS = 4;

// The grid's y is the outputs.
KERNEL __launch_bounds__(ROW_THREADS, 2) find_gradients(const Growth growth, const Rows rows) {
    if (!growth.starts_round()) return;
    const u64 key = rows.round_key(growth.control().round);
    const int output = blockIdx.y;
    i32 most_gradient = 0, most_hessian = 0;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        float2 pair = {0, 0};
        if (rows.is_in_bag(row, key)) {
            const double2 own = rows.derivatives(row, output);
            const f64 weight = rows.weight(row);
            pair = make_float2(within(own.x * weight, -LARGEST, LARGEST), within(own.y * weight, SMALLEST, LARGEST));
        }
        ((float2*)rows.pairs)[output * rows.n_rows + row] = pair;
        most_gradient = max(most_gradient, __float_as_int(pair.x) & 0x7fffffff);
        most_hessian = max(most_hessian, __float_as_int(pair.y));
    }
    most_gradient = block_reduce(most_gradient, Greatest()), most_hessian = block_reduce(most_hessian, Greatest());
    if (threadIdx.x < 2) atomicMax(growth.bounds + 2 * output + threadIdx.x, threadIdx.x ? most_hessian : most_gradient);
}

DEVICE void clear_slot(const Growth& growth, int slot, i64 first, i64 stride) {
    for (i64 i = first; i < growth.slot_cells() / 2; i += stride) ((Sums*)growth.slot(slot))[i] = {};
}

// Quantises the rows in the bag and lists them as the root's, whose job is the first step's.
KERNEL __launch_bounds__(TILE_THREADS, 2) start_trees(const Growth growth, const Rows rows) {
    if (!growth.starts_batch() || growth.output() >= growth.n_outputs) return;
    Tree& tree = growth.tree();
    Job& job = growth.job(0);
    const f64 to_gradient = 1 / growth.gradient_unit(), to_hessian = 1 / growth.hessian_unit();
    const f64 to_square = 1 / growth.square_unit();
    const float2* pairs = (const float2*)rows.pairs + growth.output() * rows.n_rows;
    u64 squares = 0;
    int parity = 0;
    for (i64 row = global_thread(); row - threadIdx.x < rows.n_rows; row += grid_threads(), parity ^= 1) {
        const float2 pair = row < rows.n_rows ? pairs[row] : make_float2(0, 0);
        const i32 place = reserve_place(pair.y > 0, parity, job.routed);
        if (!(pair.y > 0)) continue;
        const f64 gradient = pair.x;
        const i64 hessian = max((i64)(pair.y * to_hessian + 0.5), 1ll);
        growth.rows_at(0)[place] = row;
        growth.own_row_sums()[row] = {(i64)(gradient * to_gradient), hessian << growth.count_bits | 1};
        const i64 scaled = growth.has_categories ? gradient * to_square : 0;
        squares += scaled * scaled;
    }
    squares = block_reduce(squares, Sum());
    if (threadIdx.x == 0 && squares) atomicAdd(&tree.squares, squares);
    clear_slot(growth, 0, global_thread(), grid_threads());
    if (blockIdx.x) return;

    const int n_tiles = count_of_parts(rows.n_rows, growth.tile_rows);
    list_tiles(growth.own_tiles(), 0, 0, n_tiles, threadIdx.x, blockDim.x);
    for (int word = threadIdx.x; word < growth.n_group_words; word += blockDim.x) growth.groups_of(0)[word] = ~0ull;
    if (threadIdx.x) return;
    Node root = {};
    root.upper = growth.limits.max_value, root.lower = -root.upper;
    root.key = draw(rows.round_key(growth.control().round), FOR_TREE, growth.output());
    growth.node(0) = root;
    job.parent = NO_PARENT, job.n_tiles = n_tiles, job.filled = 1;
    tree.n_jobs = tree.n_nodes = 1, tree.n_tiles = n_tiles;
}

// The grid is (groups of columns, tiles). A child's rows are spread over all the tiles of its parent.
KERNEL __launch_bounds__(TILE_THREADS, 2) sum_histograms(const Growth growth) {
    constexpr int FEWEST_ROWS = 2 * TILE_THREADS;
    for (int turn = blockIdx.y; turn < growth.tree().n_tiles; turn += gridDim.y) {
        const int2 tile = growth.own_tiles()[turn];
        const Job& job = growth.job(tile.x);
        for (int side = 0; side < 2; ++side) {
            const int2 span = span_of(job, side);
            const i64 share = max(count_of_parts(span.y, job.n_tiles), FEWEST_ROWS), first = tile.y * share;
            if (!(job.filled >> side & 1) || first >= span.y) continue;
            const u32* rows = growth.rows_at(growth.node(job.first_child).depth) + span.x;
            const Sums* row_sums = growth.own_row_sums();
            const auto sums_at = [&](u32 i) -> RowSums<u64> {
                const Sums own = row_sums[rows[i]];
                return {rows[i], (u64)own.first, (u64)own.second};
            };
            sum_group(growth.code_words, growth.n_columns, blockIdx.x, first, min(first + share, (i64)span.y), sums_at,
                      growth.slot(job.slots[side]));
        }
    }
}

// A warp takes a column of a child. The larger child's is its parent's less its sibling's, in place.
KERNEL __launch_bounds__(SEARCH_WARPS * WARP, 4) search_columns(const Growth growth) {
    __shared__ Sums all_cells[SEARCH_WARPS][N_BINS];
    __shared__ u8 orders[SEARCH_WARPS][N_BINS];
    Sums* cells = all_cells[warp_id()];
    const i64 n_turns = 2ll * growth.tree().n_jobs * growth.n_columns;
    for (i64 turn = global_thread() / WARP; turn < n_turns; turn += grid_threads() / WARP) {
        const int child = turn / growth.n_columns, column = turn - (i64)child * growth.n_columns, side = child % 2;
        const Job& job = growth.job(child / 2);
        if (side >= children_of(job)) continue;
        const Node& node = growth.node(job.first_child + side);
        Cut& cut = growth.cuts_of(child)[column];
        if (lane_id() == 0) cut.score = NO_SCORE;
        if (job.parent != NO_PARENT && !growth.may_split(node, node.sums)) continue;

        i64* own = (i64*)growth.slot(job.slots[side]) + (i64)column * COLUMN_CELLS;
        const i64* sibling = (i64*)growth.slot(job.slots[1 - side]) + (i64)column * COLUMN_CELLS;
        const bool is_derived = !(job.filled >> side & 1);
        const int n_bins = growth.n_bins[column];
        Sums total = {};
        __syncwarp();
#pragma unroll
        for (int first = 0; first < N_BINS; first += WARP) {
            const int bin = first + lane_id();
            Sums cell = {};
            if (bin < n_bins || bin == MISSING_BIN) cell = {own[bin], own[N_BINS + bin]};
            if (is_derived && cell.second) cell = cell - Sums{sibling[bin], sibling[N_BINS + bin]};
            cells[bin] = cell, total = total + cell;
        }
        for (int bin = lane_id(); is_derived && bin < N_BINS; bin += WARP)
            if (bin < n_bins || bin == MISSING_BIN) own[bin] = cells[bin].first, own[N_BINS + bin] = cells[bin].second;
        __syncwarp();
        total = job.parent == NO_PARENT ? warp_total(total) : node.sums;
        if (!growth.may_split(node, total) || !is_candidate(growth, job.first_child + side, column)) continue;

        const Newton newton(growth, node, total);
        f64 penalty = 0;
        if (growth.is_categorical[column]) {
            const f64 unit = growth.square_unit(), squares = (i64)growth.tree().squares * unit * unit;
            const f64 hessian = newton.hessian(job.parent == NO_PARENT ? total : growth.node(0).sums);
            penalty = FOUR_OVER_PI * growth.limits.category_penalty * (squares / hessian);
        }
        search_column(newton, cells, orders[warp_id()], column, penalty, cut);
    }
}

// One block for a tree. It ends with jobs for the next step, or with the tree done.
KERNEL __launch_bounds__(PLAN_THREADS, 1) plan_step(const Growth growth) {
    __shared__ i32 next;
    Tree& tree = growth.tree();
    if (!tree.n_jobs) return;
    take_results(growth);
    __syncthreads();
    do {
        __syncthreads();
        if (threadIdx.x == 0) tree.n_jobs = tree.n_tiles = 0, next = replay_order(growth, tree.n_nodes == 1);
        __syncthreads();
        if (next < 0) break;
        expand_leaves(growth, next);
    } while (!tree.n_jobs);
    if (next >= 0) return list_all_tiles(growth);
    write_records(growth);
    if (threadIdx.x == 0) atomicAdd((u64*)&growth.control().n_done, 1ull);
}

// The grid is (parts of a tile, tiles). It also clears the histograms that the next step fills.
KERNEL __launch_bounds__(TILE_THREADS, 2) route_rows(const Growth growth) {
    const Tree& tree = growth.tree();
    for (int turn = blockIdx.y; turn < tree.n_tiles; turn += gridDim.y) {
        const int2 tile = growth.own_tiles()[turn];
        Job& job = growth.job(tile.x);
        const Node& node = growth.node(job.parent);
        const Routes<u32> routes = {growth.rows_at(node.depth) + job.start, growth.rows_at(node.depth + 1) + job.start,
                                    nullptr, job.n_own_rows, node.cut.sides, NO_BIN, NO_BIN, job.routed};
        const u8* codes = growth.by_column + (i64)node.cut.feature * growth.n_rows;
        const int2 own = rows_to_route(tile.y, growth.tile_rows, job.n_own_rows);
        route(routes, {}, own.x, own.y, [&](u32 row) { return codes[row]; });
    }
    for (int child = blockIdx.y; child < 2 * tree.n_jobs; child += gridDim.y) {
        const Job& job = growth.job(child / 2);
        if (job.filled >> child % 2 & 1) clear_slot(growth, job.slots[child % 2], global_thread(), grid_threads());
    }
}

DEVICE int leaf_of(const Growth& growth, const Record* records, i64 row) {
    int at = 0;
    while (const int left = records[at].left_child)
        at = left + !goes_left(records[at].sides, growth.by_column[(i64)records[at].feature * growth.n_rows + row]);
    return at;
}

// Radix selection of each leaf's quantile, for the one tree of a round. By node, `counts` has the weight
// of each next digit, and `selected` the digits so far and the weight that is still to be passed.
struct Selection {
    u64 *counts, *selected;
    i32* leaves;
    i32 digit;
};

KERNEL __launch_bounds__(ROW_THREADS, 2) count_digits(const Growth growth, const Rows rows, const Selection selection) {
    if (!growth.ends_batch()) return;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        if (!(rows.pairs[2 * row + 1] > 0)) continue;
        if (selection.digit == 0) selection.leaves[row] = leaf_of(growth, growth.own_records(), row);
        const i64 leaf = selection.leaves[row];
        const f64 residual = rows.targets[row] - rows.scores[row];
        const u32 key = (u32)rank_of((f32)(fabs(residual) < SMALLEST ? 0 : residual)) ^ 1u << 31;
        const u32 leading = key >> 8 * (N_DIGITS - 1 - selection.digit);
        if (selection.digit == 0 || leading / RADIX == selection.selected[2 * leaf])
            atomicAdd(selection.counts + leaf * RADIX + leading % RADIX, max((u64)(rows.weight(row) * (1ll << 32)), 1ull));
    }
}

// A thread for a digit's value, and a block for a node.
KERNEL __launch_bounds__(RADIX) choose_digits(const Growth growth, const Rows rows, const Selection selection) {
    if (!growth.ends_batch()) return;
    for (i64 node = blockIdx.x; node < growth.tree_sizes[growth.kept_tree()]; node += gridDim.x) {
        u64 *selected = selection.selected + 2 * node, *count = selection.counts + node * RADIX + threadIdx.x, total;
        const u64 own = *count, prefix = selection.digit ? selected[0] : 0;
        u64 to_pass = selected[1];
        const u64 before = block_prefix_sum(own, node / gridDim.x % 2, total);
        *count = 0;
        if (selection.digit == 0) to_pass = min(max((u64)ceil(rows.quantile * (i64)total), 1ull), total);
        if (!(before < to_pass && to_pass <= before + own)) continue;
        const u64 key = prefix * RADIX + threadIdx.x;
        selected[0] = key, selected[1] = to_pass - before;
        if (selection.digit == N_DIGITS - 1)
            growth.own_records()[node].value =
                within(value_of((i64)key - (1ll << 31), false), growth.leaf_bounds[2 * node], growth.leaf_bounds[2 * node + 1]);
    }
}

KERNEL __launch_bounds__(ROW_THREADS, 2) update_scores(const Growth growth, const Rows rows) {
    if (!growth.ends_batch() || growth.output() >= growth.n_outputs) return;
    const Record* records = growth.own_records();
    f64* scores = rows.scores + growth.output() * rows.n_rows;
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads())
        scores[row] += records[leaf_of(growth, records, row)].value * rows.learning_rate;
}

// Before the first round and after each, with no z: the terms of the softmax, and the sums of the loss.
KERNEL __launch_bounds__(ROW_THREADS, 2)
sum_losses(const Growth growth, const Rows rows, bool is_first, bool tracks_loss, u64* losses) {
    constexpr f64 LOSS_SCALE = 1 << 16, LARGEST_LOSS = 1 << 15, LOSS_FRACTION = 1ll << 32;
    if (!is_first && !growth.ends_round()) return;
    i64 sums[2][2] = {};
    for (i64 row = global_thread(); row < rows.n_rows; row += grid_threads()) {
        if (rows.loss == MULTINOMIAL) {
            const f64* scores = rows.scores + row;
            f64 highest = scores[0], total = 0;
            for (i64 k = 1; k < growth.n_outputs; ++k) highest = max(highest, scores[k * rows.n_rows]);
            for (i64 k = 0; k < growth.n_outputs; ++k) total += portable_exp(scores[k * rows.n_rows] - highest);
            rows.softmax[2 * row] = highest, rows.softmax[2 * row + 1] = total;
        }
        if (!tracks_loss || !(rows.weight(row) > 0)) continue;
        const f64 scaled = LOSS_SCALE * within(rows.weight(row) * rows.loss_of(row), -LARGEST_LOSS, LARGEST_LOSS);
        const i64 whole = floor(scaled), fraction = (scaled - floor(scaled)) * LOSS_FRACTION;
        if (rows.holds_out && rows.is_held_out[row]) sums[1][0] += whole, sums[1][1] += fraction;
        else sums[0][0] += whole, sums[0][1] += fraction;
    }
#pragma unroll
    for (int word = 0; word < 4; ++word) {
        const i64 sum = tracks_loss ? block_reduce(sums[word / 2][word % 2], Sum()) : 0;
        if (threadIdx.x == 0 && sum) atomicAdd(losses + (is_first ? 0 : 4 * growth.kept_round()) + word, (u64)sum);
    }
}

// One block, which moves on to the next batch if this one is finished.
KERNEL advance(const Growth growth) {
    const bool is_active = growth.is_active(), ends_batch = growth.ends_batch(), ends_round = growth.ends_round();
    __syncthreads();
    for (i64 tree = threadIdx.x; ends_batch && tree < growth.batch_size; tree += blockDim.x)
        ((Tree*)growth.trees)[tree] = {}, ((Job*)growth.jobs)[tree * growth.max_jobs] = {};
    for (int word = threadIdx.x; ends_round && word < 2 * growth.n_outputs; word += blockDim.x) growth.bounds[word] = 0;
    if (threadIdx.x || !is_active) return;
    Control& control = growth.control();
    control.is_under_way = !ends_batch;
    if (!ends_batch) return;
    control.first_output = ends_round ? 0 : control.first_output + growth.batch_size;
    control.round += ends_round, control.n_done = 0;
}
