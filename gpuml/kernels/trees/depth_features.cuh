// Twin of depth_features.py.
#include "../_cuda/common.cuh"

constexpr int FAR = 65535;

struct Pixel {
    const u16* image;
    i32 width, height;
    f32 x, y, reach;

    Pixel() = default;
    DEVICE Pixel(const u16* image, i32 width, i32 height, i32 column, i32 row)
        : image(image), width(width), height(height), x(column + 0.5f), y(row + 0.5f),
          reach(1.0f / image[row * width + column]) {}

    DEVICE int probe(f32 across, f32 down) const {
        const f32 column = x + across * reach, row = y + down * reach;
        // As unsigned integers, negative coordinates are the largest of all.
        const bool is_inside =
            (__float_as_uint(column) < __float_as_uint(width)) & (__float_as_uint(row) < __float_as_uint(height));
        const u32 depth = is_inside ? __ldg(image + ((u32)row * width + (u32)column)) : 0;
        return min(depth - 1, (u32)FAR);
    }

    DEVICE int response(float4 offsets) const {
        return probe(offsets.x, offsets.y) - probe(offsets.z, offsets.w);
    }
};
