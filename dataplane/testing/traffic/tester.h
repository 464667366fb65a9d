/*
 * The traffic generator. A tester stands between some ports and their hosts. It sends its runs' packets by
 * those ports, counts and consumes the ones that arrive at any of them, and passes other frames on.
 *
 * Any thread may call it. It lasts until it, its endpoints and its runs have all been released.
 */
#pragma once

#include "testing/traffic/run.h"

#define RL_ANY_CPU (-1)

struct rl_tester;

/* In virtual time it works only in rl_tester_step(). In real time it has a thread while it has a run. */
struct rl_tester *rl_tester_create(bool virtual_time);
void rl_tester_release(struct rl_tester *tester);

/* Returns the port for the host to use instead of `port`, which it then owns. Endpoints count from 0. */
struct rl_port *rl_tester_attach(struct rl_tester *tester, struct rl_port *port, const uint8_t *mac);

void rl_tester_set_role(struct rl_tester *tester, unsigned endpoint, enum rl_endpoint_role role);

/* From now on, runs wait for the frames that this link is delaying. */
int rl_tester_watch(struct rl_tester *tester, struct rl_wire *wire);

/* Returns whether there was work, and says when there next will be. */
bool rl_tester_step(struct rl_tester *tester, uint64_t now, uint64_t *deadline);

/* Starts a run from rl_run_create() at an endpoint. It takes the run over, even if it fails. */
struct rl_run *rl_tester_start(struct rl_tester *tester, unsigned endpoint, struct rl_run *run, int cpu);

/* Ends the sending. The run is done once its packets have drained. */
void rl_tester_stop(struct rl_run *run);
void rl_tester_release_run(struct rl_run *run);

/* Once these say that it is done, nothing changes the run, and all of it may be read. */
struct rl_run_counts rl_tester_count(const struct rl_run *run);
