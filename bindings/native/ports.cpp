// Ports, wires, and the load that benchmarks put on a port.
#include "native.hpp"

extern "C" {
#include "traffic/load.h"
}

#include <array>

namespace
{

using Wire = Handle<rl_wire, rl_wire_release>;
using Load = Handle<rl_load, rl_load_free>;

const uint8_t *bytes_of(std::string_view text)
{
    return reinterpret_cast<const uint8_t *>(text.data());
}

py::object receive(const Port &port)
{
    std::array<char, RL_MAX_MTU + 64> frame;
    const size_t length = rl_port_receive_frame(port.get(), frame.data(), frame.size());

    return length ? py::object(py::bytes(frame.data(), length)) : py::none();
}

Load start_load(const Router &router, uint16_t port, std::string_view frame, std::string_view patches,
                size_t patch_length, size_t offset)
{
    const size_t count = patch_length ? patches.size() / patch_length : 0;
    const rl_load_spec spec = {bytes_of(frame), frame.size(), bytes_of(patches), count, patch_length, offset};

    return Load(rl_load_start(rl_router_port(router.get(), port), &spec));
}

void stop_load(const Router &router, Load &load)
{
    rl_load_stop(load.get());
    rl_router_synchronise(router.get());
    load.close();
}

} // namespace

void bind_ports(py::module_ &module, py::class_<Router> &router)
{
    py::class_<Port>(module, "Port")
        .def_static(
            "device",
            [](const char *arguments, unsigned workers) {
                return Port(rl_port_open_device(arguments, workers));
            },
            WithoutGil())
        .def_static(
            "packet",
            [](const char *name, unsigned workers) { return Port(rl_port_open_packet(name, workers)); },
            WithoutGil())
        .def_static(
            "tap", [](const char *name, unsigned workers) { return Port(rl_port_open_tap(name, workers)); },
            WithoutGil())
        .def_static(
            "xdp", [](const char *name) { return Port(rl_port_open_xdp(name)); }, WithoutGil())
        .def_property_readonly("mtu", [](const Port &port) { return port.get()->mtu; })
        .def_property_readonly(
            "mac",
            [](const Port &port) { return py::bytes(reinterpret_cast<const char *>(port.get()->mac), 6); })
        .def("send",
             [](const Port &port, std::string_view frame) {
                 return rl_port_send_frame(port.get(), frame.data(), frame.size());
             })
        .def("receive", receive)
        .def("close", &Port::close, WithoutGil());

    py::class_<Wire>(module, "Wire")
        .def(py::init([] { return Wire(rl_wire_create()); }))
        .def("open", [](const Wire &wire, bool end) { return Port(rl_wire_open_end(wire.get(), end)); })
        .def("set_up", [](const Wire &wire, bool up) { rl_wire_set_up(wire.get(), up); });

    py::class_<Load>(module, "Load").def("counts", [](const Load &load) {
        const rl_load_counts counts = rl_load_read(load.get());

        return py::make_tuple(counts.offered, counts.transmitted, counts.sampled, counts.faulty);
    });

    router
        .def("add_port", [](const Router &self, uint8_t number,
                            Port &port) { rl_router_add_port(self.get(), number, port.release()); })
        .def(
            "remove_port",
            [](const Router &self, uint8_t number) { rl_router_remove_port(self.get(), number); },
            WithoutGil())
        .def(
            "set_mtu",
            [](const Router &self, uint8_t number, uint16_t mtu) {
                check(rl_router_set_mtu(self.get(), number, mtu));
            },
            WithoutGil())
        .def(
            "set_twin",
            [](const Router &self, uint16_t interface, int descriptor) {
                check(rl_router_set_twin(self.get(), interface, descriptor));
            },
            WithoutGil())
        .def("start_load", start_load)
        .def("stop_load", stop_load, WithoutGil());
}
