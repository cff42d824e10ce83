#include "../../_cuda/common.cuh"

constexpr int TRIANGLE = SIZE * (SIZE - 1) / 2;  // At least one pixel is known.
constexpr int FACTOR_SIZE = TRIANGLE + MOST_PLANES * SIZE;
constexpr f32 LEAST_PIVOT = 1e-6f;

// A factor is a packed lower triangle of `m` rows, and under it a whole row for each plane.
DEVICE f32* row_of(f32* factor, int i, int m) {
    return factor + (i < m ? i * (i + 1) / 2 : TRIANGLE + (i - m) * SIZE);
}

// P[M, M] and P[M, K] x, with a lane for each row. Returns x P[K, K] x for the first plane.
DEVICE f32 gather(const f32* precision, const int* order, const f32* centred, int m, int n_planes,
                  f32* factor) {
    f32 distance = 0;
    for (int i = lane_id(); i < SIZE; i += WARP) {
        const f32* column = precision + order[i];
        if (i < m)
            for (int j = 0; j <= i; ++j) row_of(factor, i, m)[j] = column[order[j] * SIZE];
        for (int plane = 0; plane < (i < m ? n_planes : 1); ++plane) {
            f32 product = 0;
            for (int j = m; j < SIZE; ++j)
                product = fmaf(column[order[j] * SIZE], centred[plane * SIZE + j], product);
            if (i < m) row_of(factor, m + plane, m)[i] = product;
            else distance = fmaf(product, centred[i], distance);
        }
    }
    return warp_reduce(distance, Sum());
}

// Cholesky in place, which also solves the planes' rows forwards. The diagonal keeps its
// reciprocals. Returns the logarithm of the determinant.
DEVICE f32 factorise(f32* factor, int m, int n_planes) {
    f32 log_det = 0;
    for (int j = 0; j < m; ++j) {
        const f32* own = row_of(factor, j, m);
        f32 pivot = 0;
        for (int first = j; first < m + n_planes; first += WARP) {
            const int i = first + lane_id();
            f32 *row = row_of(factor, min(i, m + n_planes - 1), m), rest = 0;
            if (i < m + n_planes) {
                rest = row[j];
                for (int k = 0; k < j; ++k) rest = fmaf(-row[k], own[k], rest);
            }
            if (first == j) pivot = fmaxf(__shfl_sync(ALL_LANES, rest, 0), LEAST_PIVOT);
            if (i < m + n_planes) row[j] = (i == j ? 1 : rest) / sqrtf(pivot);
        }
        log_det += logf(pivot);
        __syncwarp();
    }
    return log_det;
}

// A block takes a patch, and each warp some components in turn. A warp keeps a running weighted sum
// of their means, rescaled whenever it finds a likelier one, as in an online softmax.
KERNEL __launch_bounds__(WARP* N_WARPS)
    expectations(const u8* __restrict__ known, const f32* __restrict__ precisions,
                 const f32* __restrict__ offsets, f32 least_spread, i32 n_planes,
                 f32* patches, f32* responsibilities, f32* spreads) {
    __shared__ f32 factors[N_WARPS * FACTOR_SIZE];
    __shared__ f32 sums[N_WARPS * MOST_PLANES * SIZE];
    __shared__ f32 centred[MOST_PLANES * SIZE];
    __shared__ f32 log_joints[N_COMPONENTS];
    __shared__ f32 own_spreads[N_COMPONENTS];
    __shared__ f32 peaks[N_WARPS];
    __shared__ int order[SIZE];
    __shared__ int n_missing;
    const i64 patch = blockIdx.x;
    f32* pixels = patches + patch * n_planes * SIZE;
    if (threadIdx.x == 0) {
        int front = 0, back = SIZE;
        for (int pixel = 0; pixel < SIZE; ++pixel)
            order[known[patch * SIZE + pixel] ? --back : front++] = pixel;
        n_missing = front;
    }
    __syncthreads();
    const int m = n_missing, origin = order[SIZE - 1];
    for (int at = threadIdx.x; at < n_planes * SIZE; at += blockDim.x) {
        const f32* plane = pixels + at / SIZE * SIZE;
        centred[at] = plane[order[at % SIZE]] - plane[origin];
    }
    __syncthreads();
    f32 *factor = factors + warp_id() * FACTOR_SIZE, *sum = sums + warp_id() * MOST_PLANES * SIZE;
    f32 peak = -1e30f;
    for (int at = lane_id(); at < n_planes * SIZE; at += WARP) sum[at] = 0;
    for (int c = warp_id(); c < N_COMPONENTS; c += N_WARPS) {
        f32 distance = gather(precisions + c * SIZE * SIZE, order, centred, m, n_planes, factor);
        __syncwarp();
        const f32 log_det = factorise(factor, m, n_planes);
        f32 *rests = row_of(factor, m, m), explained = 0;
        for (int j = lane_id(); j < m; j += WARP) explained = fmaf(rests[j], rests[j], explained);
        distance = fmaxf(distance - warp_reduce(explained, Sum()), 0.f);
        const f32 spread = distance / (SIZE - m) + least_spread;
        const f32 joint = offsets[patch * N_COMPONENTS + c] -
                          (log_det + (SIZE - m - 1) * logf(spread)) / 2;
        if (lane_id() == 0) log_joints[c] = joint, own_spreads[c] = spread;
        const f32 kept = expf(fminf(peak - joint, 0.f)), added = expf(fminf(joint - peak, 0.f));
        peak = fmaxf(peak, joint);
        for (int j = m - 1; j >= 0; --j) {
            const f32* row = row_of(factor, j, m);
            __syncwarp();
            for (int plane = 0; plane < n_planes; ++plane) {
                f32* rest = rests + plane * SIZE;
                const f32 value = rest[j] * row[j];
                for (int k = lane_id(); k < j; k += WARP) rest[k] = fmaf(-row[k], value, rest[k]);
                if (lane_id() == j % WARP)
                    sum[plane * SIZE + j] = fmaf(sum[plane * SIZE + j], kept, added * value);
            }
        }
        __syncwarp();
    }
    if (lane_id() == 0) peaks[warp_id()] = peak;
    __syncthreads();
    f32 total = 0, spread = 0;
    for (int warp = 0; warp < N_WARPS; ++warp) peak = fmaxf(peak, peaks[warp]);
    for (int c = 0; c < N_COMPONENTS; ++c) {
        const f32 weight = expf(log_joints[c] - peak);
        total += weight, spread += weight * own_spreads[c];
    }
    if (threadIdx.x == 0) spreads[patch] = spread / total;
    for (int c = threadIdx.x; c < N_COMPONENTS; c += blockDim.x)
        responsibilities[patch * N_COMPONENTS + c] = expf(log_joints[c] - peak) / total;
    for (int at = threadIdx.x; at < n_planes * m; at += blockDim.x) {
        const int start = at / m * SIZE, i = at % m;
        f32 mean = 0;
        for (int warp = 0; warp < N_WARPS; ++warp)
            mean += sums[warp * MOST_PLANES * SIZE + start + i] * expf(peaks[warp] - peak);
        pixels[start + order[i]] = pixels[start + origin] - mean / total;
    }
}
