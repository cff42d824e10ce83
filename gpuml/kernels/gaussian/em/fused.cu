// One pass of EM for mixtures whose sums fit in a block's registers. The block stages a tile of
// rows once. For the E-step a warp then takes a component, and for the M-step a thread takes two
// patches of the components' sums, which it keeps from tile to tile.
//
// Defines: REAL, IS_FULL, and STAGES_WHITENERS if shared memory has room for them too.
#include "../../_cuda/prefetch.cuh"
#include "../../_cuda/subnormal.cuh"
#include "density.cuh"

constexpr int MOST_THREADS = 256, SLOTS = 2;  // patches for each thread
constexpr int SIDE = 32 / sizeof(REAL);  // columns in a strip, and in a patch
constexpr int HEIGHT = IS_FULL ? SIDE : 1;
// A tile lies by columns. The padding keeps different strips of a row in different banks.
constexpr int PITCH = PANEL + SIDE / 2, STRIP_SIZE = SIDE * PITCH + SIDE;

struct Source {
    const REAL *rows, *weights;
    const f64 *centre, *scale;
    i64 start, stop;  // the rows of this launch
    REAL largest, negligible;  // a coordinate, and a responsibility
};

// A component has `team` slots. Each of its patches has `n_turns` of them, which take its rows in
// turn. The rest are where each array begins in shared memory, after the tile.
struct Layout {
    i32 n_tiles, n_strips, n_patches, team, n_turns;
    i32 means, joints, densities, scaler, lists, totals, counts, whiteners;
};

DEVICE int cell_of(int column) { return column / SIDE * STRIP_SIZE + column % SIDE * PITCH; }

// The strips of a patch of the lower triangle, or of the diagonal.
DEVICE int2 strips_of(int patch) {
    int top = IS_FULL ? 0 : patch;
    while (patch > top) patch -= ++top;
    return make_int2(top, patch);
}

DEVICE void stage_rows(const Source& source, i64 first, int n_rows, int n_columns,
                       const REAL* scaler, REAL* tile) {
    const REAL* __restrict__ rows = source.rows + first * n_columns;
#pragma unroll 4
    for (int at = threadIdx.x; at < n_rows * n_columns; at += blockDim.x) {
        const int row = (u32)at / n_columns, column = at - row * n_columns;
        const REAL value =
            scaled_difference(rows[at], scaler[2 * column], scaler[2 * column + 1], (REAL)0);
        tile[cell_of(column) + row] = fmin(fmax(value, -source.largest), source.largest);
    }
}

// Adds a strip's terms to the whitened coordinates. The diagonal strip has zeros below its
// diagonal, and may go past the last column, where all differences are zero.
template <bool IS_DIAGONAL>
DEVICE void whiten_strip(const REAL* rows, const REAL* mean, const REAL* whitener, int n_left,
                         REAL (&whitened)[RUN][SIDE]) {
    const auto centre = load_run<SIDE>(mean);
#pragma unroll
    for (int column = 0; column < SIDE; ++column) {
        const auto row = load_run<RUN>(rows + column * PITCH);
        const int offset = (IS_DIAGONAL ? min(column, n_left - 1) : column) * BLOCK_ROWS;
        const auto factor = load_run<SIDE>(whitener + offset);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const REAL difference = row.at[i] - centre.at[column];
#pragma unroll
            for (int j = IS_DIAGONAL ? column : 0; j < SIDE; ++j)
                whitened[i][j] = fma(difference, factor.at[j], whitened[i][j]);
        }
    }
}

// |(x - mean) whitener|^2 for a lane's rows of the tile.
DEVICE Run<REAL, RUN> staged_distances(const REAL* rows, const REAL* mean, const REAL* whitener,
                                       int n_columns) {
    Run<REAL, RUN> squares = {};
#if IS_FULL
#pragma unroll 1
    for (int first = 0; first < n_columns; first += SIDE) {
        const REAL* factors =
            whitener + (first - first % BLOCK_ROWS) * n_columns + first % BLOCK_ROWS;
        const REAL *strip = rows, *centres = mean;
        REAL whitened[RUN][SIDE] = {};
#pragma unroll 1
        for (; centres < mean + first; strip += STRIP_SIZE, centres += SIDE,
            factors += SIDE * BLOCK_ROWS)
            whiten_strip<false>(strip, centres, factors, SIDE, whitened);
        whiten_strip<true>(strip, centres, factors, n_columns - first, whitened);
#pragma unroll
        for (int i = 0; i < RUN * SIDE; ++i) {
            const REAL value = whitened[i / SIDE][i % SIDE];
            squares.at[i / SIDE] = fma(value, value, squares.at[i / SIDE]);
        }
    }
#else
#pragma unroll 4
    for (u32 column = 0; column < n_columns; ++column)
        add_scaled_squares(load_run<RUN>(rows + cell_of(column)), mean[column],
            whitener[column], squares);
#endif
    return squares;
}

// Turns a component's log joint densities into the list of its rows that have weight, and their
// weights, in place. By a warp.
DEVICE int list_rows(REAL* joints, const REAL* densities, REAL negligible, u8* list, f64& total) {
    REAL weights[RUN], sum = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const int row = i * WARP + lane_id();
        const REAL responsibility = exp((joints[row] - densities[row]) - densities[PANEL + row]);
        weights[i] = responsibility < negligible ? 0 : responsibility * densities[2 * PANEL + row];
    }
    __syncwarp();
    int count = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const u32 votes = __ballot_sync(ALL_LANES, weights[i] > 0);
        const int place = count + rank_among(votes);
        if (weights[i] > 0)
            list[place] = i * WARP + lane_id(), joints[place] = weights[i], sum += weights[i];
        count += __popc(votes);
    }
    sum = warp_reduce(sum, Sum());
    if (lane_id() == 0) total += sum;
    return count;
}

// A patch's products, and then the differences of its upper strip.
typedef REAL Patch[HEIGHT + 1][SIDE];

DEVICE void add_rows(const REAL* tile, const REAL* mean, int2 strips, const u8* list,
                     const REAL* weights, int first, int count, int step, Patch& sums) {
    const REAL *down = tile + strips.x * STRIP_SIZE, *across = tile + strips.y * STRIP_SIZE;
    const auto down_mean = load_run<SIDE>(mean + strips.x * SIDE);
    const auto across_mean = load_run<SIDE>(mean + strips.y * SIDE);
#pragma unroll 1
    for (int at = first; at < count; at += step) {
        const int row = list[at];
        const REAL weight = weights[at];
        REAL others[SIDE];
#pragma unroll
        for (int j = 0; IS_FULL && j < SIDE; ++j)
            others[j] = across[j * PITCH + row] - across_mean.at[j];
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
            const REAL difference = down[i * PITCH + row] - down_mean.at[i];
            const REAL own = weight * difference;
            sums[HEIGHT][i] += own;
            if (!IS_FULL) sums[0][i] = fma(own, difference, sums[0][i]);
#pragma unroll
            for (int j = 0; IS_FULL && j < SIDE; ++j)
                sums[i % HEIGHT][j] = fma(own, others[j], sums[i % HEIGHT][j]);
        }
    }
}

// Adds up the turns of each patch, a line at a time, by way of shared memory.
DEVICE void write_sums(const Patch (&sums)[SLOTS], const Layout& layout, int count, int n_columns,
                       REAL* buffer, REAL* differences) {
    REAL* products = differences + count * n_columns;
#pragma unroll
    for (int line = 0; line <= HEIGHT; ++line) {
        __syncthreads();
#pragma unroll
        for (int j = 0; j < SLOTS * SIDE; ++j)
            buffer[(j / SIDE * blockDim.x + threadIdx.x) * SIDE + j % SIDE] =
                sums[j / SIDE][line][j % SIDE];
        __syncthreads();
#pragma unroll 1
        for (int at = threadIdx.x; at < count * layout.n_patches * SIDE; at += blockDim.x) {
            const int component = at / SIDE / layout.n_patches;
            const int own = at - component * layout.n_patches * SIDE;
            const int2 strips = strips_of(own / SIDE);
            const int x = strips.y * SIDE + own % SIDE, y = strips.x * SIDE + line;
            REAL sum = 0;
#pragma unroll 1
            for (int turn = 0; turn < layout.n_turns; ++turn)
                sum += buffer[(component * layout.team + turn * layout.n_patches) * SIDE + own];
            if (x >= n_columns) continue;
            if (line == HEIGHT) {
                if (strips.x == strips.y) differences[component * n_columns + x] = sum;
            } else if (!IS_FULL) {
                products[component * n_columns + x] = sum;
            } else if (y < n_columns) {
                products[(component * n_columns + y) * n_columns + x] = sum;
            }
        }
    }
}

// A block takes `n_tiles` tiles. Its row of `totals` gets their log-likelihood and the components'
// weights, and its row of `partials` the differences and the products.
KERNEL __launch_bounds__(MOST_THREADS, 1) sum_expected_moments(
    const Source source, const Components components, const Layout layout, f64* totals,
    REAL* partials, i64 n_cells) {
    extern __shared__ __align__(16) u8 memory[];
    REAL *tile = (REAL*)memory, *means = (REAL*)(memory + layout.means);
    REAL *joints = (REAL*)(memory + layout.joints), *densities = (REAL*)(memory + layout.densities);
    REAL *scaler = (REAL*)(memory + layout.scaler), *staged = (REAL*)(memory + layout.whiteners);
    f64* own_totals = (f64*)(memory + layout.totals);  // each place's log-likelihood; the weights
    i32* counts = (i32*)(memory + layout.counts);
    u8* lists = memory + layout.lists;
    const int count = components.count, n_columns = components.n_columns;
    const int width = layout.n_strips * SIDE;
    const int whitener_size =
        IS_FULL ? (n_columns + BLOCK_ROWS - 1) / BLOCK_ROWS * BLOCK_ROWS * n_columns : n_columns;
    const auto for_each = [](int size, auto visit) {
#pragma unroll 1
        for (int at = threadIdx.x; at < size; at += blockDim.x) visit(at);
    };
    for_each(layout.n_strips * STRIP_SIZE, [&](int at) { tile[at] = 0; });
    for_each(PANEL + count, [&](int at) { own_totals[at] = 0; });
    for_each(n_columns, [&](int at) {
        scaler[2 * at] = narrow<REAL>(source.centre[at]), scaler[2 * at + 1] = source.scale[at];
    });
    for_each(count * width, [&](int at) {
        means[at] =
            at % width < n_columns ? components.means[at / width * n_columns + at % width] : 0;
    });
#pragma unroll 8
    for (int at = threadIdx.x; STAGES_WHITENERS && at < count * whitener_size; at += blockDim.x)
        staged[at] = __ldg(components.whiteners + at);

    Patch sums[SLOTS] = {};
#pragma unroll 1
    for (int turn = 0; turn < layout.n_tiles; ++turn) {
        const i64 first = source.start + ((i64)blockIdx.x * layout.n_tiles + turn) * PANEL;
        if (first >= source.stop) break;
        const int n_rows = min(source.stop - first, (i64)PANEL);
        __syncthreads();
        stage_rows(source, first, n_rows, n_columns, scaler, tile);
        if (threadIdx.x < PANEL)
            densities[2 * PANEL + threadIdx.x] =
                threadIdx.x < n_rows ? source.weights[first + threadIdx.x] : 0;
        const int n_next = min(source.stop - first - n_rows, (i64)PANEL);
        prefetch_range(source.rows + (first + n_rows) * n_columns,
            n_next * n_columns * sizeof(REAL));
        __syncthreads();

#pragma unroll 1
        for (int component = warp_id(); component < count; component += warp_count()) {
            const REAL* whitener =
                (STAGES_WHITENERS ? staged : components.whiteners) + component * whitener_size;
            const auto squares = staged_distances(tile + lane_id() * RUN,
                means + component * width, whitener, n_columns);
            store_run(joints + component * PANEL + lane_id() * RUN,
                log_joints_of(squares, components, component));
        }
        __syncthreads();
        if (threadIdx.x < PANEL) {
            const Density density = density_of(joints + threadIdx.x, PANEL, count);
            REAL* own = densities + threadIdx.x;
            own[0] = density.peak, own[PANEL] = density.log_total;
            own_totals[threadIdx.x] += own[2 * PANEL] * ((f64)density.peak + density.log_total);
        }
        __syncthreads();
#pragma unroll 1
        for (int component = warp_id(); component < count; component += warp_count()) {
            const int n_listed =
                list_rows(joints + component * PANEL, densities, source.negligible,
                          lists + component * PANEL, own_totals[PANEL + component]);
            if (lane_id() == 0) counts[component] = n_listed;
        }
        __syncthreads();

#pragma unroll
        for (int own = 0; own < SLOTS; ++own) {
            const u32 slot = own * blockDim.x + threadIdx.x;
            const int component = slot / layout.team, member = slot % layout.team;
            if (component < count && member < layout.n_turns * layout.n_patches)
                add_rows(tile, means + component * width, strips_of(member % layout.n_patches),
                         lists + component * PANEL, joints + component * PANEL,
                         member / layout.n_patches, counts[component], layout.n_turns, sums[own]);
        }
    }

    totals += (i64)blockIdx.x * (1 + count);
    for_each(count, [&](int at) { totals[1 + at] = own_totals[PANEL + at]; });
    if (warp_id() == 0) {
        f64 log_likelihood = 0;
        for (int at = lane_id(); at < PANEL; at += WARP) log_likelihood += own_totals[at];
        log_likelihood = warp_reduce(log_likelihood, Sum());
        if (lane_id() == 0) totals[0] = log_likelihood;
    }
    write_sums(sums, layout, count, n_columns, tile, partials + blockIdx.x * n_cells);
}
