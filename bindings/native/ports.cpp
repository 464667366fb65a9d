// Ports, and the load that benchmarks put on one.
#include "native.hpp"

extern "C" {
#include "port/device.h"
#include "runtime/ports.h"
#include "testing/traffic/load.h"
}

CROSSES_AS_TUPLE(rl_duplicate, it.interface, it.addr, Bytes(it.rival, sizeof(it.rival)));

namespace
{

std::optional<py::bytes> receive(const Port &port)
{
    std::array<char, RL_MAX_MTU + 64> frame;
    const size_t length = rl_port_receive_frame(port.get(), frame.data(), frame.size());

    return given(length, py::bytes(frame.data(), length));
}

// The caller keeps the load's memory until it has stopped it.
void start_load(const Router &router, uint16_t port, const py::buffer &block)
{
    const int device = rl_port_device_id(rl_router_port(router.get(), port));

    if (device < 0 || !rl_load_start(static_cast<rl_load *>(block.request(true).ptr), device))
        throw py::value_error("a load needs a DPDK device with few queues");
}

void stop_load(const Router &router, uint16_t port, const py::buffer &block)
{
    auto *load = static_cast<rl_load *>(block.request(true).ptr);

    rl_load_stop(load, rl_port_device_id(rl_router_port(router.get(), port)));
    rl_router_synchronise(router.get());
    rl_load_release(load);
}

void configure_port(const Router &router, uint8_t number, uint16_t mtu, bool down, uint32_t speed, bool fixed,
                    unsigned fec)
{
    const rl_link_settings link = {down, speed, fixed, fec};

    check(rl_router_configure_port(router.get(), number, mtu, &link));
}

void set_filter(const Router &router, uint8_t number, Bytes unicast, Bytes multicast,
                const std::vector<uint16_t> &vlans)
{
    const rl_port_filter filter = {unicast.raw(),        multicast.raw(), unicast.size() / 6,
                                   multicast.size() / 6, vlans.data(),    vlans.size()};

    check(rl_port_set_filter(rl_router_port(router.get(), number), &filter));
}

auto report_port(const Router &router, uint8_t number)
{
    using Counters = std::map<std::string, uint64_t>;
    rl_port_report it = {};
    Counters counters;
    const bool known = rl_port_describe(
        rl_router_port(router.get(), number), &it,
        [](void *all, const char *name, uint64_t value) { (*static_cast<Counters *>(all))[name] = value; },
        &counters);

    return given(known, std::tuple(it.speed, it.full_duplex, it.rx_errors, it.tx_errors, counters));
}

void bind_ports(py::module_ &module, py::class_<Router> &router)
{
    py::class_<Port>(module, "Port")
        .def_static("device", Port::maker(rl_port_open_device), WithoutGil())
        .def_static("logical", Port::maker(rl_port_open_logical))
        .def_static("packet", Port::maker(rl_port_open_packet), WithoutGil())
        .def_static("tap", Port::maker(rl_port_open_tap), WithoutGil())
        .def_static("xdp", Port::maker(rl_port_open_xdp), WithoutGil())
        .def_property_readonly("mtu", [](const Port &port) { return port.get()->mtu; })
        .def_property_readonly("mac", [](const Port &port) { return Bytes(port.get()->mac, 6); })
        .def("send",
             [](const Port &port, Bytes it) { return rl_port_send_frame(port.get(), it.data(), it.size()); })
        .def("receive", receive)
        .def("set_mtu", Port::method(rl_port_set_mtu), WithoutGil())
        .def("arm", [](const Port &port) { return rl_port_arm(port.get()); })
        .def("close", &Port::close, WithoutGil());

    const auto taking = [](auto function) {
        return [function](const Router &self, uint8_t number, Port &port) {
            function(self.get(), number, port.release());
        };
    };

    router.def("add_port", taking(rl_router_add_port))
        .def("replace_port", taking(rl_router_replace_port), WithoutGil())
        .def("remove_port", Router::method(rl_router_remove_port), WithoutGil())
        .def("configure_port", configure_port, WithoutGil())
        .def("needs_filter",
             [](const Router &self, uint8_t number) {
                 return rl_port_needs_filter(rl_router_port(self.get(), number));
             })
        .def("set_filter", set_filter, WithoutGil())
        .def("report_port", report_port, WithoutGil())
        .def("set_twin", Router::method(rl_router_set_twin), WithoutGil())
        .def("follow_links", Router::method(rl_router_follow_links), WithoutGil())
        .def("port_failure",
             [](const Router &self, uint8_t number) {
                 const char *failure = rl_router_port_failure(self.get(), number);

                 return given(failure, failure);
             })
        .def("list_duplicates", Router::lister(rl_router_list_duplicates))
        .def("start_load", start_load)
        .def("stop_load", stop_load);
}

const Part ports_part(bind_ports);

} // namespace
