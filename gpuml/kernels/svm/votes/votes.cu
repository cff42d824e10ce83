#include "../../_cuda/common.cuh"

// A thread goes through one class's pairs for one query, so a warp reads consecutive cells.
KERNEL count_votes(const f64* __restrict__ decisions, i64 n_classes, i64 n_queries, i32* wins,
             f64* margins) {
    const i64 owner = global_thread() / n_queries, query = global_thread() % n_queries;
    if (owner >= n_classes) return;
    i32 won = 0;
    f64 margin = 0;
    for (i64 rival = 0; rival < n_classes; ++rival) {
        if (rival == owner) continue;
        const i64 one = min(owner, rival), other = max(owner, rival);
        const i64 pair = one * (2 * n_classes - one - 1) / 2 + other - one - 1;
        const f64 value = decisions[pair * n_queries + query];
        won += (value > 0) == (owner == one);
        margin += owner == one ? value : -value;
    }
    wins[global_thread()] = won;
    margins[global_thread()] = margin;
}
