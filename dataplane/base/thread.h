/* The data plane's threads. They take no signals, which are left to the control plane's. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

struct rl_thread {
    pthread_t id;
    bool started;
};

/* `cpus` may be NULL. */
int rl_thread_start(struct rl_thread *thread, const char *name, const cpu_set_t *cpus, void *(*main)(void *),
                    void *argument);

/* Rings the eventfd that it sleeps on, and waits for its end. One that was never started is left alone. */
void rl_thread_join(struct rl_thread *thread, int alarm);
