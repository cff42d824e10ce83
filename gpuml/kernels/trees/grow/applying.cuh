// From the winner of a search to a threshold and two children. Every thread of the block calls these.
#include "surrogates.cuh"

struct Outcome {
    i64 threshold;
    i32 n_left, flags;
};

DEVICE Outcome apply_split(const Problem& problem, const Work& work, Node node, const Node& scored,
                           i64* destination, Split& split, u8* zoom_codes, const Relay& relay) {
    const Column column = HAS_PROBES ? Column{zoom_codes, 1} : column_of(problem, node, split.feature);
    for (int i = threadIdx.x; HAS_PROBES && i < node.n_rows; i += blockDim.x)
        zoom_codes[row_of(node.items[i])] =
            problem.probes.code(problem.probes.pixel_of(node.items[i]), split.feature);
    if (HAS_PROBES) __syncthreads();
    const i64 bins = (i64)split.feature * N_BINS;
    Progress done = {0, 0, node.n_rows};
    i64 threshold = 0;
    bool is_subset = false, needs_values = true;
    if (split.high_bin != NO_BIN) {
        is_subset = HAS_CATEGORIES && problem.traits[split.feature] & CATEGORICAL;
        needs_values = false;
        if (!is_subset) {
            const i64 low = bins + split.low_bin, high = bins + split.high_bin;
            set_ordered_sides(work, split.low_bin, split.missing_side == MISSING_GOES_LEFT);
            if (split.missing_side == MISSING_GOES_RIGHT && split.high_bin == MISSING_BIN)
                threshold = infinite_rank(problem.is_double);
            else if (problem.mixed[low] | problem.mixed[high])
                needs_values = true;
            else
                threshold = rank_between(problem.edges[low], problem.edges[high], problem.is_double);
        }
        if (relay.action == SPLIT_ROUTED) {
            done = {relay.routed[0], relay.routed[1], relay.routed[2]};
            node.items = relay.held;
        } else {
            done = partition(work, node, destination, done, column,
                             needs_values ? split.low_bin : NO_BIN,
                             needs_values ? split.high_bin : NO_BIN,
                             relay.action == ROUTE ? &relay : nullptr);
        }
        if (relay.action == ROUTE) return {0, 0, 0};
    }
    if (needs_values && !HAS_PROBES)
        threshold = refine(problem, work, node, scored, destination, done, column, split, zoom_codes);
    const bool missing_left = is_subset ? work.sides[MISSING_BIN / 32] >> MISSING_BIN % 32
                              : split.missing_side == MISSING_UNSEEN
                                  ? 2 * split.left_weight > scored.weight
                                  : split.missing_side == MISSING_GOES_LEFT;
    return {threshold, done.n_left, is_subset * IS_SUBSET | missing_left * MISSING_LEFT};
}

DEVICE Outcome split_node(const Problem& problem, const Work& work, const Node& node,
                          Node& scored, i64* destination, u64 key, int n_drawn, Split& split,
                          u8* zoom_codes, const Relay& relay) {
    const bool between_bins = split.feature >= 0;
    if (HAS_SURROGATES && between_bins) scored = without(node, work.skipped, 1);
    Outcome outcome = {0, 0, 0};
    for (int drawn = 0; drawn < (between_bins ? 1 : n_drawn) && !outcome.n_left; ++drawn) {
        if (!between_bins) {
            const int feature = work.features[drawn];
            if (!(problem.traits[feature] & HAS_MIXED)) continue;
            split = {NO_SCORE, feature, NO_BIN, NO_BIN, 0, MISSING_UNSEEN};
            add_to_base(problem, work, node, work.cells, nullptr, 0, false);
        }
        outcome = apply_split(problem, work, node, HAS_SURROGATES ? scored : node, destination,
                              split, zoom_codes, relay);
    }
    restore_features(problem, work, key, n_drawn);
    return outcome;
}
