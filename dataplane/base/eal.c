#include "base/eal.h"

#include "base/error.h"
#include "base/pool.h"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COMPLAINT_SIZE 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t started_by;
static char failure[COMPLAINT_SIZE];
static _Thread_local char complaint[COMPLAINT_SIZE];

/* DPDK's log is for its developers, so it is shown only on request. Its errors help to word ours. */
static ssize_t log_write(void *cookie __rte_unused, const char *text, size_t size)
{
    if (!complaint[0] && rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR) {
        const char *end = memchr(text, '\n', size);

        (void)snprintf(complaint, sizeof(complaint), "%.*s", (int)(end ? (size_t)(end - text) : size), text);
    }
    return getenv("ROUTELET_DPDK_LOG") ? write(STDERR_FILENO, text, size) : (ssize_t)size;
}

const char *rl_eal_take_complaint(void)
{
    static _Thread_local char taken[COMPLAINT_SIZE];

    memcpy(taken, complaint, sizeof(taken));
    complaint[0] = '\0';
    return taken;
}

struct request {
    enum rl_memory memory;
    unsigned mebibytes;
};

/* rte_eal_init() pins its caller, and later threads and children would inherit that: hence this thread. */
static void *start(void *argument)
{
    const struct request *request = argument;
    char memory[16];
    char lcores[32];
    char *arguments[16];
    int count = 0;

    (void)snprintf(memory, sizeof(memory), "%u", request->mebibytes);
    (void)snprintf(lcores, sizeof(lcores), "--lcores=0@%d", sched_getcpu());
    arguments[count++] = "routelet";
    arguments[count++] = lcores;
    arguments[count++] = "--no-telemetry";
    /* Allowing only the host bridge keeps DPDK off every NIC until a port names it. */
    arguments[count++] = "--allow=0000:00:00.0";
    if (request->memory != RL_MEMORY_SMALL) {
        arguments[count++] = "--in-memory";
        if (request->memory == RL_MEMORY_PHYSICAL)
            arguments[count++] = "--iova-mode=pa";
    } else {
        arguments[count++] = "--no-huge";
        arguments[count++] = "--no-shconf";
        arguments[count++] = "-m";
        arguments[count++] = memory;
    }
    if (rte_eal_init(count, arguments) < 0)
        (void)snprintf(failure, sizeof(failure), "%s", complaint[0] ? complaint : rte_strerror(rte_errno));
    else if (!rl_pools_start())
        (void)snprintf(failure, sizeof(failure), "%s", rl_error_text());
    return NULL;
}

static void start_once(enum rl_memory memory, unsigned mebibytes)
{
    struct request request = {memory, mebibytes};
    FILE *log = fopencookie(NULL, "w", (cookie_io_functions_t){.write = log_write});
    pthread_t thread;

    if (log)
        rte_openlog_stream(log);
    const int error = pthread_create(&thread, NULL, start, &request);

    if (error)
        (void)snprintf(failure, sizeof(failure), "%s", strerror(error));
    else
        pthread_join(thread, NULL);
    started_by = getpid();
}

int rl_eal_start(enum rl_memory memory, unsigned mebibytes)
{
    pthread_mutex_lock(&lock);
    if (!started_by)
        start_once(memory, mebibytes);
    pthread_mutex_unlock(&lock);

    if (failure[0])
        return rl_fail(ENODEV, "DPDK cannot start: %s", failure);
    if (rl_eal_is_inherited())
        return rl_fail(ENODEV, "DPDK was started before this process forked; use the spawn start method");
    if (memory != RL_MEMORY_SMALL && !rl_eal_has_hugepages())
        return rl_fail(ENODEV, "DPDK has already started in this process, without huge pages");
    return 0;
}

bool rl_eal_is_inherited(void)
{
    return started_by != getpid();
}

bool rl_eal_has_hugepages(void)
{
    /* Before it has started, DPDK says yes. */
    return started_by && rte_eal_has_hugepages();
}
