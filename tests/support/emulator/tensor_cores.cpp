// mma.sync on float16 with float32 sums, in the fragment layouts of NVIDIA's "PTX ISA".
//
// That leaves the rounding open. This takes the coarsest that is reported for any card: exact
// products, cut to the 24 bits of the largest addend, and a sum that is rounded towards zero.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime.h"

namespace {

constexpr int WARP = 32, MOST_WARPS = 32, MOST_DEPTH = 16;

struct Operands {
    float rows[16][MOST_DEPTH], columns[8][MOST_DEPTH];
} operands[MOST_WARPS];

float from_half(uint16_t half) {
    uint32_t bits = (half & 0x8000u) << 16 | (half & 0x7fffu) << 13;
    if ((half & 0x7c00) == 0x7c00) bits |= 0x7f800000;
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value * 0x1p112f;
}

void unpack(unsigned pair, float* to) { to[0] = from_half(pair), to[1] = from_half(pair >> 16); }

double keep_bits(double value, uint64_t mask) {
    uint64_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    bits &= mask;
    std::memcpy(&value, &bits, sizeof bits);
    return value;
}

float truncated_sum(float start, const float* row, const float* column, int depth) {
    float terms[MOST_DEPTH + 1] = {start}, largest = std::fabs(start), plain = start;
    for (int i = 1; i <= depth; ++i) {
        plain += terms[i] = row[i - 1] * column[i - 1];
        largest = std::max(largest, std::fabs(terms[i]));
    }
    if (largest == 0 || !std::isfinite(plain)) return plain;
    const double unit = keep_bits(largest, ~0ull << 52) * 0x1p-23, per_unit = 1 / unit;
    int total = 0;
    for (int i = 0; i <= depth; ++i) total += int(terms[i] * per_unit);
    return keep_bits(total * unit, ~0ull << 29);
}

}  // namespace

void emu::multiply_fragments(float* sums, const unsigned* a, const unsigned* b, int depth) {
    Operands& shared = operands[position().thread / WARP];
    const int group = lane() / 4, pair = lane() % 4 * 2;
    for (int i = 0; i < depth / 4; ++i) unpack(a[i], shared.rows[group + i % 2 * 8] + pair + i / 2 * 8);
    for (int i = 0; i < depth / 8; ++i) unpack(b[i], shared.columns[group] + pair + i * 8);
    if (warp_collective(WarpOp::ballot, ~0u, 1, 0) != ~0u) fail(nullptr, "mma.sync lacks some lanes");
    for (int i = 0; i < 4; ++i)
        sums[i] = truncated_sum(sums[i], shared.rows[group + i / 2 * 8], shared.columns[pair + i % 2], depth);
    warp_collective(WarpOp::ballot, ~0u, 1, 0);
}
