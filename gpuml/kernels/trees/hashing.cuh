// Twin of hashing.py.
#include "../_cuda/common.cuh"

enum Purpose { FOR_TREE, FOR_CHILD, FOR_CANDIDATE, FOR_BOOTSTRAP, FOR_SHUFFLE };

DEVICE u64 draw(u64 key, Purpose purpose, u64 counter) {
    u64 bits = key + (((u64)purpose << 56) + counter + 1) * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
    return bits ^ (bits >> 31);
}

DEVICE i64 scale_down(u64 bits, i64 limit) { return __umul64hi(bits, limit); }
