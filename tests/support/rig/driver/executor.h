// It stands apart from CUDA's headers, which clash with the emulator's.
#pragma once
#include "../ptx/kernel.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

constexpr int POISON = 0xF7;

struct Shape {
    unsigned grid[3], block[3], dynamic_shared_bytes;
};

// Null, or what went wrong.
const char* execute(const Kernel& kernel, const Shape& shape, unsigned char** arguments);
