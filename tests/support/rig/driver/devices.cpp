// Starting the driver, choosing a card, and what the cards say of themselves.
#include <unistd.h>

#include <cstdio>

#include "driver.h"

EXPORT void rig_connect(Card* cards, Counters* counts, decltype(compile_module) compile) {
    card = cards;
    counters = counts;
    compile_module = compile;
}

// CUDA does not work in a child that was forked after it started.
int start() {
    static pid_t owner;
    if (card->count == 0) return cudaErrorInsufficientDriver;
    if (!owner) owner = getpid();
    return owner == getpid() ? cudaSuccess : cudaErrorInitializationError;
}

static int check_device(int device) {
    if (int status = start()) return status;
    return 0 <= device && device < card->count ? cudaSuccess : cudaErrorInvalidDevice;
}

MOCK(unsupported)() { return cudaErrorNotSupported; }
MOCK(cudaGetLastError)() { return cudaSuccess; }

// For cuBLAS and cuSOLVER, whose computing libraries.py does.
MOCK(library_success)() { return 0; }
MOCK(library_failure)() { return 7; }  // cuBLAS's invalid value, and cuSOLVER's internal error
MOCK(library_version)(int part, int* number) {
    *number = part == 0 ? CUDA_VERSION / 1000 : CUDA_VERSION % 1000 / 10;
    return 0;
}

MOCK(cudaDriverGetVersion)(int* version) {
    *version = card->count ? CUDA_VERSION : 0;
    return cudaSuccess;
}

MOCK(cudaRuntimeGetVersion)(int* version) {
    *version = CUDA_VERSION;
    return cudaSuccess;
}

MOCK(cudaGetDeviceCount)(int* count) {
    *count = card->count;
    return start();
}

MOCK(cudaGetDevice)(int* device) {
    *device = current_device;
    return start();
}

MOCK(cuCtxGetDevice)(int* device) { return mock_cudaGetDevice(device); }

MOCK(cuCtxGetCurrent)(void** context) {
    *context = &card->used_bytes[current_device];  // Any address that is the card's own will do.
    return cudaSuccess;
}

MOCK(cudaSetDevice)(int device) {
    if (int status = check_device(device)) return status;
    current_device = device;
    return cudaSuccess;
}

MOCK(cudaDeviceCanAccessPeer)(int* can, int, int peer) {
    *can = false;
    return check_device(peer);
}

MOCK(cudaDeviceGetPCIBusId)(char* text, int room, int device) {
    std::snprintf(text, room, "0000:%02x:00.0", device + 1);
    return check_device(device);
}

MOCK(cudaGetDeviceProperties)(cudaDeviceProp* out, int device) {
    *out = {};
    std::snprintf(out->name, sizeof out->name, "Mock sm_%d", int(card->capability));
    out->uuid.bytes[0] = out->pciBusID = device + 1;
    out->major = card->capability / 10;
    out->minor = card->capability % 10;
    out->multiProcessorCount = card->multiprocessors;
    out->totalGlobalMem = card->memory_bytes;
    out->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
    out->sharedMemPerBlockOptin = out->sharedMemPerMultiprocessor = card->shared_bytes;
    out->warpSize = 32;
    out->maxThreadsPerBlock = 1024;
    out->maxThreadsPerMultiProcessor = card->capability == 75 ? 1024 : 2048;
    out->maxGridSize[0] = INT32_MAX;
    out->maxGridSize[1] = out->maxGridSize[2] = 65535;
    return check_device(device);
}

MOCK(cudaDeviceGetAttribute)(int* value, cudaDeviceAttr attribute, int device) {
    cudaDeviceProp all;
    const int status = mock_cudaGetDeviceProperties(&all, device);
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: *value = all.major; break;
        case cudaDevAttrComputeCapabilityMinor: *value = all.minor; break;
        case cudaDevAttrMultiProcessorCount: *value = all.multiProcessorCount; break;
        case cudaDevAttrMaxSharedMemoryPerBlock: *value = all.sharedMemPerBlock; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = all.sharedMemPerBlockOptin; break;
        case cudaDevAttrWarpSize: *value = all.warpSize; break;
        case cudaDevAttrMaxThreadsPerBlock: *value = all.maxThreadsPerBlock; break;
        case cudaDevAttrMaxThreadsPerMultiProcessor: *value = all.maxThreadsPerMultiProcessor; break;
        case cudaDevAttrMaxGridDimX: *value = all.maxGridSize[0]; break;
        case cudaDevAttrMaxGridDimY:
        case cudaDevAttrMaxGridDimZ: *value = all.maxGridSize[1]; break;
        default: *value = 0;
    }
    return status;
}
