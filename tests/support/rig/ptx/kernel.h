// What a translated kernel and the mock driver know of each other. It is both C and C++.
#pragma once

typedef struct {
    unsigned tid[3], ntid[3], ctaid[3], nctaid[3], lane;
    unsigned dynamic_start, dynamic_bytes;
    unsigned char* shared;  // Addresses in the shared state space are offsets from here.
} Thread;

typedef struct {
    const char* name;
    void (*run)(const Thread*, unsigned char** arguments);
    int shared_bytes, most_threads, synchronises, n_parameters;
    const int* parameter_bytes;
} Kernel;

// In the order of the emulator's WarpOp.
typedef enum { WARP_SYNC, WARP_SHUFFLE, WARP_BALLOT, WARP_MATCH } WarpOperation;
