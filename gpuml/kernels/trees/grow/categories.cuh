// Twin of cpu_categories.py. One warp works on one slot, with the positions dealt to its lanes.
// Loops stay rolled, or the kernel runs out of registers.
#include "cuts.cuh"

constexpr int CLUSTER_ROUNDS = 8;

struct Categories {
    Cell* cells;
    u8 *order, *group_of;
    i32 count, plane, first_group, n_sums, n_channels;

    DEVICE Cell& cell(int channel, int bin) const { return cells[channel * plane + bin]; }

    DEVICE i64 weight_in(int bin) const {
        i64 weight = 0;
#pragma unroll 1
        for (int channel = 0; channel < n_sums; ++channel) weight += cell(channel, bin);
        return weight;
    }

    DEVICE f64 distance(int position, int group) const {
        const int bin = order[position], centre = first_group + group;
        const i64 weight = weight_in(bin), centre_weight = weight_in(centre);
        f64 squares = 0;
#pragma unroll 1
        for (int channel = 0; channel < n_sums; ++channel) {
            const f64 difference =
                (i64)cell(channel, bin) * centre_weight - (i64)cell(channel, centre) * weight;
            squares += difference * difference;
        }
        const f64 common = weight * centre_weight;
        return squares / (common * common);
    }
};

DEVICE int seed_groups(const Categories& all, int max_groups) {
    for (int n_groups = 0; n_groups < max_groups; ++n_groups) {
        Cut seed = {0, -1, 0};
        for (int position = lane_id(); position < all.count; position += WARP) {
            const f64 distance = n_groups ? all.distance(position, all.group_of[position]) : 1.0;
            const f64 claim = all.weight_in(all.order[position]) * distance;
            if (claim > seed.score) seed = {claim, position, 0};
        }
        seed = warp_best(seed);
        if (seed.score == 0) return n_groups;
        for (int channel = lane_id(); channel < all.n_sums; channel += WARP)
            all.cell(channel, all.first_group + n_groups) =
                all.cell(channel, all.order[seed.position]);
        __syncwarp();
        for (int position = lane_id(); position < all.count; position += WARP) {
            u8& group = all.group_of[position];
            if (!n_groups || all.distance(position, n_groups) < all.distance(position, group))
                group = n_groups;
        }
    }
    return max_groups;
}

DEVICE bool reassign(const Categories& all, int n_groups) {
    bool changed = false;
    for (int position = lane_id(); position < all.count; position += WARP) {
        int nearest = 0;
        f64 least = 1e308;
        for (int group = 0; group < n_groups; ++group) {
            const f64 distance = all.distance(position, group);
            if (distance < least) nearest = group, least = distance;
        }
        changed |= nearest != all.group_of[position];
        all.group_of[position] = nearest;
    }
    return __any_sync(ALL_LANES, changed);
}

DEVICE int group_categories(const Categories& all, int max_groups) {
    int n_groups = all.count, rounds_left = 0;
    if (all.count <= max_groups) {
        if (lane_id() < all.count) all.group_of[lane_id()] = lane_id();
    } else {
        n_groups = seed_groups(all, max_groups);
        rounds_left = CLUSTER_ROUNDS;
    }
    for (;; --rounds_left) {
        __syncwarp();
        for (int index = lane_id(); index < n_groups * all.n_channels; index += WARP) {
            const int group = index % n_groups, channel = index / n_groups;
            Cell sum = 0;
#pragma unroll 1
            for (int position = 0; position < all.count; ++position)
                if (all.group_of[position] == group) sum += all.cell(channel, all.order[position]);
            all.cell(channel, all.first_group + group) = sum;
        }
        __syncwarp();
        if (rounds_left == 0 || !reassign(all, n_groups)) return n_groups;
    }
}

DEVICE u32 best_subset(const Problem& problem, const Work& work, const Node& node,
                       const Categories& all, int n_groups) {
    Cut best = {NO_SCORE, 0, 0};
    for (int index = 1 + lane_id(); index < 1 << (n_groups - 1); index += WARP) {
        const Cut cut = score_cut(problem, work, node, index, [&](int channel) {
            Cell sum = 0;
            for (u32 subset = index ^ index >> 1; subset; subset &= subset - 1)
                sum += all.cell(channel, all.first_group + __ffs(subset) - 1);
            return sum;
        });
        if (cut.score > best.score) best = cut;
    }
    const int index = warp_best(best).position;
    return index ^ index >> 1;
}

DEVICE void order_categories(const Problem& problem, const Work& work, const Node& node, int slot,
                             Cell* cells, u8* order, int count) {
    __shared__ u8 groups[MAX_SLOTS][N_BINS];
    const Categories all = {cells,         order,              groups[slot], count,
                            problem.plane, problem.n_bins + 1, node.n_sums,  node.n_channels};
    const bool has_two_sums = IS_REGRESSION || node.n_sums == 2;
    const u32 subset =
        has_two_sums ? 0
                     : best_subset(problem, work, node, all,
                                   group_categories(all, problem.max_categories));
    const auto share_at = [&](int position) -> f64 {
        if (position >= count) return 0;
        if (!has_two_sums) return 1 - (subset >> all.group_of[position] & 1);
        const Cell first = all.cell(0, order[position]), second = all.cell(1, order[position]);
        return (f64)second / (f64)(IS_REGRESSION ? first : first + second);
    };
    // A stable sort by counting. A lane has at most eight positions, so it packs them in bytes.
    u64 places = 0, bins = 0;
    for (int position = lane_id(); position - lane_id() < count; position += WARP) {
        const f64 share = share_at(position);
        u64 place = 0;
        for (int first = 0; first < count; first += WARP) {
            const f64 offered = share_at(first + lane_id());
#pragma unroll 1
            for (int other = first; other < min(first + WARP, count); ++other) {
                const f64 other_share = __shfl_sync(ALL_LANES, offered, other - first);
                place += other_share < share || (other_share == share && other < position);
            }
        }
        if (position >= count) continue;
        places = places << 8 | place;
        bins = bins << 8 | order[position];
    }
    __syncwarp();
    for (int position = lane_id(); position < count; position += WARP, places >>= 8, bins >>= 8)
        order[places & 255] = (u8)bins;
    __syncwarp();
}
