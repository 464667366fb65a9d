// A router's life, transactions, interfaces, neighbours, counters and traces.
#include "native.hpp"

CROSSES_AS_TUPLE(rl_counters, it.forwarded, it.delivered, it.slow_path,
                 std::vector(std::begin(it.drops), std::end(it.drops)));
CROSSES_AS_TUPLE(rl_interface_counters, it.rx.packets, it.rx.bytes, it.tx.packets, it.tx.bytes);
CROSSES_AS_TUPLE(rl_trace_step, it.rule, +it.outcome, it.table, given(it.has_route, it.route),
                 std::string(it.detail));

namespace
{

Router create(unsigned workers, const std::vector<int> &cpus, bool virtual_time, unsigned simd, bool handoff,
              uint64_t seed, const std::array<unsigned, RL_PUNT_QUEUES> &punt_rates)
{
    if (!workers || workers > RL_MAX_WORKERS || (!cpus.empty() && cpus.size() != workers))
        throw py::value_error("impossible number of workers");

    const rl_router_settings settings = {workers,          cpus.empty() ? nullptr : cpus.data(),
                                         virtual_time,     static_cast<rl_simd>(simd),
                                         handoff,          seed,
                                         punt_rates.data()};

    return Router(rl_router_create(&settings));
}

void stage_interface(const Router &router, uint16_t id, std::optional<uint8_t> port, uint16_t parent,
                     uint16_t vlan, uint16_t outer_vlan, uint16_t mtu, uint16_t vrf, uint32_t table,
                     uint32_t mark, Bytes mac, bool up, int urpf, bool urpf_allow_default,
                     const std::vector<rl_prefix> &addresses,
                     const std::tuple<int, uint16_t, bool, bool, bool, bool> &twin, const char *type,
                     Bytes settings, uint16_t master)
{
    const auto [rp_filter, mtu6, answers_arp, skips_dad, lacks_ip6, apart] = twin;
    rl_interface_spec spec = {
        id,
        port ? uint16_t{*port} : uint16_t{RL_NO_PORT},
        parent,
        vlan,
        outer_vlan,
        mtu,
        vrf,
        table,
        mark,
        {},
        up,
        urpf_allow_default,
        static_cast<rl_urpf>(urpf),
        addresses.data(),
        static_cast<unsigned>(addresses.size()),
        {static_cast<rl_urpf>(rp_filter), mtu6, answers_arp, skips_dad, lacks_ip6, apart},
        type,
        {},
        master};

    if (settings.size() > sizeof(spec.settings))
        throw py::value_error("the settings are too long");
    std::copy(settings.begin(), settings.end(), spec.settings);
    memcpy(spec.mac, to_mac(mac), sizeof(spec.mac));
    check(rl_router_stage_interface(router.get(), &spec));
}

void stage_neighbour(const Router &router, uint16_t interface, rl_addr address, std::optional<Bytes> mac,
                     bool learned)
{
    check(
        rl_router_stage_neighbour(router.get(), interface, &address, mac ? to_mac(*mac) : nullptr, learned));
}

int start_echo(const Router &router, rl_addr dst, rl_addr src, rl_addr gateway, uint16_t interface,
               uint16_t id, uint16_t sequence, uint16_t size, int pipe)
{
    const rl_echo_spec spec = {dst, src, gateway, interface, id, sequence, size, pipe};

    return check(rl_router_start_echo(router.get(), &spec));
}

// Filled in while the data plane holds its locks, so no Python object is made until afterwards.
struct Trace : rl_trace {
    std::vector<rl_trace_step> steps;
    std::vector<std::string> frames;
};

Trace trace(const Router &router, Bytes frame, uint16_t iif, uint16_t oif, uint16_t vrf, uint32_t table,
            std::optional<uint32_t> mark)
{
    Trace seen = {};

    std::tie(seen.iif, seen.oif, seen.vrf, seen.table) = std::tie(iif, oif, vrf, table);
    seen.mark = mark ? int64_t{*mark} : RL_ANY;
    seen.context = &seen;
    seen.on_step = [](void *self, const rl_trace_step *step) {
        static_cast<Trace *>(self)->steps.push_back(*step);
    };
    seen.on_frame = [](void *self, const uint8_t *bytes, size_t length) {
        static_cast<Trace *>(self)->frames.emplace_back(bytes, bytes + length);
    };
    check(rl_router_trace(router.get(), &seen, frame.raw(), frame.size()));
    return seen;
}

// By reason, leaving out those that are 0.
std::map<unsigned, uint64_t> interface_drops(const Router &router, uint16_t id)
{
    const rl_counters counters = rl_router_interface_drops(router.get(), id);
    std::map<unsigned, uint64_t> drops;

    for (unsigned reason = 0; reason < RL_DROP_COUNT; reason++)
        if (counters.drops[reason])
            drops[reason] = counters.drops[reason];
    return drops;
}

void bind_router(py::module_ &module, py::class_<Router> &router)
{
    py::class_<Trace>(module, "Trace")
        .def_readonly("local", &Trace::local)
        .def_readonly("kernel", &Trace::kernel)
        .def_readonly("steps", &Trace::steps)
        .def_property_readonly("drop", [](const Trace &it) { return +it.drop; })
        .def_property_readonly("member", [](const Trace &it) { return given(it.has_member, it.member); })
        .def_property_readonly("neighbour",
                               [](const Trace &it) { return given(it.has_neighbour, it.neighbour); })
        .def_property_readonly(
            "frames",
            [](const Trace &it) { return std::vector<py::bytes>(it.frames.begin(), it.frames.end()); })
        .def_property_readonly("icmp", [](const Trace &it) {
            return given(it.has_icmp, std::pair(it.icmp_type, it.icmp_code));
        });
    router
        .def(py::init(&create), "workers"_a, "cpus"_a, "virtual_time"_a, "simd"_a, "handoff"_a, "seed"_a,
             "punt_rates"_a)
        .def("close", &Router::close, WithoutGil())
        .def("step", Router::method(rl_router_step))
        .def("now", Router::method(rl_router_now))
        .def("deadline", Router::method(rl_router_deadline))
        .def("link_events", Router::method(rl_router_link_events))
        .def("lock", Router::method(rl_router_lock), WithoutGil())
        .def("unlock", Router::method(rl_router_unlock))
        .def("stage_interface", stage_interface, "id"_a, "port"_a, "parent"_a, "vlan"_a, "outer_vlan"_a,
             "mtu"_a, "vrf"_a, "table"_a, "mark"_a, "mac"_a, "up"_a, "urpf"_a, "urpf_allow_default"_a,
             "addresses"_a, "twin"_a, "type"_a, "settings"_a, "master"_a)
        .def("stage_interface_removal", Router::method(rl_router_stage_interface_removal))
        .def("set_starting", Router::method(rl_router_set_starting))
        .def("prepare", Router::method(rl_router_prepare), WithoutGil())
        .def("publish", Router::method(rl_router_publish), WithoutGil())
        .def("roll_back", Router::method(rl_router_roll_back), WithoutGil())
        .def("stage_neighbour", stage_neighbour, "interface"_a, "address"_a, "mac"_a, "learned"_a = false)
        .def("list_neighbours", Router::lister(rl_router_list_neighbours))
        .def("is_running", Router::method(rl_router_is_running))
        .def("trace", trace, "frame"_a, "iif"_a, "oif"_a, "vrf"_a, "table"_a, "mark"_a)
        .def("listen", Router::method(rl_router_listen), WithoutGil())
        .def("take_lost_notices", Router::method(rl_router_take_lost_notices))
        .def("follow_carriers", Router::method(rl_router_follow_carriers), WithoutGil())
        .def("start_echo", start_echo, "dst"_a, "src"_a, "gateway"_a, "interface"_a, "id"_a, "sequence"_a,
             "size"_a, "pipe"_a)
        .def("forget_echo", Router::method(rl_router_forget_echo), WithoutGil())
        .def("counters", Router::method(rl_router_counters))
        .def("worker_packets", Router::method(rl_router_worker_packets))
        .def("interface_counters", Router::method(rl_router_interface_counters))
        .def("interface_drops", interface_drops)
        .def("rule_counters", Router::method(rl_router_rule_counters));
}

const Part router_part(bind_router);

} // namespace
