// The types and helpers of translated PTX. It includes no system header, to compile quickly.
#include "kernel.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;
#ifdef __FLT16_MAX__
typedef _Float16 f16;
#endif

typedef union {
    u8 u8; u16 u16; u32 u32; u64 u64;
    s8 s8; s16 s16; s32 s32; s64 s64;
    f32 f32; f64 f64;
#ifdef __FLT16_MAX__
    f16 f16;
#endif
} Register;

// driver/executor.cpp
void rig_fault(const char* reason) __attribute__((noreturn));
void rig_barrier(void);
u64 rig_warp(WarpOperation operation, u32 mask, u64 value, int source_lane);
void rig_multiply(f32* sums, const u32* a, const u32* b, int depth);

int fesetround(int mode);
#ifdef __x86_64__
enum { ROUND_rn = 0, ROUND_rm = 0x400, ROUND_rp = 0x800, ROUND_rz = 0xc00 };
#else
enum { ROUND_rn = 0, ROUND_rm = 0x800000, ROUND_rp = 0x400000, ROUND_rz = 0xc00000 };
#endif
// Keeps arithmetic on a register from moving past a change of the rounding mode.
#define PIN(register) __asm__ volatile("" : "+m"(register))

#define F32(bits) ((Register){.u32 = bits}).f32
#define F64(bits) ((Register){.u64 = bits}).f64
#define HELPER static inline __attribute__((unused))

HELPER void* aligned(u64 address, u64 size) {
    if (address & (size - 1) || address < 4096) rig_fault("a misaligned or null address");
    return (void*)address;
}

HELPER f32 ftz(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

HELPER u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int i = 0; i < 4; ++i) {
        const u32 selector = selectors >> 4 * i & 15;
        const u8 byte = ((u64)high << 32 | low) >> 8 * (selector & 7);
        result |= (u32)(selector & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * i;
    }
    return result;
}

HELPER u64 reverse_bits(u64 bits, u32 width) {
    u64 result = 0;
    for (u32 i = 0; i < width; ++i) result |= (bits >> i & 1) << (width - 1 - i);
    return result;
}

HELPER u64 extract_bits(u64 bits, u8 start, u8 length, u32 width, int is_signed) {
    if (length == 0) return 0;
    const u32 last = start + length < width ? start + length - 1 : width - 1;
    const u64 fill = is_signed && bits >> last & 1 ? ~0ull : 0;
    if (start >= width) return fill;
    const u64 field = ~0ull >> (63 - (last - start));
    return (bits >> start & field) | (fill & ~field);
}

HELPER u64 insert_bits(u64 field, u64 bits, u8 start, u8 length, u32 width) {
    for (u32 i = 0; i < length && start + i < width; ++i)
        bits = (bits & ~(1ull << (start + i))) | (field >> i & 1) << (start + i);
    return bits;
}

HELPER u32 look_up_bits(u32 a, u32 b, u32 c, u32 truth_table) {
    u32 result = 0;
    for (int row = 0; row < 8; ++row)
        if (truth_table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}
