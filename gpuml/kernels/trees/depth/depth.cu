// Twin of cpu.py. A thread per pixel sums its votes in its own column of shared memory.
#include "../depth_features.cuh"

struct alignas(16) PixelNode {
    float4 offsets;
    i32 threshold, distance;
};

KERNEL label_pixels(const i32* __restrict__ nodes, const i32* roots, i32 n_trees,
                    const f64* __restrict__ vote_values, const i64* __restrict__ starts,
                    const u16* __restrict__ columns, i32 n_parts, const u16* __restrict__ images,
                    i64 n_pixels, i32 height, i32 width, i32 wants_shares, u8* labels, f32* shares) {
    extern __shared__ f32 all_sums[];
    const i64 place = global_thread();
    if (place >= n_pixels) return;
    if (images[place] == 0) {
        if (wants_shares) shares[place * (n_parts + 1)] = 1;
        return;
    }
    const i32 within = place % (height * width);
    const Pixel pixel(images + (place - within), width, height, within % width, within / width);
    f32* sums = all_sums + threadIdx.x;
    for (int part = 0; part < n_parts; ++part) sums[part * blockDim.x] = 0;
    for (int tree = 0; tree < n_trees; ++tree) {
        i64 at = roots[tree];
        for (PixelNode node; (node = ((const PixelNode*)nodes)[at]).distance;)
            at += node.distance + (pixel.response(node.offsets) > node.threshold);
        for (i64 entry = starts[at]; entry < starts[at + 1]; ++entry)
            sums[columns[entry] * blockDim.x] += (f32)vote_values[entry];
    }
    int best = 0;
    for (int part = 0; part < n_parts; ++part) {
        const f32 sum = sums[part * blockDim.x];
        if (wants_shares) shares[place * (n_parts + 1) + 1 + part] = sum / n_trees;
        if (sum > sums[best * blockDim.x]) best = part;
    }
    if (!wants_shares) labels[place] = 1 + best;
}
