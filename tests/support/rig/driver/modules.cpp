// Loading translated PTX, and launching its kernels with a card's checks.
#include <dlfcn.h>
#include <limits.h>

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "driver.h"

struct CUfunc_st {
    const Kernel* kernel;
    int device, most_dynamic_shared_bytes;
};

struct CUmod_st {
    void* library;
    int device;
    std::map<std::string, CUfunc_st> functions;
};

static thread_local char last_error[768];

static int failure(CUresult status, const char* subject, const char* reason) {
    std::snprintf(last_error, sizeof last_error, "%s: %s", subject, reason);
    return status;
}

MOCK(cuGetErrorName)(CUresult status, const char** name) {
    switch (status) {
#define NAMED(error) case error: *name = #error; break
        NAMED(CUDA_ERROR_INVALID_VALUE);
        NAMED(CUDA_ERROR_NOT_INITIALIZED);
        NAMED(CUDA_ERROR_INVALID_PTX);
        NAMED(CUDA_ERROR_INVALID_HANDLE);
        NAMED(CUDA_ERROR_NOT_FOUND);
        NAMED(CUDA_ERROR_ILLEGAL_ADDRESS);
        NAMED(CUDA_ERROR_LAUNCH_FAILED);
        NAMED(CUDA_ERROR_NOT_SUPPORTED);
        default: *name = "CUDA_ERROR_UNKNOWN";
    }
    return CUDA_SUCCESS;
}

MOCK(cuGetErrorString)(CUresult, const char** text) {
    *text = last_error;
    return CUDA_SUCCESS;
}

MOCK(cuModuleLoadData)(CUmodule* out, const char* ptx) {
    if (int status = start()) return status;
    char path[PATH_MAX];
    if (!compile_module(ptx, path, sizeof path))
        return failure(CUDA_ERROR_INVALID_PTX, "the rig cannot translate it", "see stderr");
    void* library = dlopen(path, RTLD_NOW);
    if (!library) return failure(CUDA_ERROR_INVALID_PTX, "the rig cannot load it", dlerror());
    *out = new CUmod_st{library, current_device};
    return CUDA_SUCCESS;
}

// A graph may still hold its kernels.
MOCK(cuModuleUnload)(CUmodule) { return CUDA_SUCCESS; }

MOCK(cuModuleGetFunction)(CUfunction* out, CUmodule module, const char* name) {
    ENTER;
    const std::string symbol = std::string("kernel_") + name;
    const auto* kernel = static_cast<const Kernel*>(dlsym(module->library, symbol.c_str()));
    if (!kernel) return failure(CUDA_ERROR_NOT_FOUND, name, "no such kernel");
    const CUfunc_st fresh = {kernel, module->device, DEFAULT_SHARED_BYTES - kernel->shared_bytes};
    *out = &module->functions.try_emplace(name, fresh).first->second;
    return CUDA_SUCCESS;
}

MOCK(cuFuncGetAttribute)(int* value, CUfunction_attribute attribute, CUfunction function) {
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->kernel->most_threads; break;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->kernel->shared_bytes; break;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            *value = function->most_dynamic_shared_bytes;
            break;
        default: *value = 0;
    }
    return CUDA_SUCCESS;
}

MOCK(cuFuncSetAttribute)(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
    if (value + function->kernel->shared_bytes > card->shared_bytes)
        return failure(CUDA_ERROR_INVALID_VALUE, function->kernel->name, "too much shared memory");
    function->most_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

// A pointer, like one of CuPy's arrays, begins with an address.
static Allocation allocation_of(const std::vector<unsigned char>& argument) {
    if (argument.size() < sizeof(void*)) return allocation_at(nullptr);
    return allocation_at(*reinterpret_cast<void* const*>(argument.data()));
}

MOCK(cuLaunchKernel)(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                     unsigned by, unsigned bz, unsigned shared_bytes, cudaStream_t stream,
                     unsigned char** arguments) {
    ENTER;
    const Kernel& kernel = *function->kernel;
    const int n_threads = bx * by * bz;
    if (!gx || !gy || !gz || gx > INT32_MAX || gy > 65535 || gz > 65535 || !n_threads ||
        n_threads > kernel.most_threads)
        return failure(CUDA_ERROR_INVALID_VALUE, kernel.name, "the grid or block is out of range");
    if (int(shared_bytes) > function->most_dynamic_shared_bytes)
        return failure(CUDA_ERROR_INVALID_VALUE, kernel.name, "too much shared memory");
    if (function->device != current_device || device_of(stream) != current_device)
        return failure(CUDA_ERROR_INVALID_HANDLE, kernel.name, "it or its stream is another card's");

    std::vector<std::vector<unsigned char>> values;
    bool is_idle = false;
    for (int i = 0; i < kernel.n_parameters; ++i) {
        values.emplace_back(arguments[i], arguments[i] + kernel.parameter_bytes[i]);
        const Allocation found = allocation_of(values.back());
        is_idle |= found.is_mapped && is_skipped(found.bytes);
        if (found.type == cudaMemoryTypeDevice && found.device != current_device)
            return failure(CUDA_ERROR_ILLEGAL_ADDRESS, kernel.name, "an array is on another card");
    }
    if (is_idle) return submit(stream, When::now, [] { return CUDA_SUCCESS; }, true);
    const Shape shape = {{gx, gy, gz}, {bx, by, bz}, shared_bytes};
    const auto run = [&kernel, shape, values]() mutable -> int {
        const std::lock_guard guard(lock);
        std::vector<unsigned char*> addresses;
        for (auto& value : values) addresses.push_back(value.data());
        const char* fault = execute(kernel, shape, addresses.data());
        return fault ? failure(CUDA_ERROR_LAUNCH_FAILED, kernel.name, fault) : CUDA_SUCCESS;
    };
    return submit(stream, When::now, run, true);
}
