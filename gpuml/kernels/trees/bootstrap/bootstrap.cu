#include "../hashing.cuh"

// Blocks of one tree are neighbours in the grid, so its counts stay in the L2 cache.
KERNEL count_draws(const u64* tree_keys, i64 n_rows, i64 n_draws, i32 blocks_per_tree,
                   const i64* __restrict__ cumulative, i32 is_weighted, u32* counts) {
    const i64 tree = blockIdx.x / blocks_per_tree, stride = (i64)blocks_per_tree * blockDim.x;
    const u64 key = tree_keys[tree];
    for (i64 i = global_thread() % stride; i < n_draws; i += stride) {
        const u64 bits = draw(key, FOR_BOOTSTRAP, i);
        i64 row = 0;
        if (is_weighted) {
            const i64 point = scale_down(bits, cumulative[n_rows - 1]);
            for (i64 width = n_rows; width > 1; width -= width / 2)
                if (cumulative[row + width / 2 - 1] <= point) row += width / 2;
        } else {
            row = scale_down(bits, n_rows);
        }
        atomicAdd(counts + tree * n_rows + row, 1u);
    }
}
