#include "../../_cuda/common.cuh"

struct StepRule { REAL growth, shrinkage, least, most, penalty; };

// Each block writes its part of the penalised loss. Twin: cpu.py.
KERNEL rprop_step(const StepRule rule, i64 n_weights, const REAL* penalised, const f64* loss,
                  const f64* gradient, REAL* weights, REAL* steps, REAL* signs, f64* losses) {
    REAL penalty = 0;
    for (i64 at = global_thread(); at < n_weights; at += grid_threads()) {
        const REAL pull = rule.penalty * penalised[at] * weights[at];
        const f64 slope = gradient[at] + pull;
        const REAL sign = isnan(slope) ? slope : (slope > 0) - (slope < 0);
        const REAL agreement = sign * signs[at];
        REAL step = steps[at];
        if (agreement > 0) step = fmin(step * rule.growth, rule.most);
        if (agreement < 0) step = fmax(step * rule.shrinkage, rule.least);
        penalty += pull * weights[at];
        steps[at] = step;
        signs[at] = agreement < 0 ? 0 : sign;
        weights[at] -= sign * step;
    }
    const f64 total = block_reduce((f64)penalty / 2, Sum());
    if (threadIdx.x == 0) losses[blockIdx.x] = blockIdx.x ? total : total + *loss;
}
