#include "base/thread.h"

#include "base/error.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

int rl_thread_start(struct rl_thread *thread, const char *name, const cpu_set_t *cpus, void *(*main)(void *),
                    void *argument)
{
    pthread_attr_t attributes;
    sigset_t all;

    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    if (cpus)
        pthread_attr_setaffinity_np(&attributes, sizeof(*cpus), cpus);

    const int error = pthread_create(&thread->id, &attributes, main, argument);

    pthread_attr_destroy(&attributes);
    if (error)
        return rl_fail(ENODEV, "cannot start the %s thread: %s", name, strerror(error));
    pthread_setname_np(thread->id, name);
    thread->started = true;
    return 0;
}

void rl_thread_join(struct rl_thread *thread, int alarm)
{
    if (thread->started) {
        eventfd_write(alarm, 1);
        pthread_join(thread->id, NULL);
        thread->started = false;
    }
}
