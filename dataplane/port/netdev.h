/* A kernel interface that a port is using. */
#pragma once

#include "port/port.h"

#include <net/if.h>

/* The mark of the only frames that may leave an interface that has been silenced. */
#define RL_OWN_MARK 0x726c0000

struct rl_netdev {
    int control; /* a socket in the interface's namespace */
    int claim;   /* a socket whose name keeps other routers off the interface */
    int watcher; /* once it is silenced, a socket that the kernel unbinds when the interface goes */
    int index;
    bool raised, silenced, owns_qdisc; /* what rl_netdev_release() has to undo */
};

#define RL_NO_NETDEV ((struct rl_netdev){.control = -1, .claim = -1, .watcher = -1})

/* Finds the interface, claims it, brings it up, and gives the port its MTU and MAC address. */
int rl_netdev_open(struct rl_netdev *netdev, const char *name, struct rl_port *port);

/* Keeps the kernel's own stack from hearing or saying anything on it, whatever addresses it has. */
int rl_netdev_silence(struct rl_netdev *netdev, const char *name);

/* Safe after a failed open. */
void rl_netdev_release(struct rl_netdev *netdev);

/* Whether one that was silenced has since left the namespace, even if another now has its index. */
bool rl_netdev_is_gone(const struct rl_netdev *netdev);

/* IFF_UP, IFF_RUNNING and so on, or -1 if it has left the namespace. */
int rl_netdev_flags(const struct rl_netdev *netdev);
bool rl_netdev_is_running(const struct rl_netdev *netdev);

int rl_netdev_set_mtu(const struct rl_netdev *netdev, uint16_t mtu);

/* Fails, with the cure, if the interface's own MTU is below this. */
int rl_netdev_check_mtu(const struct rl_netdev *netdev, uint16_t mtu);

/* Records errno as the reason that `action` failed for this interface. */
int rl_netdev_fail(const char *action, const char *name);
