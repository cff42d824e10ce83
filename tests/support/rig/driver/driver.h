// What the parts of the mock driver share. mock_X takes the place of CUDA's function X.
#pragma once
#include <cuda.h>
#include <driver_types.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>

#include "executor.h"

#define MOCK(name) EXPORT int mock_##name
// Begins a call that needs a working driver, and holds the lock until it returns.
#define ENTER                                \
    if (int status = start()) return status; \
    const std::lock_guard guard(lock)

constexpr int MOST_CARDS = 4, DEFAULT_SHARED_BYTES = 48 * 1024;

// As in state.py.
struct Card {
    int64_t count, capability, multiprocessors, shared_bytes, memory_bytes, free_bytes;
    int64_t largest_computed_bytes;
    int64_t used_bytes[MOST_CARDS];
};
struct Counters {
    int64_t launches, synchronisations, bytes_to_host, bytes_to_device;
    int64_t allocated_bytes, peak_used_bytes, peak_pinned_bytes, largest_pinned_block, pinned_bytes;
};

// devices.cpp
inline Card* card;
inline Counters* counters;
inline bool (*compile_module)(const char* ptx, char* path, size_t room);
inline thread_local int current_device;
// No table is ever destroyed, since CuPy frees its handles while the process exits.
inline std::recursive_mutex& lock = *new std::recursive_mutex;
int start();
inline bool is_skipped(size_t bytes) {
    return card->largest_computed_bytes && int64_t(bytes) > card->largest_computed_bytes;
}

// memory.cpp
struct Allocation {
    size_t bytes;
    cudaMemoryType type;
    int device;
    bool is_mapped;
};
Allocation allocation_at(const void* address);

// streams.cpp
using Operation = std::function<int()>;
enum class When { now, when_awaited };
int submit(cudaStream_t stream, When when, Operation operation, bool is_launch);
int device_of(cudaStream_t stream);
void finish_all_streams();
