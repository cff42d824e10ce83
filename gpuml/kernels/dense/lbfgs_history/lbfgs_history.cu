// The two loops of L-BFGS's recursion, each in one block. A thread keeps to its own coordinates.
// Twin: cpu.py.
#include "../../_cuda/common.cuh"

// Pairs lie in a ring of slots from 1 on. `factors` has each one's curvature and first factor.
struct History {
    const f64 *steps, *changes;
    i32 size, capacity, oldest, count;
    const bool* free;
    bool is_masked;
    f64* factors;

    DEVICE f64 masked(const f64* vector, int at) const { return !is_masked || free[at] ? vector[at] : 0; }
    DEVICE int start(int age) const { return (1 + (oldest - 1 + age) % capacity) * size; }
    DEVICE f64 dot(const f64* left, const f64* right) const {
        f64 sum = 0;
        for (int at = threadIdx.x; at < size; at += blockDim.x) sum = fma(masked(left, at), right[at], sum);
        return block_reduce(sum, Sum());
    }
    DEVICE void add(f64 factor, const f64* vector, f64* target) const {
        for (int at = threadIdx.x; at < size; at += blockDim.x)
            target[at] = fma(factor, masked(vector, at), target[at]);
    }
};

// `vectors` gets what is left of the subgradient, and the newest change that counts, or zeros.
KERNEL first_loop(const History history, const f64* subgradient, f64* vectors) {
    f64 *rest = vectors, *newest = vectors + history.size;
    for (int at = threadIdx.x; at < history.size; at += blockDim.x)
        rest[at] = history.masked(subgradient, at), newest[at] = 0;
    bool has_newest = false;
    for (int age = history.count - 1; age >= 0; --age) {
        const f64 *step = history.steps + history.start(age), *change = history.changes + history.start(age);
        const f64 curvature = history.dot(step, change);
        const f64 factor = curvature > 0 ? history.dot(step, rest) / curvature : 0;
        if (threadIdx.x == 0) history.factors[2 * age] = curvature, history.factors[2 * age + 1] = factor;
        if (!(curvature > 0)) continue;
        history.add(-factor, change, rest);
        if (!has_newest) history.add(1, change, newest);
        has_newest = true;
    }
}

// `vectors` have been preconditioned. `results` gets the direction, and then the decrement.
KERNEL second_loop(const History history, const f64* subgradient, const f64* vectors, f64* results) {
    int newest = history.count - 1;
    while (newest >= 0 && !(history.factors[2 * newest] > 0)) --newest;
    f64 scale = 1;
    if (newest >= 0)
        scale = history.factors[2 * newest] /
                history.dot(history.changes + history.start(newest), vectors + history.size);
    for (int at = threadIdx.x; at < history.size; at += blockDim.x) results[at] = -scale * vectors[at];
    for (int age = 0; age <= newest; ++age) {
        const f64 curvature = history.factors[2 * age], factor = history.factors[2 * age + 1];
        if (!(curvature > 0)) continue;
        const f64 along = history.dot(history.changes + history.start(age), results) / curvature;
        history.add(-factor - along, history.steps + history.start(age), results);
    }
    const f64 slope = history.dot(subgradient, results);
    if (threadIdx.x == 0) results[history.size] = -slope;
}
