/* What other parts of the data plane may know of a port that is a DPDK device. */
#pragma once

#include "port/port.h"

/* Its ethdev number, or -1 if the port is of another kind. */
int rl_port_device_id(const struct rl_port *port);
