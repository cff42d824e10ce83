// Defines: INPUT, the type of the rows. cuda_halves.py gives the layout and the error bound.
#include "candidates.cuh"

constexpr int TILE = 16, TILE_WORDS = TILE * TILE / 2;

struct Scaling {
    const f64 *centre, *scale;
    f64 largest, zero_length_squared;
    bool normalises, is_inner_product;
};

struct Errors {
    f32 relative, absolute, per_residual;
};

// To 11 bits. What would be subnormal in float16 becomes zero, so no card has to handle it.
DEVICE f32 rounded_to_half(f32 value) {
    const f32 rounded = __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fff);
    return fabs(rounded) < 0x1p-14f ? 0 : rounded;
}

DEVICE u32 half_bits(f32 exact) {
    const u32 bits = __float_as_uint(exact);
    return exact == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
}

// A warp takes a row, and a lane two neighbouring columns at a time.
KERNEL pack_halves(const INPUT* __restrict__ rows, i64 n_rows, i32 n_columns,
                   const i32* __restrict__ order, bool has_order, const Scaling scaling,
                   const Errors errors, bool are_queries, i32 n_steps, u32* words, f32* offsets) {
    const i64 place = global_thread() / WARP, source = min(place, n_rows - 1);
    const INPUT* row = rows + (has_order ? order[source] : source) * n_columns;
    f64 factor = 1;
    if (scaling.normalises) {
        f64 squares = 0;
        for (int column = lane_id(); column < n_columns; column += WARP)
            squares += widen(row[column]) * widen(row[column]);
        squares = warp_reduce(squares, Sum());
        factor = squares < scaling.zero_length_squared ? 0 : 1 / sqrt(squares);
    }
    f32 norm = 0, residuals = 0;
    for (int pair = lane_id(); pair < n_steps * TILE / 2; pair += WARP) {
        u32 word = 0;
        for (int column = 2 * pair; column < min(2 * pair + 2, n_columns); ++column) {
            const f64 centred = factor * widen(row[column]) - scaling.centre[column];
            const f32 value =
                fmin(fmax(centred * scaling.scale[column], -scaling.largest), scaling.largest);
            const f32 half = rounded_to_half(value);
            norm = fma(half, half, norm), residuals = fma(value - half, value - half, residuals);
            word |= half_bits(are_queries ? -2 * half : half) << column % 2 * 16;
        }
        const int lane = place % 8 * 4 + pair % 4;
        const int row_half = place / 8 % 2, depth_half = pair / 4 % 2;
        const int part = are_queries ? 2 * depth_half + row_half : 2 * row_half + depth_half;
        words[(place / TILE * n_steps + pair / 8) * TILE_WORDS + 4 * lane + part] = word;
    }
    norm = warp_reduce(norm, Sum()), residuals = warp_reduce(residuals, Sum());
    if (factor == 0) norm += scaling.scale[0] * scaling.scale[0];
    f32 offset = -(norm * errors.relative + residuals * errors.per_residual + errors.absolute);
    if (!scaling.is_inner_product) offset += norm;
    else if (norm >= scaling.largest * scaling.largest) offset = UNBOUNDED;
    if (lane_id() == 0) offsets[place] = offset;
}
