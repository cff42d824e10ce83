// Products of 4 x 4 blocks in registers, which vector loads fill.
#include "../../_cuda/common.cuh"

struct __align__(16) Four { REAL at[4]; };
struct Block { Four lines[4]; };

DEVICE constexpr int fours(int count) { return (count + 3) / 4; }
DEVICE Four& four(REAL* address) { return *(Four*)address; }
DEVICE Four four(const REAL* address) { return *(const Four*)address; }

// `line(i)` is where line i of the block begins.
template <typename Line> DEVICE Block block_of(Line line) {
    return {{four(line(0)), four(line(1)), four(line(2)), four(line(3))}};
}

// sums[i][j] += left(i, k) right(j, k). An operand's lines run either along k or across it.
template <bool LEFT_ALONG, bool RIGHT_ALONG>
DEVICE void add_product(Block& sums, const Block& left, const Block& right) {
#pragma unroll
    for (int term = 0; term < 64; ++term) {
        const int k = term / 16, i = term / 4 % 4, j = term % 4;
        sums.lines[i].at[j] =
            fma(LEFT_ALONG ? left.lines[i].at[k] : left.lines[k].at[i],
                RIGHT_ALONG ? right.lines[j].at[k] : right.lines[k].at[j], sums.lines[i].at[j]);
    }
}

// Every lane gets the sum over the lanes that are a multiple of `distance` away.
DEVICE void sum_over_lanes(Four& sums, int distance) {
    for (int step = distance; step < WARP; step *= 2)
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.at[j] += __shfl_xor_sync(ALL_LANES, sums.at[j], step);
}
