// The steps of one warp's search of a histogram that do not depend on the criterion.
#include "../../_cuda/common.cuh"

constexpr f64 NO_SCORE = -1e308, FOUR_OVER_PI = 1.2732395447351628;

// The lane with the highest score, and then the lowest position.
DEVICE int best_lane(f64 score, i32 position) {
    const bool is_highest = score == warp_reduce(score, Greatest());
    const i32 lowest = warp_reduce(is_highest ? position : 0x7fffffff, Least());
    return __ffs(__ballot_sync(ALL_LANES, is_highest && position == lowest)) - 1;
}

// A subset's score, less its charge for the cut after `position` in an order of `count` categories.
DEVICE f64 penalised(f64 score, f64 penalty, int position, int count) {
    return score - penalty * (sqrt((f64)((position + 1) * (count - position - 1))) - 1);
}

// A stable sort of bins by counting. A lane has at most eight positions, so it packs them in bytes.
template <typename KeyAt> DEVICE void sort_bins(u8* order, int count, KeyAt key_at) {
    u64 places = 0, bins = 0;
    for (int position = lane_id(); position - lane_id() < count; position += WARP) {
        const f64 key = position < count ? key_at(position) : 0;
        u64 place = 0;
        for (int first = 0; first < count; first += WARP) {
            const f64 offered = first + lane_id() < count ? key_at(first + lane_id()) : 0;
#pragma unroll 1
            for (int other = first; other < min(first + WARP, count); ++other) {
                const f64 other_key = __shfl_sync(ALL_LANES, offered, other - first);
                place += other_key < key || (other_key == key && other < position);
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
