// Streams, events and graphs.
//
// An asynchronous copy waits in its stream for as long as CUDA's rules allow, so that a missing
// wait gives a wrong result. A kernel runs at once, after all that it is ordered behind.
#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <vector>

#include "driver.h"

using Graph = std::vector<Operation>;

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
    int device = current_device;
    bool is_blocking = true;  // It takes turns with the default stream.
    std::deque<Operation> held;
    uint64_t n_done = 0;
    std::unique_ptr<Graph> capture;
    bool is_capture_broken = false;

    uint64_t end() const { return n_done + held.size(); }

    void run_until(uint64_t position) {
        while (n_done < position) {
            const Operation next = std::move(held.front());
            held.pop_front();
            ++n_done;
            next();
        }
    }

    void finish() { run_until(end()); }
};

struct CUevent_st {
    int device = current_device;
    std::shared_ptr<CUstream_st> stream;
    uint64_t position = 0;
    std::chrono::steady_clock::time_point time;

    int finish() const {
        if (stream) stream->run_until(position);
        return cudaSuccess;
    }
};

static auto& streams = *new std::list<std::shared_ptr<CUstream_st>>;

static CUstream_st* new_stream() {
    return streams.emplace_back(std::make_shared<CUstream_st>()).get();
}

static CUstream_st& resolved(cudaStream_t handle) {
    static CUstream_st* defaults[MOST_CARDS];
    if (handle > cudaStreamPerThread) return *handle;
    if (!defaults[current_device]) defaults[current_device] = new_stream();
    return *defaults[current_device];
}

// The stream, after what the default stream's implicit synchronisation puts before its next work.
static CUstream_st& in_turn(cudaStream_t handle) {
    CUstream_st &stream = resolved(handle), &standard = resolved(nullptr);
    if (&stream != &standard && stream.is_blocking) standard.finish();
    if (&stream == &standard)
        for (const auto& other : streams)
            if (other.get() != &stream && other->is_blocking && other->device == stream.device)
                other->finish();
    return stream;
}

static int break_capture(CUstream_st& stream) {
    stream.is_capture_broken = true;
    return cudaErrorStreamCaptureUnsupported;
}

int device_of(cudaStream_t handle) { return resolved(handle).device; }

void finish_all_streams() {
    for (const auto& stream : streams) stream->finish();
}

int submit(cudaStream_t handle, When when, Operation operation, bool is_launch) {
    CUstream_st& stream = in_turn(handle);
    if (stream.capture) {
        stream.capture->push_back(operation);
        return cudaSuccess;
    }
    counters->launches += is_launch;
    if (when == When::when_awaited) {
        stream.held.push_back(operation);
        return cudaSuccess;
    }
    stream.finish();
    return operation();
}

EXPORT int rig_begin_launch(cudaStream_t handle) {
    ENTER;
    if (resolved(handle).capture) return break_capture(resolved(handle));
    return submit(handle, When::now, [] { return cudaSuccess; }, true);
}

EXPORT int rig_capture(cudaStream_t handle, bool (*succeeds)()) {
    ENTER;
    handle->capture->push_back([=] { return succeeds() ? cudaSuccess : cudaErrorLaunchFailure; });
    return cudaSuccess;
}

MOCK(cudaDeviceSynchronize)() {
    ENTER;
    ++counters->synchronisations;
    for (const auto& stream : streams) {
        if (stream->device != current_device) continue;
        if (stream->capture) return break_capture(*stream);
        stream->finish();
    }
    return cudaSuccess;
}

MOCK(cudaStreamCreateWithFlags)(cudaStream_t* out, unsigned flags) {
    ENTER;
    *out = new_stream();
    (*out)->is_blocking = !(flags & cudaStreamNonBlocking);
    return cudaSuccess;
}

MOCK(cudaStreamCreate)(cudaStream_t* out) { return mock_cudaStreamCreateWithFlags(out, 0); }

MOCK(cudaStreamCreateWithPriority)(cudaStream_t* out, unsigned flags, int) {
    return mock_cudaStreamCreateWithFlags(out, flags);
}

MOCK(cudaStreamDestroy)(cudaStream_t handle) {
    if (start() == cudaErrorInitializationError) return cudaErrorInitializationError;
    const std::lock_guard guard(lock);
    handle->finish();
    streams.remove(handle->shared_from_this());
    return cudaSuccess;
}

MOCK(cudaStreamGetFlags)(cudaStream_t handle, unsigned* flags) {
    ENTER;
    *flags = resolved(handle).is_blocking ? cudaStreamDefault : cudaStreamNonBlocking;
    return cudaSuccess;
}

MOCK(cudaStreamSynchronize)(cudaStream_t handle) {
    ENTER;
    ++counters->synchronisations;
    if (resolved(handle).capture) return break_capture(resolved(handle));
    in_turn(handle).finish();
    return cudaSuccess;
}

MOCK(cudaStreamWaitEvent)(cudaStream_t handle, cudaEvent_t event, unsigned) {
    ENTER;
    return submit(handle, When::when_awaited, [mark = *event] { return mark.finish(); }, false);
}

MOCK(cudaEventCreateWithFlags)(cudaEvent_t* out, unsigned) {
    *out = new CUevent_st;
    return start();
}

MOCK(cudaEventCreate)(cudaEvent_t* out) { return mock_cudaEventCreateWithFlags(out, 0); }

MOCK(cudaEventDestroy)(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

MOCK(cudaEventRecord)(cudaEvent_t event, cudaStream_t handle) {
    ENTER;
    CUstream_st& stream = in_turn(handle);
    if (stream.device != event->device) return cudaErrorInvalidResourceHandle;
    *event = {stream.device, stream.shared_from_this(), stream.end(),
              std::chrono::steady_clock::now()};
    return cudaSuccess;
}

// Work moves on when it is asked about, so that a loop which polls comes to an end.
MOCK(cudaEventQuery)(cudaEvent_t event) {
    ENTER;
    const bool was_done = !event->stream || event->stream->n_done >= event->position;
    event->finish();
    return was_done ? cudaSuccess : cudaErrorNotReady;
}

MOCK(cudaStreamQuery)(cudaStream_t handle) {
    ENTER;
    const bool was_done = resolved(handle).held.empty();
    resolved(handle).finish();
    return was_done ? cudaSuccess : cudaErrorNotReady;
}

MOCK(cudaEventSynchronize)(cudaEvent_t event) {
    ENTER;
    ++counters->synchronisations;
    return event->finish();
}

MOCK(cudaEventElapsedTime)(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
    *milliseconds = std::chrono::duration<float, std::milli>(last->time - first->time).count();
    return cudaSuccess;
}

MOCK(cudaStreamBeginCapture)(cudaStream_t handle, int) {
    ENTER;
    if (handle <= cudaStreamPerThread) return cudaErrorStreamCaptureUnsupported;
    handle->capture = std::make_unique<Graph>();
    handle->is_capture_broken = false;
    return cudaSuccess;
}

MOCK(cudaStreamIsCapturing)(cudaStream_t handle, cudaStreamCaptureStatus* out) {
    ENTER;
    *out = resolved(handle).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

MOCK(cudaStreamEndCapture)(cudaStream_t handle, Graph** out) {
    ENTER;
    std::unique_ptr<Graph> graph = std::move(resolved(handle).capture);
    if (!graph) return cudaErrorIllegalState;
    if (handle->is_capture_broken) return cudaErrorStreamCaptureInvalidated;
    *out = graph.release();
    return cudaSuccess;
}

MOCK(cudaGraphInstantiate)(Graph** out, Graph* graph) {
    *out = new Graph(*graph);
    return cudaSuccess;
}

// Without the lock: a node may call into Python, where another thread may be waiting for it.
MOCK(cudaGraphLaunch)(Graph* graph, cudaStream_t handle) {
    if (int status = rig_begin_launch(handle)) return status;
    for (const Operation& node : *graph)
        if (int status = node()) return status;
    return cudaSuccess;
}

MOCK(cudaGraphDestroy)(Graph* graph) {
    delete graph;
    return cudaSuccess;
}

MOCK(cudaGraphExecDestroy)(Graph* graph) { return mock_cudaGraphDestroy(graph); }
