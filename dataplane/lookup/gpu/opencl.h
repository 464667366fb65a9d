/*
 * The little of OpenCL 1.2's interface that the engine uses, declared here so that building needs no
 * headers. tests/gpu checks it against Khronos's.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the names are the standard's */
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
/* NOLINTEND(bugprone-reserved-identifier) */

#define CL_COMPLETE 0x0
#define CL_DEVICE_TYPE_GPU (1 << 2)
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_NAME 0x102B
#define CL_MEM_READ_WRITE (1 << 0)
#define CL_MEM_ALLOC_HOST_PTR (1 << 4)
#define CL_MAP_READ (1 << 0)
#define CL_MAP_WRITE (1 << 1)
#define CL_EVENT_COMMAND_EXECUTION_STATUS 0x11D3

/* Every command ends with the events that it waits for, and the one that it makes. */
#define RL_OPENCL_EVENTS uint32_t, const cl_event *, cl_event *

#define RL_OPENCL_CALLS(X)                                                                                   \
    X(int32_t, clGetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *)                                     \
    X(int32_t, clGetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)               \
    X(int32_t, clGetDeviceInfo, cl_device_id, uint32_t, size_t, void *, size_t *)                            \
    X(cl_context, clCreateContext, const intptr_t *, uint32_t, const cl_device_id *,                         \
      void (*)(const char *, const void *, size_t, void *), void *, int32_t *)                               \
    X(cl_command_queue, clCreateCommandQueue, cl_context, cl_device_id, uint64_t, int32_t *)                 \
    X(cl_program, clCreateProgramWithSource, cl_context, uint32_t, const char **, const size_t *, int32_t *) \
    X(int32_t, clBuildProgram, cl_program, uint32_t, const cl_device_id *, const char *,                     \
      void (*)(cl_program, void *), void *)                                                                  \
    X(cl_kernel, clCreateKernel, cl_program, const char *, int32_t *)                                        \
    X(int32_t, clSetKernelArg, cl_kernel, uint32_t, size_t, const void *)                                    \
    X(cl_mem, clCreateBuffer, cl_context, uint64_t, size_t, void *, int32_t *)                               \
    X(void *, clEnqueueMapBuffer, cl_command_queue, cl_mem, uint32_t, uint64_t, size_t, size_t,              \
      RL_OPENCL_EVENTS, int32_t *)                                                                           \
    X(int32_t, clEnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, RL_OPENCL_EVENTS)                  \
    X(int32_t, clEnqueueWriteBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, const void *,       \
      RL_OPENCL_EVENTS)                                                                                      \
    X(int32_t, clEnqueueReadBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *,              \
      RL_OPENCL_EVENTS)                                                                                      \
    X(int32_t, clEnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,                \
      RL_OPENCL_EVENTS)                                                                                      \
    X(int32_t, clEnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *,                \
      const size_t *, const size_t *, RL_OPENCL_EVENTS)                                                      \
    X(int32_t, clFlush, cl_command_queue)                                                                    \
    X(int32_t, clGetEventInfo, cl_event, uint32_t, size_t, void *, size_t *)                                 \
    X(int32_t, clReleaseEvent, cl_event)                                                                     \
    X(int32_t, clReleaseMemObject, cl_mem)                                                                   \
    X(int32_t, clReleaseKernel, cl_kernel)                                                                   \
    X(int32_t, clReleaseProgram, cl_program)                                                                 \
    X(int32_t, clReleaseCommandQueue, cl_command_queue)                                                      \
    X(int32_t, clReleaseContext, cl_context)

#define RL_OPENCL_POINTER(result, name, ...) \
    result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */

struct rl_opencl {
    RL_OPENCL_CALLS(RL_OPENCL_POINTER)
};
