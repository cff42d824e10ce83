// CUDA's runtime wheel has driver_types.h, but not this header of nvcc's, which it includes.
#pragma once
#define __host__
#define __device__
#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDART_CB
