/*
 * A router whose only feature is a probe. It has one interface, 10.0.0.1/24, and a route to 203/8
 * by 10.0.0.2.
 *
 * Each line of input is a time in seconds and perhaps a frame in hexadecimal. The output has a line for each
 * point that is passed, and for each frame that leaves.
 */
#include "base/eal.h"
#include "base/error.h"
#include "pipeline/vector.h"
#include "runtime/ports.h"
#include "testing/lab/wire.h"

#include <stdio.h>
#include <stdlib.h>

#define ALARM (7 * RL_SECOND)

/* The probe's own data: what [prerouting] writes. */
static uint8_t first_byte, staged_byte;

static void rewrite(struct rl_vector *vector, const char *point, size_t offset, uint8_t value)
{
    for (unsigned i = 0; i < vector->count; i++) {
        puts(point);
        vector->headers[i][offset] = value;
        rl_ip4_set_checksum(vector->headers[i]);
    }
}

static void prerouting(struct rl_core *core __rte_unused, struct rl_vector *vector,
                       enum rl_family family __rte_unused)
{
    rewrite(vector, "prerouting", RL_IP4(dst_addr), first_byte);
}

static void forward(struct rl_core *core __rte_unused, struct rl_vector *vector,
                    enum rl_family family __rte_unused)
{
    rewrite(vector, "forward", RL_IP4(packet_id) + 1, 77);
}

static void postrouting(struct rl_core *core __rte_unused, struct rl_vector *vector,
                        enum rl_family family __rte_unused)
{
    rewrite(vector, "postrouting", RL_IP4(type_of_service), 0x20);
}

static unsigned timer(struct rl_core *core, uint64_t *deadline)
{
    static bool rung;

    if (core->index != 0 || rung)
        return 0;
    rung = core->now >= ALARM;
    if (rung)
        printf("timer at %lu\n", core->now / RL_SECOND);
    else
        *deadline = RTE_MIN(*deadline, ALARM);
    return rung;
}

/* The interface's mark says whether the probe is at [postrouting], which takes packets off the fast path. */
static bool unmarked(const struct rl_interface *interface)
{
    return interface->origin.iif && !interface->origin.mark;
}

static bool any(const struct rl_interface *interface __rte_unused)
{
    return true;
}

static int prepare(struct rl_plane *plane __rte_unused)
{
    return staged_byte != 0;
}

static void publish(struct rl_plane *plane)
{
    first_byte = plane->state.paused ? staged_byte : 0;
}

static void finish(struct rl_plane *plane __rte_unused)
{
    staged_byte = 0;
}

static const struct rl_feature early = {.rewrites = true,
                                        .at[RL_POINT_PREROUTING].packets = prerouting,
                                        .at[RL_POINT_FORWARD].packets = forward,
                                        .at[RL_POINT_TIMER].timer = timer,
                                        .wanted_by = any,
                                        .prepare = prepare,
                                        .publish = publish,
                                        .finish = finish};
static const struct rl_feature late = {
    .rewrites = true, .at[RL_POINT_POSTROUTING].packets = postrouting, .wanted_by = unmarked};
const struct rl_feature *const rl_feature_list[] = {&early, &late, NULL};

static void require(bool holds)
{
    if (!holds) {
        puts(rl_error_text());
        exit(1);
    }
}

static void configure(struct rl_router *router, uint32_t mark)
{
    const struct rl_prefix own = {{{10, 0, 0, 1}, RL_IP4}, 24};
    const struct rl_member_spec gateway = {1, {{10, 0, 0, 2}, RL_IP4}, 1};
    const struct rl_interface_spec interfaces[] = {
        {.port = RL_NO_PORT, .table = RL_TABLE_MAIN, .up = true, .type = "loopback"},
        {1, .mtu = 1500, .table = RL_TABLE_MAIN, .mark = mark, .mac = {2, 0, 0, 0, 0, 1}, .up = true,
         .addresses = &own, 1, .type = "port"},
    };
    const struct rl_rule_spec rule = {.families = {true, true}, .argument = RL_TABLE_MAIN, .suppress = -1};
    const int64_t group = rl_router_create_group(router, &(struct rl_group_spec){.members = &gateway, 1});
    const struct rl_route route = {{{{203}, RL_IP4}, 8}, RL_TABLE_MAIN, 0, group};

    require(!rl_router_stage_interface(router, &interfaces[0]) &&
            !rl_router_stage_interface(router, &interfaces[1]) && !rl_router_stage_rules(router, &rule, 1) &&
            rl_router_stage_route(router, RL_ROUTE_ADD, &route) > 0 && !rl_router_prepare(router, true));
    rl_router_publish(router);

    /* Its data changes in a pause, though nothing else does, and not if the transaction is rolled back. */
    staged_byte = 203;
    require(!rl_router_prepare(router, true));
    rl_router_publish(router);
    staged_byte = 99;
    require(!rl_router_prepare(router, true));
    rl_router_roll_back(router);
}

static void run_until(struct rl_router *router, struct rl_port *peer, uint64_t end)
{
    static uint64_t now;
    uint8_t frame[RL_MAX_FRAME];

    while (true) {
        while (rl_router_step(router, now))
            continue;
        for (size_t length; (length = rl_port_receive_frame(peer, frame, sizeof(frame))); puts(""))
            for (size_t i = 0; i < length; i++)
                printf("%02x", frame[i]);
        if (now >= end)
            return;
        now = RTE_MIN(end, rl_router_deadline(router));
    }
}

int main(int count, char **arguments)
{
    const unsigned rates[RL_PUNT_QUEUES] = {1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000};
    char line[1024];

    require(count == 2 && !rl_eal_start(RL_MEMORY_SMALL, 128));

    struct rl_router *router =
        rl_router_create(&(struct rl_router_settings){1, .virtual_time = true, .punt_rates = rates});
    struct rl_wire *wire = rl_wire_create(false, 0);
    struct rl_port *peer = rl_wire_open_end(wire, 1);

    rl_router_add_port(router, 0, rl_wire_open_end(wire, 0));
    configure(router, strtoul(arguments[1], NULL, 10));
    while (fgets(line, sizeof(line), stdin)) {
        char *hex;
        const uint64_t time = strtoul(line, &hex, 10) * RL_SECOND;
        uint8_t frame[sizeof(line) / 2];
        size_t length = 0;

        run_until(router, peer, time);
        for (hex++; hex[0] && hex[1]; hex += 2)
            frame[length++] = strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
        if (length)
            rl_port_send_frame(peer, frame, length);
        run_until(router, peer, time);
    }
    rl_router_destroy(router);
    rl_port_close(peer);
    rl_wire_release(wire);
    return 0;
}
