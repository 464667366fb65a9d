/*
 * Stands between the router and the real OpenCL, and spoils calls while files exist in $OPENCL_FAULTS:
 *
 *     a call's name   it is made with no object, so that OpenCL refuses it
 *     stall           no command is ever seen to finish
 *     abort           commands are seen to have failed on the device
 *     lie             only the first of a batch's answers is copied back, and the rest are the last batch's
 */
#include "lookup/gpu/opencl.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CL_RUNNING 1
#define CL_OUT_OF_RESOURCES (-5)

/* On x86-64 every argument of these calls takes a word, and none has more than ten. */
typedef uintptr_t word;
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j

static void *opencl;
static char faults[PATH_MAX / 2];

/* A process loads this library once, but each of its tests has a folder of its own. */
static void start(void)
{
    opencl = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    (void)snprintf(faults, sizeof(faults), "%s", getenv("OPENCL_FAULTS"));
}

static bool is_asked(const char *fault)
{
    char path[PATH_MAX];

    (void)snprintf(path, sizeof(path), "%s/%s", faults, fault);
    return access(path, F_OK) == 0;
}

static word call(const char *name, PARAMETERS)
{
    if (strcmp(name, "clGetPlatformIDs") == 0)
        start();
    if (strcmp(name, "clEnqueueReadBuffer") == 0 && is_asked("lie"))
        e = sizeof(uint32_t);

    word (*real)(PARAMETERS) = dlsym(opencl, name);
    const word result = real(is_asked(name) ? 0 : a, b, c, d, e, f, g, h, i, j);

    int32_t *status = (int32_t *)d; /* NOLINT(performance-no-int-to-ptr) */

    if (strcmp(name, "clGetEventInfo") == 0 && (is_asked("stall") || is_asked("abort")))
        *status = is_asked("abort") ? CL_OUT_OF_RESOURCES : CL_RUNNING;
    return result;
}

#define FORWARD(result, name, ...)                        \
    word name(PARAMETERS)                                 \
    {                                                     \
        return call(#name, a, b, c, d, e, f, g, h, i, j); \
    }

RL_OPENCL_CALLS(FORWARD)
