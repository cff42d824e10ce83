// Device and pinned memory, which are both the host's, and copies between them.
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "driver.h"

static auto& allocations = *new std::map<const char*, Allocation>;

Allocation allocation_at(const void* pointer) {
    const char* address = static_cast<const char*>(pointer);
    auto found = allocations.upper_bound(address);
    if (found != allocations.begin() && (--found, address < found->first + found->second.bytes))
        return found->second;
    return {0, cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
}

static int64_t& bytes_in_use(const Allocation& allocation) {
    const bool is_pinned = allocation.type == cudaMemoryTypeHost;
    return is_pinned ? counters->pinned_bytes : card->used_bytes[allocation.device];
}

static int allocate(void** address, size_t bytes, cudaMemoryType type) {
    constexpr size_t ALIGNMENT = 256;
    *address = nullptr;
    if (bytes == 0) return cudaSuccess;
    const Allocation made = {bytes, type, current_device, is_skipped(bytes)};
    if (made.is_mapped) {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (*address == MAP_FAILED) return cudaErrorMemoryAllocation;
    } else {
        if (posix_memalign(address, ALIGNMENT, bytes)) return cudaErrorMemoryAllocation;
        std::memset(*address, card->largest_computed_bytes ? 0 : POISON, bytes);
    }
    bytes_in_use(allocations[static_cast<char*>(*address)] = made) += bytes;
    if (type == cudaMemoryTypeDevice) {
        counters->allocated_bytes += bytes;
        counters->peak_used_bytes = std::max(counters->peak_used_bytes, bytes_in_use(made));
    }
    return cudaSuccess;
}

static int64_t bytes_left() {
    return std::max<int64_t>(card->memory_bytes - card->used_bytes[current_device], 0);
}

MOCK(cudaMemGetInfo)(size_t* free, size_t* total) {
    ENTER;
    *total = card->memory_bytes;
    *free = std::min(bytes_left(), card->free_bytes);
    return cudaSuccess;
}

MOCK(cudaMalloc)(void** address, size_t bytes) {
    ENTER;
    if (bytes > size_t(bytes_left())) return cudaErrorMemoryAllocation;
    return allocate(address, bytes, cudaMemoryTypeDevice);
}

MOCK(cudaHostAlloc)(void** address, size_t bytes, unsigned) {
    ENTER;
    const int status = allocate(address, bytes, cudaMemoryTypeHost);
    counters->peak_pinned_bytes = std::max(counters->peak_pinned_bytes, counters->pinned_bytes);
    counters->largest_pinned_block = std::max<int64_t>(counters->largest_pinned_block, bytes);
    return status;
}

// Memory may outlive the cards of the test that took it.
MOCK(cudaFree)(char* address) {
    if (start() == cudaErrorInitializationError) return cudaErrorInitializationError;
    const std::lock_guard guard(lock);
    if (!address) return cudaSuccess;
    const auto found = allocations.find(address);
    if (found == allocations.end()) return cudaErrorInvalidValue;
    finish_all_streams();
    bytes_in_use(found->second) -= found->second.bytes;
    if (found->second.is_mapped) munmap(address, found->second.bytes);
    else std::free(address);
    allocations.erase(found);
    return cudaSuccess;
}

MOCK(cudaFreeHost)(char* address) { return mock_cudaFree(address); }

MOCK(cudaPointerGetAttributes)(cudaPointerAttributes* out, void* address) {
    ENTER;
    const Allocation found = allocation_at(address);
    *out = {found.type, found.device};
    if (found.type != cudaMemoryTypeUnregistered) out->devicePointer = address;
    if (found.type != cudaMemoryTypeDevice) out->hostPointer = address;
    return cudaSuccess;
}

static int copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool blocks) {
    ENTER;
    const cudaMemoryType target = allocation_at(to).type, source = allocation_at(from).type;
    const bool to_card = target == cudaMemoryTypeDevice, from_card = source == cudaMemoryTypeDevice;
    if (to_card != from_card) {
        (to_card ? counters->bytes_to_device : counters->bytes_to_host) += bytes;
        counters->synchronisations += blocks;
    }
    // CUDA is done with pageable memory by the time that it returns.
    const bool is_pageable = std::min(target, source) == cudaMemoryTypeUnregistered;
    // The host gets what it asks for, since its own memory may hold anything.
    if (to_card && is_skipped(bytes)) bytes = 0;
    const auto operation = [=] { return std::memmove(to, from, bytes), cudaSuccess; };
    return submit(stream, blocks || is_pageable ? When::now : When::when_awaited, operation,
                  to_card && from_card);
}

MOCK(cudaMemcpy)(void* to, const void* from, size_t bytes, int) {
    return copy(to, from, bytes, nullptr, true);
}

MOCK(cudaMemcpyAsync)(void* to, const void* from, size_t bytes, int, cudaStream_t stream) {
    return copy(to, from, bytes, stream, false);
}

MOCK(cudaMemcpyPeer)(void* to, int, const void* from, int, size_t bytes) {
    ENTER;
    finish_all_streams();
    return copy(to, from, bytes, nullptr, true);
}

MOCK(cudaMemcpyPeerAsync)(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
    return copy(to, from, bytes, stream, false);
}

static int fill(void* to, int value, size_t bytes, cudaStream_t stream, bool is_launch) {
    ENTER;
    if (is_skipped(bytes)) bytes = 0;
    const auto operation = [=] { return std::memset(to, value, bytes), cudaSuccess; };
    return submit(stream, When::when_awaited, operation, is_launch);
}

MOCK(cudaMemset)(void* to, int value, size_t bytes) { return fill(to, value, bytes, nullptr, true); }

MOCK(cudaMemsetAsync)(void* to, int value, size_t bytes, cudaStream_t stream) {
    return fill(to, value, bytes, stream, true);
}

EXPORT int rig_poison(cudaStream_t stream, void* to, size_t bytes) {
    return fill(to, POISON, bytes, stream, false);
}
