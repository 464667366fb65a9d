// A router's life, transactions, interfaces, neighbours, counters and traces.
#include "native.hpp"

#include <optional>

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

void stage_interface(const Router &router, uint16_t id, std::optional<uint8_t> port, uint16_t vlan,
                     uint16_t mtu, uint16_t vrf, uint32_t table, uint32_t mark, const std::string &mac,
                     bool up, int urpf, bool urpf_allow_default, const std::vector<Prefix> &addresses,
                     const std::tuple<int, uint16_t, bool, bool, bool> &twin, const std::string &type,
                     const std::string &settings)
{
    const auto [rp_filter, mtu6, answers_arp, skips_dad, apart] = twin;
    std::vector<rl_prefix> prefixes(addresses.size());
    rl_interface_spec spec = {id,
                              port ? uint16_t{*port} : uint16_t{RL_NO_PORT},
                              vlan,
                              mtu,
                              vrf,
                              table,
                              mark,
                              {},
                              up,
                              urpf_allow_default,
                              static_cast<rl_urpf>(urpf),
                              prefixes.data(),
                              static_cast<unsigned>(prefixes.size()),
                              {static_cast<rl_urpf>(rp_filter), mtu6, answers_arp, skips_dad, apart},
                              type.c_str(),
                              {}};

    if (settings.size() > sizeof(spec.settings))
        throw py::value_error("the settings are too long");
    std::copy(settings.begin(), settings.end(), spec.settings);
    std::transform(addresses.begin(), addresses.end(), prefixes.begin(), to_prefix);
    memcpy(spec.mac, to_mac(mac), sizeof(spec.mac));
    check(rl_router_stage_interface(router.get(), &spec));
}

void stage_neighbour(const Router &router, uint16_t interface, const std::string &address,
                     const std::optional<std::string> &mac)
{
    const rl_addr addr = to_addr(address);

    check(rl_router_stage_neighbour(router.get(), interface, &addr, mac ? to_mac(*mac) : nullptr));
}

py::tuple from_neighbour(const rl_neighbour &neighbour)
{
    const py::bytes mac(reinterpret_cast<const char *>(neighbour.mac),
                        neighbour.resolved ? sizeof(neighbour.mac) : 0);

    return py::make_tuple(neighbour.interface, from_addr(neighbour.addr), static_cast<int>(neighbour.state),
                          mac);
}

py::list list_neighbours(const Router &router)
{
    std::vector<rl_neighbour> neighbours;
    py::list described;

    rl_router_list_neighbours(router.get(), append<rl_neighbour>, &neighbours);
    for (const rl_neighbour &neighbour : neighbours)
        described.append(from_neighbour(neighbour));
    return described;
}

int start_echo(const Router &router, const std::string &dst, const std::string &src,
               const std::string &gateway, uint16_t interface, uint16_t id, uint16_t sequence, uint16_t size,
               int pipe)
{
    const rl_echo_spec spec = {to_addr(dst), to_addr(src), to_addr(gateway), interface, id, sequence,
                               size,         pipe};

    return check(rl_router_start_echo(router.get(), &spec));
}

py::tuple counters(const Router &router)
{
    const rl_counters total = rl_router_counters(router.get());

    return py::make_tuple(total.forwarded, total.delivered,
                          std::vector(std::begin(total.drops), std::end(total.drops)));
}

// Filled in while the data plane holds its locks, so no Python object is made until afterwards.
struct Trace {
    rl_trace result;
    std::vector<rl_trace_step> steps;
    std::vector<std::string> frames;
};

Trace trace(const Router &router, std::string_view frame, uint16_t iif, uint16_t oif, uint16_t vrf,
            uint32_t table, std::optional<uint32_t> mark)
{
    Trace seen = {};
    rl_trace &request = seen.result;

    request.iif = iif;
    request.oif = oif;
    request.vrf = vrf;
    request.table = table;
    request.mark = mark ? int64_t{*mark} : RL_ANY;
    request.context = &seen;
    request.on_step = [](void *context, const rl_trace_step *step) {
        static_cast<Trace *>(context)->steps.push_back(*step);
    };
    request.on_frame = [](void *context, const uint8_t *bytes, size_t length) {
        static_cast<Trace *>(context)->frames.emplace_back(bytes, bytes + length);
    };
    check(rl_router_trace(router.get(), &request, reinterpret_cast<const uint8_t *>(frame.data()),
                          frame.size()));
    return seen;
}

py::object present(bool there, const py::object &value)
{
    return there ? value : py::none();
}

void bind_trace(py::module_ &module)
{
    py::class_<Trace>(module, "Trace")
        .def_property_readonly("drop", [](const Trace &self) { return static_cast<int>(self.result.drop); })
        .def_property_readonly("local", [](const Trace &self) { return self.result.local; })
        .def_property_readonly("kernel", [](const Trace &self) { return self.result.kernel; })
        .def_property_readonly(
            "steps",
            [](const Trace &self) {
                py::list steps;

                for (const rl_trace_step &step : self.steps)
                    steps.append(py::make_tuple(step.rule, static_cast<int>(step.outcome), step.table,
                                                present(step.has_route, from_route(step.route))));
                return steps;
            })
        .def_property_readonly("member",
                               [](const Trace &self) {
                                   const rl_member_spec &member = self.result.member;

                                   return present(
                                       self.result.has_member,
                                       py::make_tuple(member.interface, from_addr(member.gateway)));
                               })
        .def_property_readonly("neighbour",
                               [](const Trace &self) {
                                   return present(self.result.has_neighbour,
                                                  from_neighbour(self.result.neighbour));
                               })
        .def_property_readonly(
            "frames",
            [](const Trace &self) { return std::vector<py::bytes>(self.frames.begin(), self.frames.end()); })
        .def_property_readonly("icmp", [](const Trace &self) {
            return present(self.result.has_icmp,
                           py::make_tuple(self.result.icmp_type, self.result.icmp_code));
        });
}

// A method for a C function that takes the router and plain values.
template <typename Result, typename... Arguments> auto method(Result (*function)(rl_router *, Arguments...))
{
    return [function](const Router &router, Arguments... arguments) {
        return function(router.get(), arguments...);
    };
}

} // namespace

void bind_router(py::module_ &module, py::class_<Router> &router)
{
    bind_trace(module);
    router
        .def(py::init(&create), "workers"_a, "cpus"_a, "virtual_time"_a, "simd"_a, "handoff"_a, "seed"_a,
             "punt_rates"_a)
        .def("close", &Router::close, WithoutGil())
        .def("step", method(rl_router_step))
        .def("deadline", [](const Router &self) { return rl_router_deadline(self.get()); })
        .def("link_events", [](const Router &self) { return rl_router_link_events(self.get()); })
        .def("lock", method(rl_router_lock), WithoutGil())
        .def("unlock", method(rl_router_unlock))
        .def("stage_interface", stage_interface, "id"_a, "port"_a, "vlan"_a, "mtu"_a, "vrf"_a, "table"_a,
             "mark"_a, "mac"_a, "up"_a, "urpf"_a, "urpf_allow_default"_a, "addresses"_a, "twin"_a, "type"_a,
             "settings"_a)
        .def(
            "stage_interface_removal",
            [](const Router &self, uint16_t id) { check(rl_router_stage_interface_removal(self.get(), id)); })
        .def(
            "prepare", [](const Router &self, bool atomic) { check(rl_router_prepare(self.get(), atomic)); },
            WithoutGil())
        .def("publish", method(rl_router_publish), WithoutGil())
        .def("roll_back", method(rl_router_roll_back), WithoutGil())
        .def("stage_neighbour", stage_neighbour)
        .def("list_neighbours", list_neighbours)
        .def("is_running", method(rl_router_is_running))
        .def("trace", trace, "frame"_a, "iif"_a, "oif"_a, "vrf"_a, "table"_a, "mark"_a)
        .def("listen", method(rl_router_listen), WithoutGil())
        .def("take_lost_notices", method(rl_router_take_lost_notices))
        .def("follow_carriers", method(rl_router_follow_carriers), WithoutGil())
        .def("start_echo", start_echo, "dst"_a, "src"_a, "gateway"_a, "interface"_a, "id"_a, "sequence"_a,
             "size"_a, "pipe"_a)
        .def("forget_echo", method(rl_router_forget_echo), WithoutGil())
        .def("counters", counters)
        .def("slow_path_packets", [](const Router &self) { return rl_router_counters(self.get()).slow_path; })
        .def("worker_packets", method(rl_router_worker_packets))
        .def("interface_counters",
             [](const Router &self, uint16_t interface) {
                 const rl_interface_counters total = rl_router_interface_counters(self.get(), interface);

                 return py::make_tuple(total.rx.packets, total.rx.bytes, total.tx.packets, total.tx.bytes);
             })
        .def("rule_counters", [](const Router &self, uint32_t counter) {
            const rl_tally total = rl_router_rule_counters(self.get(), counter);

            return py::make_tuple(total.packets, total.bytes);
        });
}
