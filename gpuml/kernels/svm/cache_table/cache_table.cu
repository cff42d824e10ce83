// The arguments are described in __init__.py.
#include "../../_cuda/common.cuh"

struct Table {
    i32 *slot_of, *last_used;
    i64* key_in;
    i64 n_rows, n_slots, no_key;
};

KERNEL request_segments(const Table table, i64 count, const i64* side_groups, const i32* rows,
                        const f64* changes, i64 size, i32 time, i64* keys) {
    const i64 at = global_thread(), side = at / size, member = side / 2 * size + at % size;
    if (at >= count) return;
    const bool has_moved = changes[member] != 0;
    keys[at] = has_moved ? side_groups[side] * table.n_rows + rows[member] : table.no_key;
    if (has_moved) atomicMax(table.last_used + keys[at], time);
}

// A block takes a group, and each warp a run of its keys: once to count, and once to list.
KERNEL list_missing(const Table table, i32 time, i64* missing, i32* counts) {
    __shared__ int warp_counts[WARP];
    const i64 first = blockIdx.x * table.n_rows;
    const i64 start = first + table.n_rows * warp_id() / warp_count();
    const i64 stop = first + table.n_rows * (warp_id() + 1) / warp_count();
    const auto is_missing = [&](i64 key) {
        return key < stop && table.last_used[key] == time && table.slot_of[key] < 0;
    };
    int count = 0;
    for (i64 key = start + lane_id(); key < stop; key += WARP) count += is_missing(key);
    count = warp_reduce(count, Sum());
    if (lane_id() == 0) warp_counts[warp_id()] = count;
    __syncthreads();
    int listed = 0;
    for (int warp = 0; warp < warp_id(); ++warp) listed += warp_counts[warp];
    const int through = listed + count;
    for (i64 key = start + lane_id(); listed < through; key += WARP) {
        const bool is_listed = is_missing(key);
        const u32 votes = __ballot_sync(ALL_LANES, is_listed);
        if (is_listed) missing[first + listed + rank_among(votes)] = key;
        listed += __popc(votes);
    }
    if (threadIdx.x == blockDim.x - 1) counts[blockIdx.x] = through;
}

KERNEL take_held(const Table table, i64 count, i64* keys, i32* slots) {
    const i64 at = global_thread();
    if (at >= count) return;
    slots[at] = table.slot_of[keys[at]];
    if (slots[at] >= 0) keys[at] = table.no_key;
}

KERNEL admit_segments(const Table table, i64 count, const i64* missing, const i64* places,
                      const i64* slots, i64* rows) {
    const i64 at = global_thread();
    if (at >= count) return;
    const i64 key = missing[places[at]], group = key / table.n_rows;
    i64& held = table.key_in[group * table.n_slots + slots[at]];
    if (held != table.no_key) table.slot_of[held] = -1;
    held = key, table.slot_of[key] = slots[at];
    rows[at] = key - group * table.n_rows;
}
