// Finds each node's best pair of offsets, by which `split_nodes` then splits it. A lane has a pair of its
// own, so a warp finds a pixel once for 32 responses, and no two lanes meet in a bank.
//
// Entropy is a sum over the classes, so histograms are kept for only a few of them at a time.
#include "scoring.cuh"

constexpr int MOST_THREADS = 1024, MOST_CLASSES = 256, OWN_BINS = 8, IN_FLIGHT = 2;

// A warp's pixels. Between two passes over the rows, the same memory holds the sums of the warps' bins.
struct PixelList {
    struct alignas(16) {
        f32 x, y, reach;
        u32 first_cell;
    } places[WARP];
    const u16* images[WARP];
};

// The classes that a node has, numbered in order.
struct Classes {
    u32 totals[MOST_CLASSES];
    u8 ranks[MOST_CLASSES], labels[MOST_CLASSES];
    i32 count;

    DEVICE void find(const Problem& problem, const Node& node) {
        for (int label = threadIdx.x; label < MOST_CLASSES; label += blockDim.x) totals[label] = 0;
        __syncthreads();
        for (int i = threadIdx.x; i < node.n_rows; i += blockDim.x)
            atomicAdd(totals + problem.target_of(node.samples[i]), 1u);
        __syncthreads();
        int n_found = 0;
        for (int label = threadIdx.x; warp_id() == 0 && label - lane_id() < problem.n_classes; label += WARP) {
            const u32 present = __ballot_sync(ALL_LANES, totals[label]), rank = n_found + rank_among(present);
            if (totals[label]) ranks[label] = rank, labels[rank] = label;
            n_found += __popc(present);
        }
        if (threadIdx.x == 0) count = n_found;
        __syncthreads();
    }
};

// Adds the rows of `n_channels` classes from rank `first` on. `cells` are the lane's, by channel and bin.
DEVICE void add_pixels(const Problem& problem, const Node& node, const Classes& classes, int first, u32 n_channels,
                       float4 offsets, PixelList& list, u32* cells, int plane) {
    const Probes& probes = problem.probes;
    for (int start = warp_id(); start < node.n_rows; start += blockDim.x) {
        const int i = start + lane_id() * warp_count();
        const i64 sample = node.samples[min(i, node.n_rows - 1)];
        const u32 channel = classes.ranks[problem.target_of(sample)] - first;
        const bool counts = i < node.n_rows && channel < n_channels;
        const u32 votes = __ballot_sync(ALL_LANES, counts);
        if (counts) {
            const Pixel own = probes.pixel_at(problem.row_of(sample));
            list.places[rank_among(votes)] = {own.x, own.y, own.reach, channel * plane * WARP};
            list.images[rank_among(votes)] = own.image;
        }
        __syncwarp();
        const auto cell_of = [&](int at) {
            const auto place = list.places[at];
            Pixel pixel;
            pixel.image = list.images[at], pixel.width = probes.width, pixel.height = probes.height;
            pixel.x = place.x, pixel.y = place.y, pixel.reach = place.reach;
            return cells + (place.first_cell + probes.bin_of(pixel.response(offsets)) * WARP);
        };
        int rest = __popc(votes);
#pragma unroll 1
        for (; rest >= IN_FLIGHT; rest -= IN_FLIGHT) {
            u32* targets[IN_FLIGHT];
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) targets[j] = cell_of(rest - 1 - j);
#pragma unroll
            for (int j = 0; j < IN_FLIGHT; ++j) atomicAdd(targets[j], 1u);
        }
#pragma unroll 1
        while (rest) atomicAdd(cell_of(--rest), 1u);
        __syncwarp();
    }
}

// The cuts after each of a warp's bins.
struct OwnCuts {
    u32 left[OWN_BINS] = {};
    i64 terms[OWN_BINS] = {};

    // Takes one class's cells, and leaves them zero. `parts` are the sums of each warp's cells.
    DEVICE void add_class(const i64* __restrict__ table, u32* cells, const u32* parts, u32 total) {
        u32 own = 0;
#pragma unroll 1
        for (int part = 0; part < warp_id(); ++part) own += parts[part * WARP];
#pragma unroll
        for (int bin = 0; bin < OWN_BINS; ++bin) {
            own += cells[bin * WARP];
            left[bin] += own, terms[bin] += __ldg(table + own) + __ldg(table + (total - own));
            cells[bin * WARP] = 0;
        }
    }

    // Rounding keeps the order, so only the best is made a float64.
    DEVICE f64 best_score(const i64* __restrict__ table, u32 n_rows) const {
        i64 best = -LARGEST_RANK;
#pragma unroll
        for (int bin = 0; bin < OWN_BINS; ++bin) {
            const i64 score = terms[bin] - __ldg(table + left[bin]) - __ldg(table + (n_rows - left[bin]));
            if (left[bin] - 1 < n_rows - 1) best = max(best, score);
        }
        return best == -LARGEST_RANK ? NO_SCORE : (f64)best;
    }
};

// A block takes a share of one node's offsets. Neighbouring blocks take the same node, whose part of the
// images the caches then hold. The table of terms must reach the number of rows.
KERNEL __launch_bounds__(MOST_THREADS, 1)
search_probes(const Problem problem, const Frontier frontier, const Nodes nodes, const Shares shares,
              i32 n_channels) {
    extern __shared__ __align__(16) PixelList lists[];
    __shared__ Classes classes;
    const int n_parts = count_of_parts(problem.n_bins, OWN_BINS), plane = n_parts * OWN_BINS;
    u32 *parts = (u32*)lists + lane_id(), *cells = (u32*)(lists + warp_count()) + lane_id();
    for (int cell = warp_id(); cell < n_channels * plane; cell += warp_count()) cells[cell * WARP] = 0;

    const int turn = blockIdx.x / shares.count, share = blockIdx.x % shares.count, index = frontier.listed[turn];
    const Node node = {frontier.own_samples + nodes.start[index], nodes.n_rows[index]};
    classes.find(problem, node);
    const bool is_open = classes.count > 1 && node.n_rows >= problem.limits.min_samples_split;
    const i64 n_groups = is_open ? count_of_parts(problem.n_columns, WARP) : 0;
    const int stop = n_groups * (share + 1) / shares.count;
    f64 merit = NO_SCORE;
    int best_feature = 0;
    for (int group = n_groups * share / shares.count; group < stop; ++group) {
        const int feature = min(group * WARP + lane_id(), problem.n_columns - 1);
        OwnCuts cuts;
        for (int first = 0; first < classes.count; first += n_channels) {
            add_pixels(problem, node, classes, first, n_channels, ((const float4*)problem.probes.offsets)[feature],
                       lists[warp_id()], cells, plane);
            const auto for_own_cells = [&](auto visit) {
                const int count = warp_id() < n_parts ? min(n_channels, classes.count - first) : 0;
                __syncthreads();
#pragma unroll 1
                for (int channel = 0; channel < count; ++channel)
                    visit(channel, cells + (channel * plane + warp_id() * OWN_BINS) * WARP, parts + channel * n_parts * WARP);
            };
            for_own_cells([&](int, const u32* own, u32* sums) {
                u32 sum = 0;
#pragma unroll
                for (int bin = 0; bin < OWN_BINS; ++bin) sum += own[bin * WARP];
                sums[warp_id() * WARP] = sum;
            });
            for_own_cells([&](int channel, u32* own, const u32* sums) {
                cuts.add_class(problem.entropy_terms, own, sums, classes.totals[classes.labels[first + channel]]);
            });
            __syncthreads();
        }
        const f64 score = warp_id() < n_parts ? cuts.best_score(problem.entropy_terms, node.n_rows) : NO_SCORE;
        if (score > merit) merit = score, best_feature = feature;
    }
    const f64 highest = block_reduce(merit, Greatest());
    best_feature = block_reduce(merit == highest ? best_feature : problem.n_columns, Least());
    if (threadIdx.x == 0) shares.of(turn)[share].merit = highest, shares.of(turn)[share].feature = best_feature;
}
