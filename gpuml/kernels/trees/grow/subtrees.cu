// Finishes the subtree of a node with at most 32 rows in one warp, with no histogram. A lane holds a
// row and a node is a mask of lanes, so all the nodes of a level are searched at once. Each lane
// scores the cut after its own row. Every lane calls the functions here, with or without a node.
#include "scoring.cuh"

constexpr int WARPS = 4, MOST_OPEN = WARP / 2, SHARED_COLUMNS = 128, LOW_PLANES = HAS_PROBES ? 1 : 3;

DEVICE int first_of(u32 lanes) { return __ffs(lanes) - 1; }
DEVICE bool is_among(u32 lanes) { return lanes >> lane_id() & 1; }
DEVICE u32 lanes_where(bool vote) { return __ballot_sync(ALL_LANES, vote); }

// The lanes whose key is at most this one's, by a radix comparison from the lowest bit up.
// `lanes` is the result for any lower bytes.
DEVICE u32 lanes_up_to(u8 key, u32 lanes = ALL_LANES) {
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
        const u32 ones = (i32)((u32)key << (31 - bit)) >> 31, zeros = ~lanes_where(ones);
        lanes = lanes & zeros | ones & (lanes | zeros);
    }
    return lanes;
}

// A number from each lane, for reductions over any of them.
struct Board {
    i64 values[WARP];

    DEVICE void post(i64 value) {
        __syncwarp();
        values[lane_id()] = value;
        __syncwarp();
    }
    template <typename Combine> DEVICE i64 reduce(u32 lanes, i64 result, Combine combine) const {
#pragma unroll 1
        for (; lanes; lanes &= lanes - 1) result = combine(result, values[first_of(lanes)]);
        return result;
    }
    // Those of the lanes whose value is the greatest.
    DEVICE u32 greatest(u32 lanes, i64 own) {
        post(own);
        return lanes_where(is_among(lanes) && own == reduce(lanes, own, Greatest())) & lanes;
    }
};

struct WarpMemory {
    Board board, responses;
    u32 weight_planes[32];  // the lanes whose weight has each bit
    uint2 classes[WARP];    // the lanes of a lane's class in its node, and their weight
};

// A lane's row, and its view of the node that the row is in.
struct Lane {
    const Problem& problem;
    WarpMemory& memory;
    i64 sample;
    int n_planes;
    u32 low_planes[LOW_PLANES];  // Bootstrap counts seldom need more.
    u32 rows;  // none once the row is in a leaf
    Node node;
    u32 class_firsts;
    i64 total;  // of the classes' terms, or of the responses
    f64 variance;
    Pixel pixel;

    DEVICE u32 weigh(u32 lanes) const {
        u32 weight = 0;
#pragma unroll
        for (int bit = 0; bit < LOW_PLANES; ++bit) weight += __popc(lanes & low_planes[bit]) << bit;
#pragma unroll 1
        for (int bit = LOW_PLANES; bit < n_planes; ++bit) weight += __popc(lanes & memory.weight_planes[bit]) << bit;
        return weight;
    }

    DEVICE bool offer(BestScore& best, u32 left) const {
        CutSums cut = {};
        if (IS_REGRESSION) {
            const u32 weight = weigh(left);
            const i64 sum = memory.responses.reduce(left, 0, Sum());
            cut = {weight, node.weight - weight, sum, total - sum};
        }
#pragma unroll 1
        for (u32 firsts = IS_REGRESSION ? 0 : class_firsts; firsts; firsts &= firsts - 1) {
            const uint2 own = memory.classes[first_of(firsts)];
            cut.add_class(problem, weigh(own.x & left), own.y);
        }
        return cut.is_allowed(problem, node, __popc(left)) && best.offer(problem, cut);
    }

    DEVICE int code_in(int feature) const {
        if (HAS_PROBES) return problem.probes.code(pixel, feature);
        return problem.by_row[(i64)problem.row_of(sample) * problem.n_columns + feature];
    }
};

// These two fill in the node's totals, and say whether it is impure.
DEVICE bool total_classes(Lane& lane, u32 same_class) {
    const u32 lanes = same_class & lane.rows, weight = lane.weigh(lanes);
    lane.class_firsts = lanes_where(first_of(lanes) == lane_id()) & lane.rows;
    __syncwarp();
    lane.memory.classes[lane_id()] = make_uint2(lanes, weight);
    lane.memory.board.post(term(lane.problem, weight));
    lane.total = lane.memory.board.reduce(lane.class_firsts, 0, Sum());
    lane.node.n_sums = __popc(lane.class_firsts);
    return lane.node.n_sums > 1;
}

DEVICE bool total_responses(Lane& lane, f64 response, f64 tree_weight) {
    const Problem& problem = lane.problem;
    Board& board = lane.memory.board;
    const i64 rank = rank_of(response);
    board.post(rank);
    choose_units(problem, lane.node, value_of(board.reduce(lane.rows, rank, Least()), true),
                 value_of(board.reduce(lane.rows, rank, Greatest()), true), tree_weight);
    lane.memory.responses.post(quantised(lane.node, lane.sample, response));
    lane.total = lane.memory.responses.reduce(lane.rows, 0, Sum());
    board.post(squared_error(lane.node, lane.sample, response, mean_of(lane.node, lane.total)));
    const f64 squared_errors = board.reduce(lane.rows, 0, Sum()) * SUM_RANGE;
    lane.variance = lane.node.scale != 0 && problem.bound == 0 ? variance_from(lane.node, squared_errors) : 0;
    return lane.node.scale != 0 && !is_close_enough(problem.limits, lane.variance);
}

// A node's cut. It has none while `left` is empty. `low` and `high` are the bins beside it.
struct LaneCut {
    f64 score;
    i32 feature, missing_side;
    u32 left, low, high;
    i64 threshold;
};

// Gives each node the best of its lanes' own cuts, with ties to the lowest `order`. Returns the winner.
DEVICE int elect(const Lane& lane, LaneCut& cut, const BestScore& best, u32 own_left, i64 order) {
    const f64 score = best.value();
    Board& board = lane.memory.board;
    const u32 tied = board.greatest(lanes_where(own_left) & lane.rows, rank_of(score));
    const u32 winners = board.greatest(tied, -order);
    const int winner = winners ? first_of(winners) : lane_id();
    const f64 top = __shfl_sync(ALL_LANES, score, winner);
    const u32 left = __shfl_sync(ALL_LANES, own_left, winner);
    if (left) cut.score = top, cut.left = left;
    return winners ? winner : -1;
}

// Sets `low` and `high` from the codes of the `pending` rows, if the node has a winner.
DEVICE void find_neighbours(const Lane& lane, LaneCut& cut, int winner, u32 pending, int code) {
    const u32 low = lanes_where(code == __shfl_sync(ALL_LANES, code, max(winner, 0))) & pending;
    const u32 above = lanes_up_to(code) & pending & ~cut.left, equal = __match_any_sync(ALL_LANES, code);
    const u32 high = lanes_where(above && !(above & ~equal)) & pending & ~cut.left;
    if (winner >= 0) cut.low = low, cut.high = high;
}

// The best cut between bins. The node's first lane shuffles the `columns`, and counts the draws.
DEVICE LaneCut search(const Lane& lane, bool is_open, u64 key, u16* columns, int& n_drawn) {
    const Problem& problem = lane.problem;
    const int first = max(first_of(lane.rows), 0);
    BestScore best;
    u32 own_left = 0;
    int own_feature = 0, own_side = MISSING_UNSEEN, own_draw = 0, own_code = 0;
    n_drawn = 0;
    for (int drawn = 0; drawn < problem.n_columns; ++drawn) {
        if (drawn >= problem.limits.n_candidates) {
            is_open &= !(lanes_where(own_left) & lane.rows);
            if (!lanes_where(is_open)) break;
        }
        int feature = drawn;
        if (!problem.limits.in_column_order) {
            if (is_open && lane_id() == first) {
                const int partner = swap_partner(problem, key, drawn);
                feature = columns[partner], columns[partner] = columns[drawn], columns[drawn] = feature;
                ++n_drawn;
            }
            feature = __shfl_sync(ALL_LANES, feature, first);
        }
        const int code = is_open ? lane.code_in(feature) : 0;
        const bool is_missing = !HAS_PROBES && code == MISSING_BIN && problem.traits[feature] & HAS_MISSING;
        const u32 missing = HAS_PROBES ? 0 : lanes_where(is_missing) & lane.rows;
        u32 left = lanes_up_to(code) & lane.rows;
#pragma unroll 1
        for (int side = missing ? MISSING_GOES_RIGHT : MISSING_UNSEEN; is_open; side = MISSING_GOES_LEFT) {
            if (lane.offer(best, left))
                own_left = left, own_feature = feature, own_side = side, own_draw = drawn, own_code = code;
            if (side != MISSING_GOES_RIGHT) break;
            left |= missing;
        }
    }
    LaneCut cut = {};
    const i64 order = (2ll * own_draw + (own_side == MISSING_GOES_LEFT)) * N_BINS + own_code;
    const int winner = elect(lane, cut, best, own_left, order);
    cut.feature = __shfl_sync(ALL_LANES, own_feature, max(winner, 0));
    cut.missing_side = __shfl_sync(ALL_LANES, own_side, max(winner, 0));
    const int code = cut.left ? lane.code_in(cut.feature) : 0;
    find_neighbours(lane, cut, winner, lane.rows, code);
    if (lanes_where(code == MISSING_BIN) & cut.high && cut.missing_side == MISSING_GOES_RIGHT)
        cut.low = cut.high = 0, cut.threshold = infinite_rank(problem.is_double);
    return cut;
}

// As in partition.cuh: moves the cut within its two bins, and finds its threshold. A node without a
// cut tries the insides of each column's bins, in the order of the draw.
DEVICE void refine(const Lane& lane, LaneCut& cut, bool is_open, const u16* columns) {
    const Problem& problem = lane.problem;
    Board& board = lane.memory.board;
    for (int n_tried = 0;;) {
        while (!HAS_PROBES && is_open && !cut.left && !cut.low && n_tried < problem.n_columns) {
            const int feature = problem.limits.in_column_order ? n_tried : columns[n_tried];
            if (problem.traits[feature] & HAS_MIXED) cut = {NO_SCORE, feature, MISSING_UNSEEN, 0, lane.rows};
            ++n_tried;
        }
        if (!lanes_where(cut.low)) return;
        const i64 rank = !is_among(cut.low | cut.high) ? 0
                         : HAS_PROBES ? problem.edges[(i64)cut.feature * N_BINS + lane.code_in(cut.feature)]
                                      : problem.rank_at(lane.sample, cut.feature);
        board.post(rank);
        const Ranges ranges = {
            board.reduce(cut.low, LARGEST_RANK, Least()), board.reduce(cut.low, -LARGEST_RANK, Greatest()),
            board.reduce(cut.high, LARGEST_RANK, Least()), board.reduce(cut.high, -LARGEST_RANK, Greatest())};
        const bool is_done = !cut.low || ranges.is_settled() || ranges.has_missing(problem);
        if (is_done && cut.high) cut.threshold = rank_between(ranges.low_to, ranges.high_from, problem.is_double);
        const u32 pending = is_done ? 0 : cut.low | cut.high;
        cut.low = cut.high = 0;
        if (HAS_PROBES || !lanes_where(pending)) continue;

        const int code = is_among(pending) ? ranges.code_of(rank) : 0;
        const u32 up_to = lanes_up_to(code), left = cut.left & ~pending | up_to & pending;
        BestScore best;
        const bool has_cut = is_among(pending) && pending & ~up_to && lane.offer(best, left);
        find_neighbours(lane, cut, elect(lane, cut, best, has_cut ? left : 0, code), pending, code);
    }
}

// Undoes a partial shuffle. A place beyond the drawn ones has changed only if its own column was drawn.
DEVICE void restore(u16* columns, int n_drawn) {
#pragma unroll 1
    for (int index = 0; index < n_drawn; ++index) {
        const int column = columns[index];
        if (column >= n_drawn) columns[column] = column;
        columns[index] = index;
    }
}

DEVICE void grow_subtree(const Problem& problem, const SubtreeRoot& root, i64* samples, i64 buffer_size,
                         const Nodes& nodes, u32* n_nodes, WarpMemory& memory, u16* all_columns) {
    const Limits& limits = problem.limits;
    const bool has_row = lane_id() < root.n_rows;
    Lane lane = {problem, memory, has_row ? samples[root.depth % 2 * buffer_size + root.start + lane_id()] : 0};
    if (HAS_PROBES) lane.pixel = problem.probes.pixel_at(problem.row_of(lane.sample));
    lane.rows = lanes_where(has_row) * has_row;
    __syncwarp();
    for (; lanes_where(weight_of(lane.sample) >> lane.n_planes); ++lane.n_planes) {
        const u32 plane = lanes_where(weight_of(lane.sample) >> lane.n_planes & 1);
        if (lane_id() == 0) memory.weight_planes[lane.n_planes] = plane;
    }
    __syncwarp();
#pragma unroll
    for (int bit = 0; bit < LOW_PLANES; ++bit) lane.low_planes[bit] = lanes_where(weight_of(lane.sample) >> bit & 1);
    const Target target = problem.target_of(lane.sample);
    const u32 same_class = IS_REGRESSION ? 0 : __match_any_sync(ALL_LANES, (u32)target);
    const u32 earlier_classes = IS_REGRESSION ? 0 : lanes_up_to((u32)target >> 8, lanes_up_to((u32)target)) & ~same_class;
    const i64 tree = root.start / problem.n_rows;
    const f64 tree_weight = problem.tree_weights[tree];
    lane.node.min_weight = min_leaf_weight(limits, tree_weight);

    u64 key = root.key;
    i64 start = root.start;
    for (int depth = root.depth; lanes_where(lane.rows); ++depth) {
        Node& node = lane.node;
        node.n_rows = __popc(lane.rows), node.weight = lane.weigh(lane.rows);
        bool is_open = IS_REGRESSION ? total_responses(lane, target, tree_weight) : total_classes(lane, same_class);
        is_open &= may_split(limits, node, depth);
        const int first = first_of(lane.rows);
        const u32 firsts = lanes_where(lane_id() == first), open = lanes_where(is_open) & firsts;

        LaneCut cut = {};
        f64 gain = 0;
        if (open) {
            u16* columns = all_columns + __popc(open & (lane.rows - 1) & ~lane.rows) * problem.n_columns;
            int n_drawn;
            cut = search(lane, is_open, key, columns, n_drawn);
            refine(lane, cut, is_open, columns);
            __syncwarp();
            restore(columns, n_drawn);
            if (cut.left) gain = gain_of(problem, node, cut.score, lane.total);
            if (gain < limits.min_impurity_decrease * tree_weight) cut.left = 0;
        }

        u32 place = lane_id() == 0 ? atomicAdd(n_nodes, (u32)__popc(firsts)) : 0;
        place = __shfl_sync(ALL_LANES, place, 0) + rank_among(firsts);
        if (lane_id() == first) {
            const bool missing_left = missing_goes_left(cut.missing_side, lane.weigh(cut.left), node.weight);
            const Outcome split = {cut.threshold, __popc(cut.left), missing_left * MISSING_LEFT};
            nodes.start[place] = start, nodes.n_rows[place] = node.n_rows;
            nodes.write(place, node, cut.left ? split : Outcome{}, cut.feature, cut.left ? gain : lane.variance,
                        problem.sort_key(tree, depth, start));
            if (IS_REGRESSION) nodes.mean[place] = mean_of(node, lane.total);
        }
        if (!IS_REGRESSION && !cut.left && is_among(lane.class_firsts))
            samples[start + __popc(lane.class_firsts & earlier_classes)] =
                (i64)memory.classes[lane_id()].y << 32 | (u32)target;

        const bool goes_right = !is_among(cut.left);
        key = draw(key, FOR_CHILD, goes_right), start += goes_right * __popc(cut.left);
        lane.rows = !cut.left ? 0 : goes_right ? lane.rows & ~cut.left : cut.left;
    }
}

// Appends the subtrees' nodes in no fixed order. `samples` holds both buffers. A warp's lists of
// columns are in `global_columns` if shared memory has no room for them.
KERNEL __launch_bounds__(WARPS * WARP, 4)
grow_subtrees(const Problem problem, const i64* roots, i32 n_roots, i64* samples, i64 buffer_size,
              const Nodes nodes, u32* n_nodes, u16* global_columns) {
    __shared__ WarpMemory memories[WARPS];
    __shared__ u16 shared_columns[WARPS][MOST_OPEN * SHARED_COLUMNS];
    const i64 warp = global_thread() / WARP;
    const int n_columns = problem.limits.in_column_order ? 0 : problem.n_columns;
    u16* columns = n_columns <= SHARED_COLUMNS ? shared_columns[warp_id()]
                                               : global_columns + warp * MOST_OPEN * n_columns;
    if (warp >= n_roots) return;
    for (int column = lane_id(); column < n_columns; column += WARP)
        for (int list = 0; list < MOST_OPEN; ++list) columns[list * n_columns + column] = column;
    for (i64 turn = warp; turn < n_roots; turn += grid_threads() / WARP)
        grow_subtree(problem, ((const SubtreeRoot*)roots)[turn], samples, buffer_size, nodes, n_nodes,
                     memories[warp_id()], columns);
}
