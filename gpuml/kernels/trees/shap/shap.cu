// Twin of cpu.py. cuda.py defines REAL for the rows, and POINTS.
//
// A thread takes one row along one tour, for POINTS of the quadrature's points, so a warp never
// diverges. Credits are added in fixed point, which makes their order irrelevant.
#include "../../_cuda/common.cuh"
#include "../forest.cuh"

constexpr int IS_LEAF = 4, IS_RIGHT = 8;
constexpr int THREADS = 128, STAGED = THREADS / POINTS, LEVEL = 2 * POINTS * THREADS;
constexpr u8 GOES_LEFT = 1, PASSES = 2;

struct Edges {
    const i32 *feature, *level, *earlier_level, *tested;
    const u8* flags;
    const f64 *share, *earlier_share, *threshold;
};

struct Tours {
    const u32* subsets;
    const i32 *steps, *outputs, *n_points, *first_point;
    const i64* starts;
    const f64 *step_values, *points, *weights;
};

// Each block's state of the nodes above its current one.
struct Stacks {
    f64* numbers;  // (blocks, levels, 2, POINTS, THREADS): products and sums
    u8* sides;     // (blocks, levels, THREADS): GOES_LEFT and PASSES
    i32 n_levels;
};

// Of an edge at one point, as in `_edge_factors`: the factor on the product, and the change in g.
struct alignas(16) Effect {
    f64 factor, change;
};

// For rows that failed earlier, that fail here, and that pass. The gap puts them in different banks.
typedef Effect Effects[3][THREADS + 1];

struct alignas(16) Step {
    f64 threshold;
    i32 feature, tested, level, earlier_level, flags, is_down;
};

DEVICE bool goes_left(const Tours& tours, const Step& step, f64 value) {
    if (value != value) return step.flags & MISSING_LEFT;
    if (!(step.flags & IS_SUBSET)) return value <= step.threshold;
    const int category = value >= 0 && value <= 255 ? (int)ceil(value) : 0;
    return tours.subsets[(i64)step.threshold * SUBSET_WORDS + category / 32] >> category % 32 & 1;
}

// What all rows share of one step, for the calling thread's point.
DEVICE void stage(const Tours& tours, const Edges& edges, i64 at, f64 t, f64 scale, Step& step,
                  Effects& effects) {
    const i32 code = tours.steps[at], node = code >= 0 ? code : ~code, flags = edges.flags[node];
    const f64 value = flags & IS_LEAF ? tours.step_values[at] : 1;
    const f64 share = edges.share[node], earlier = edges.earlier_share[node], z = earlier * share;
    const f64 rest = 1 - t, f = fma(rest, z, t);
    const f64 inverse = 1 / (fma(rest, earlier, t) * f * rest);
    const f64 over_earlier = inverse * f * rest * value;
    effects[0][threadIdx.x] = {share * value, 0};
    effects[1][threadIdx.x] = {rest * z * over_earlier, -inverse * f * scale};
    effects[2][threadIdx.x] = {f * over_earlier, inverse * rest * (earlier - z) * scale};
    if (threadIdx.x % POINTS) return;
    step = {edges.threshold[node], edges.feature[node], edges.tested[node], edges.level[node],
            edges.earlier_level[node], flags, code >= 0};
}

// A job is a tour, a group of its points and THREADS rows. `columns` is (features, rows), and
// `credits` is (outputs, features, rows), in which an output's 1 counts as its `scales`.
KERNEL __launch_bounds__(THREADS, 5)
add_credits(const Tours tours, const Edges edges, const Stacks stacks, const REAL* columns,
            i64 n_rows, i32 n_features, i32 n_groups, i64 first_job, i64 stop_job,
            const f64* scales, u64* credits) {
    __shared__ Step steps[STAGED];
    __shared__ Effects effects;
    const i64 n_tiles = (n_rows + THREADS - 1) / THREADS, stack = (i64)blockIdx.x * stacks.n_levels;
    f64* numbers = stacks.numbers + stack * LEVEL + threadIdx.x;
    u8* sides = stacks.sides + stack * THREADS + threadIdx.x;
    for (i64 job = first_job + blockIdx.x; job < stop_job; job += gridDim.x) {
        const i64 tour = job / n_tiles / n_groups, row = job % n_tiles * THREADS + threadIdx.x;
        const int group = job / n_tiles % n_groups, output = tours.outputs[tour];
        if (group * POINTS >= tours.n_points[tour]) continue;
        const int first_point = tours.first_point[tour] + group * POINTS;
        const f64 t = tours.points[first_point + threadIdx.x % POINTS], scale = scales[output];
        u64* own_credits = credits + (i64)output * n_features * n_rows + row;
        f64 product[POINTS], sum[POINTS];
#pragma unroll
        for (int p = 0; p < POINTS; ++p) product[p] = tours.weights[first_point + p], sum[p] = 0;

        const i64 stop = tours.starts[tour + 1];
        for (i64 first = tours.starts[tour]; first < stop; first += STAGED) {
            const int n_staged = min(stop - first, (i64)STAGED), slot = threadIdx.x / POINTS;
            __syncthreads();
            if (slot < n_staged)
                stage(tours, edges, first + slot, t, scale, steps[slot], effects);
            __syncthreads();
            for (int at = 0; at < n_staged && row < n_rows; ++at) {
                const Step step = steps[at];
                const int level = step.level;
                const bool descends = step.is_down && !(step.flags & IS_LEAF);
                bool passed = true, passes = true;
                if (level) {
                    const bool is_left = sides[(level - 1) * THREADS] & GOES_LEFT;
                    passed = sides[step.earlier_level * THREADS] & PASSES;
                    passes = passed && is_left == !(step.flags & IS_RIGHT);
                }
                if (descends) {
                    const f64 value = widen(columns[step.tested * n_rows + row]);
                    sides[level * THREADS] = goes_left(tours, step, value) | passes * PASSES;
                    if (!level) continue;
                }
                const Effect* own = effects[passed + passes] + at * POINTS;
                f64* saved = numbers + (i64)(level - 1) * LEVEL;
                if (descends) {
#pragma unroll
                    for (int p = 0; p < POINTS; ++p) {
                        saved[p * THREADS] = product[p], saved[(POINTS + p) * THREADS] = sum[p];
                        product[p] *= own[p].factor, sum[p] = 0;
                    }
                    continue;
                }
                f64 credit = 0;
                if (step.is_down) {
#pragma unroll
                    for (int p = 0; p < POINTS; ++p) {
                        const f64 term = product[p] * own[p].factor;
                        credit = fma(term, own[p].change, credit), sum[p] += term;
                    }
                } else {
#pragma unroll
                    for (int p = 0; p < POINTS; ++p) {
                        credit = fma(sum[p], own[p].change, credit);
                        product[p] = saved[p * THREADS], sum[p] += saved[(POINTS + p) * THREADS];
                    }
                }
                if (passed) atomicAdd(own_credits + step.feature * n_rows, (u64)(i64)rint(credit));
            }
        }
    }
}
