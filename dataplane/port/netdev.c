#include "port/netdev.h"

#include "base/error.h"

#include <rte_common.h>

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FILTER_PRIORITY 1U
#define FILTER_HANDLE 0x726c

int rl_netdev_fail(const char *action, const char *name)
{
    if (errno == EPERM || errno == EACCES)
        return rl_fail(EPERM,
                       "cannot %s %s without privilege; run as root, or with CAP_NET_ADMIN and CAP_NET_RAW",
                       action, name);
    return rl_fail(ENODEV, "cannot %s %s: %s", action, name, strerror(errno));
}

bool rl_netdev_is_gone(const struct rl_netdev *netdev)
{
    struct sockaddr_ll address = {0};
    socklen_t size = sizeof(address);

    return netdev->silenced && getsockname(netdev->watcher, (struct sockaddr *)&address, &size) == 0 &&
           address.sll_ifindex != netdev->index;
}

/* Interfaces can be renamed, so each request starts from the index. */
static int query(const struct rl_netdev *netdev, unsigned long command, struct ifreq *request)
{
    *request = (struct ifreq){.ifr_ifindex = netdev->index};
    if (rl_netdev_is_gone(netdev))
        return -1;
    return ioctl(netdev->control, SIOCGIFNAME, request) || ioctl(netdev->control, command, request) ? -1 : 0;
}

int rl_netdev_flags(const struct rl_netdev *netdev)
{
    struct ifreq request;

    return query(netdev, SIOCGIFFLAGS, &request) ? -1 : (uint16_t)request.ifr_flags;
}

bool rl_netdev_is_running(const struct rl_netdev *netdev)
{
    const int flags = rl_netdev_flags(netdev);

    return flags >= 0 && flags & IFF_RUNNING;
}

static int set_up(const struct rl_netdev *netdev, bool up)
{
    struct ifreq request;

    if (query(netdev, SIOCGIFFLAGS, &request))
        return -1;
    request.ifr_flags = (short)(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    return ioctl(netdev->control, SIOCSIFFLAGS, &request);
}

int rl_netdev_set_mtu(const struct rl_netdev *netdev, uint16_t mtu)
{
    struct ifreq request;

    if (query(netdev, SIOCGIFMTU, &request))
        return 0; /* it is another namespace's to configure now */
    request.ifr_mtu = mtu;
    return ioctl(netdev->control, SIOCSIFMTU, &request) ? rl_netdev_fail("set the MTU of", request.ifr_name)
                                                        : 0;
}

int rl_netdev_check_mtu(const struct rl_netdev *netdev, uint16_t mtu)
{
    struct ifreq request;

    if (query(netdev, SIOCGIFMTU, &request) || mtu <= request.ifr_mtu)
        return 0;
    return rl_fail(EINVAL, "%s itself has an MTU of %d; first run `ip link set %s mtu %u`", request.ifr_name,
                   request.ifr_mtu, request.ifr_name, mtu);
}

/* An abstract name belongs to the network namespace, as the index does, and goes with its process. */
static int claim(const struct rl_netdev *netdev, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int length =
        snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "routelet/port/%d", netdev->index);

    if (bind(netdev->claim, (struct sockaddr *)&address,
             offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0)
        return 0;
    return errno == EADDRINUSE ? rl_fail(EBUSY, "another port or router is using %s", name)
                               : rl_netdev_fail("claim", name);
}

int rl_netdev_open(struct rl_netdev *netdev, const char *name, struct rl_port *port)
{
    struct ifreq request;

    *netdev = (struct rl_netdev){
        .control = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
        .claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0),
        .watcher = -1,
        .index = (int)if_nametoindex(name),
    };
    if (!netdev->index)
        return rl_fail(ENODEV, "there is no interface %s; `ip link` lists them", name);
    if (query(netdev, SIOCGIFHWADDR, &request))
        return rl_netdev_fail("examine", name);
    if (request.ifr_hwaddr.sa_family != ARPHRD_ETHER)
        return rl_fail(ENODEV, "%s is not an Ethernet interface", name);
    if (claim(netdev, name))
        return -rl_error_code();
    memcpy(port->mac, request.ifr_hwaddr.sa_data, sizeof(port->mac));
    if (query(netdev, SIOCGIFMTU, &request))
        return rl_netdev_fail("examine", name);
    port->mtu = (uint16_t)RTE_MIN(request.ifr_mtu, RL_MAX_MTU);
    netdev->raised = !(rl_netdev_flags(netdev) & IFF_UP);
    return netdev->raised && set_up(netdev, true) ? rl_netdev_fail("bring up", name) : 0;
}

/*
 * The silence is a traffic-control filter on both hooks of a clsact qdisc. Packet and XDP sockets receive
 * before the ingress hook. An XDP socket transmits past the egress one, and our packet socket marks its
 * frames.
 */
struct tc_request {
    struct nlmsghdr header;
    struct tcmsg tc;
    struct rtattr kind_header;
    char kind[8];
    /* The rest is sent only to add a filter. */
    struct rtattr options_header;
    struct {
        struct rtattr length_header;
        uint16_t length, padding;
        struct rtattr program_header;
        struct sock_filter program[4];
        struct rtattr flags_header;
        uint32_t flags;
    } options;
};

static int tc_send(const struct rl_netdev *netdev, uint16_t type, uint16_t flags, struct tcmsg tc,
                   const char *kind)
{
    const bool egress = TC_H_MIN(tc.tcm_parent) == TC_H_MIN_EGRESS;
    struct tc_request request = {
        .header = {.nlmsg_len =
                       type == RTM_NEWTFILTER ? sizeof(request) : offsetof(struct tc_request, options_header),
                   .nlmsg_type = type,
                   .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags},
        .tc = tc,
        .kind_header = {RTA_LENGTH(sizeof(request.kind)), TCA_KIND},
        .options_header = {RTA_LENGTH(sizeof(request.options)), TCA_OPTIONS},
        .options = {.length_header = {RTA_LENGTH(sizeof(uint16_t)), TCA_BPF_OPS_LEN},
                    .length = RTE_DIM(request.options.program),
                    .program_header = {RTA_LENGTH(sizeof(request.options.program)), TCA_BPF_OPS},
                    .program = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK),
                                BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RL_OWN_MARK, 0, 1),
                                BPF_STMT(BPF_RET | BPF_K, egress ? TC_ACT_UNSPEC : TC_ACT_SHOT),
                                BPF_STMT(BPF_RET | BPF_K, TC_ACT_SHOT)},
                    .flags_header = {RTA_LENGTH(sizeof(uint32_t)), TCA_BPF_FLAGS},
                    .flags = TCA_BPF_FLAG_ACT_DIRECT},
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;

    request.tc.tcm_ifindex = netdev->index;
    (void)snprintf(request.kind, sizeof(request.kind), "%s", kind);
    if (send(netdev->control, &request, request.header.nlmsg_len, 0) < 0 ||
        recv(netdev->control, &reply, sizeof(reply), 0) < 0)
        return -1;
    errno = -reply.result.error;
    return errno ? -1 : 0;
}

static int tc_qdisc(const struct rl_netdev *netdev, uint16_t type, uint16_t flags)
{
    const struct tcmsg tc = {.tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0), .tcm_parent = TC_H_CLSACT};

    return tc_send(netdev, type, flags, tc, "clsact");
}

static int tc_filters(const struct rl_netdev *netdev, uint16_t type, uint16_t flags)
{
    for (uint32_t hook = TC_H_MIN_INGRESS; hook <= TC_H_MIN_EGRESS; hook++) {
        const struct tcmsg tc = {.tcm_handle = FILTER_HANDLE,
                                 .tcm_parent = TC_H_MAKE(TC_H_CLSACT, hook),
                                 .tcm_info = FILTER_PRIORITY << 16 | htons(ETH_P_ALL)};

        if (tc_send(netdev, type, flags, tc, "bpf"))
            return -1;
    }
    return 0;
}

int rl_netdev_silence(struct rl_netdev *netdev, const char *name)
{
    const struct sockaddr_ll address = {.sll_family = AF_PACKET, .sll_ifindex = netdev->index};

    /* With no protocol, it receives nothing. */
    netdev->watcher = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (netdev->watcher < 0 || bind(netdev->watcher, (const struct sockaddr *)&address, sizeof(address)))
        return rl_netdev_fail("watch", name);
    netdev->owns_qdisc = tc_qdisc(netdev, RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL) == 0;
    netdev->silenced = netdev->owns_qdisc || errno == EEXIST;
    if (!netdev->silenced || tc_filters(netdev, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_REPLACE))
        return rl_netdev_fail("silence the kernel's stack on", name);
    return 0;
}

void rl_netdev_release(struct rl_netdev *netdev)
{
    if (!rl_netdev_is_gone(netdev)) {
        if (netdev->raised)
            set_up(netdev, false);
        if (netdev->owns_qdisc)
            tc_qdisc(netdev, RTM_DELQDISC, 0);
        else if (netdev->silenced)
            tc_filters(netdev, RTM_DELTFILTER, 0);
    }
    if (netdev->watcher >= 0)
        close(netdev->watcher);
    if (netdev->control >= 0)
        close(netdev->control);
    if (netdev->claim >= 0)
        close(netdev->claim);
}
