/* Loads OpenCL, chooses a device, builds the kernel, and keeps the first error. */
#include "lookup/gpu/device.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MOST_LISTED 16 /* platforms, and devices of each */
#define SPINS 20000    /* polls, before a wait turns to naps */
#define NAP (100 * RL_MICROSECOND)

#define TEXT(...) #__VA_ARGS__
#define EXPANDED_TEXT(...) TEXT(__VA_ARGS__)

/*
 * A work-item walks one key down the trie. An upload may be under way, in which case the answer is never
 * used, but any entry may be rubbish: hence the limits on the loop. An IPv4 key is a little-endian word.
 */
/* clang-format off */
static const char *const source = EXPANDED_TEXT(
    kernel void look_up(global const uint *table, uint blocks, global const uchar *keys, uint size,
                        global uint *leaves)
    {
        global const uchar *key = keys + get_global_id(0) * size;
        const uint flip = size == 4 ? 3 : 0;
        uint block = key[flip];
        uint entry = RL_LEAF_CHILD;

        for (uint byte = 1; (entry & RL_LEAF_CHILD) && byte < size && block < blocks; byte++) {
            entry = table[(size_t)block * RL_NODE_ENTRIES + key[byte ^ flip]];
            block = entry & RL_LEAF_NODE_BITS;
        }
        leaves[get_global_id(0)] = entry;
    }
);
/* clang-format on */

_Static_assert(RL_GPU_ROOT_BITS == 16, "a key's first byte is the number of a block of the root");

bool rl_gpu_works(const struct rl_gpu *gpu)
{
    return gpu && !rl_acquire(gpu->failed);
}

bool rl_gpu_fail(struct rl_gpu *gpu, const char *format, ...)
{
    va_list arguments;

    if (__atomic_exchange_n(&gpu->failed, true, __ATOMIC_ACQ_REL))
        return false;
    va_start(arguments, format);
    (void)vsnprintf(gpu->sentence, sizeof(gpu->sentence), format, arguments);
    va_end(arguments);
    rl_publish(gpu->error, gpu->sentence);
    return false;
}

bool rl_gpu_time_out(struct rl_gpu *gpu)
{
    return rl_gpu_fail(gpu, "the device stopped answering");
}

bool rl_gpu_check(struct rl_gpu *gpu, const char *call, int32_t code)
{
    return !code || rl_gpu_fail(gpu, "%s failed with OpenCL error %d", call, code);
}

/* Each command is asked after, since a driver need not pass one's failure on to those that follow it. */
bool rl_gpu_poll(struct rl_gpu *gpu, struct rl_gpu_work *work)
{
    for (; work->count; work->count--) {
        cl_event event = work->events[work->count - 1];
        int32_t status = 0;

        if (!RL_GPU_CALL(gpu, clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status),
                         &status, NULL) ||
            status > CL_COMPLETE || !rl_gpu_check(gpu, "a command on the device", status))
            return false;
        gpu->cl.clReleaseEvent(event);
    }
    return rl_gpu_works(gpu);
}

/*
 * OpenCL's own waits have no limit. This counts naps, so that a step in virtual time reads no clock. A GPU
 * usually answers in less than a nap, whereas any other device needs the CPU that polling would take.
 */
bool rl_gpu_await(struct rl_gpu *gpu, struct rl_gpu_work *work, uint64_t timeout)
{
    const unsigned spins = gpu->is_gpu ? SPINS : 0;

    for (uint64_t tries = 0; !rl_gpu_poll(gpu, work); tries++) {
        if (!rl_gpu_works(gpu) || tries > spins + timeout / NAP)
            return rl_gpu_time_out(gpu);
        if (tries >= spins)
            usleep(NAP / RL_MICROSECOND);
    }
    return true;
}

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = secure_getenv(name);

    return value && *value ? value : otherwise;
}

/* The library is never closed, since drivers leave threads running. */
static bool load(struct rl_gpu *gpu)
{
#define SYMBOL(result, name, ...) {#name, offsetof(struct rl_opencl, name)},
    static const struct {
        const char *name;
        size_t offset;
    } symbols[] = {RL_OPENCL_CALLS(SYMBOL)};
    const char *path = setting("ROUTELET_OPENCL", "libOpenCL.so.1");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return rl_gpu_fail(gpu, "OpenCL cannot be loaded (%s); install ocl-icd-libopencl1 and a driver",
                           dlerror());
    for (size_t i = 0; i < sizeof(symbols) / sizeof(*symbols); i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return rl_gpu_fail(gpu, "%s has no %s, and so is not OpenCL", path, symbols[i].name);
        memcpy((char *)&gpu->cl + symbols[i].offset, &function, sizeof(function));
    }
    return true;
}

/* Takes the first whose name has `wanted` in it, unless a later one is a GPU and that is not. */
static void consider(struct rl_gpu *gpu, cl_device_id device, const char *wanted)
{
    char name[sizeof(gpu->name)] = "";
    uint64_t type = 0;

    gpu->cl.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof(name) - 1, name, NULL);
    gpu->cl.clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof(type), &type, NULL);
    if (strstr(name, wanted) && (!gpu->device || (!gpu->is_gpu && type & CL_DEVICE_TYPE_GPU))) {
        gpu->device = device;
        gpu->is_gpu = type & CL_DEVICE_TYPE_GPU;
        memcpy(gpu->name, name, sizeof(name));
    }
}

/* A platform that cannot list its devices must not hide another's, so errors here only shorten the list. */
static bool choose(struct rl_gpu *gpu)
{
    const char *wanted = setting("ROUTELET_GPU", "");
    cl_platform_id platforms[MOST_LISTED] = {NULL};

    gpu->cl.clGetPlatformIDs(MOST_LISTED, platforms, NULL);
    for (unsigned i = 0; i < MOST_LISTED && platforms[i]; i++) {
        cl_device_id devices[MOST_LISTED] = {NULL};

        gpu->cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_LISTED, devices, NULL);
        for (unsigned k = 0; k < MOST_LISTED && devices[k]; k++)
            consider(gpu, devices[k], wanted);
    }
    if (!gpu->device && *wanted)
        return rl_gpu_fail(gpu, "no OpenCL device has \"%s\" in its name, as ROUTELET_GPU asks", wanted);
    return gpu->device || rl_gpu_fail(gpu, "OpenCL has no device; install the GPU's OpenCL driver");
}

static void start(struct rl_gpu *gpu)
{
    const char *text = source;

    gpu->context = RL_GPU_MAKE(gpu, clCreateContext, NULL, 1, &gpu->device, NULL, NULL);
    gpu->uploads = RL_GPU_MAKE(gpu, clCreateCommandQueue, gpu->context, gpu->device, 0);
    gpu->program = RL_GPU_MAKE(gpu, clCreateProgramWithSource, gpu->context, 1, &text, NULL);
    if (!RL_GPU_CALL(gpu, clBuildProgram, gpu->program, 1, &gpu->device, "", NULL, NULL))
        return;
    gpu->staging = calloc(RL_GPU_UPLOAD_BLOCKS, sizeof(*gpu->staging));
    if (!gpu->staging)
        rl_gpu_fail(gpu, "out of memory for uploads");
}

struct rl_gpu *rl_gpu_open(void)
{
    struct rl_gpu *gpu = rl_allocate(sizeof(*gpu), "a GPU");
    sigset_t all, before;

    if (!gpu)
        return NULL;

    /* The threads that a driver starts inherit this, and so leave signals to the control plane's. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    if (load(gpu) && choose(gpu))
        start(gpu);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return gpu;
}

void rl_gpu_close(struct rl_gpu *gpu)
{
    if (rl_gpu_works(gpu)) {
        gpu->cl.clReleaseProgram(gpu->program);
        gpu->cl.clReleaseCommandQueue(gpu->uploads);
        gpu->cl.clReleaseContext(gpu->context);
        free(gpu->staging);
    }
    free(gpu);
}

struct rl_gpu_status rl_gpu_describe(const struct rl_gpu *gpu)
{
    const struct rl_gpu_counters *counters = &gpu->counters;

    return (struct rl_gpu_status){
        .device = gpu->device ? gpu->name : NULL,
        .error = rl_acquire(gpu->error),
        .is_gpu = gpu->is_gpu,
        .counters = {rl_acquire(counters->batches), rl_acquire(counters->lookups),
                     rl_acquire(counters->uploaded)},
    };
}
