/* What a fragment in the manual may use without declaring it. A fragment is the body of a function,
 * unless it defines functions itself. */
#ifndef MANUAL_PRELUDE_H
#define MANUAL_PRELUDE_H

#include <stdio.h>
#include <stdlib.h>

#if defined(__cplusplus) && !defined(__CUDACC__)
#include <berth/berth.hpp>

extern berth::device gpu;
extern berth::stream stream;
#else
#include <berth/berth.h>

extern berth_options *options;
extern berth_device *gpu, *device, *tenant;
extern berth_stream *stream;
extern berth_array *array, *x, *y, *sum, *result, *batch;
extern berth_module *module;
extern berth_kernel *kernel;
extern berth_token token;
extern berth_ptr address;
extern void *cu_stream, *cu_graph, *context, *image;
extern size_t image_bytes;
extern int64_t shape[2];
extern unsigned count;
extern int ordinal;
#endif

#ifdef __CUDACC__
extern dim3 grid, block;
__global__ void my_kernel(float *values);
#endif

#endif
