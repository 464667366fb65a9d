// Ports, wires, switches, and the load that benchmarks put on a port.
#include "native.hpp"

extern "C" {
#include "port/device.h"
#include "runtime/ports.h"
#include "testing/lab/switch.h"
#include "testing/lab/wire.h"
#include "testing/traffic/load.h"
}

#include <array>

namespace
{

using Wire = Handle<rl_wire, rl_wire_release>;
using Switch = Handle<rl_switch, rl_switch_destroy>;

py::object receive(const Port &port)
{
    std::array<char, RL_MAX_MTU + 64> frame;
    const size_t length = rl_port_receive_frame(port.get(), frame.data(), frame.size());

    return length ? py::object(py::bytes(frame.data(), length)) : py::none();
}

py::list list_duplicates(const Router &router)
{
    std::vector<rl_duplicate> duplicates;
    py::list rows;

    rl_router_list_duplicates(router.get(), append<rl_duplicate>, &duplicates);
    for (const rl_duplicate &duplicate : duplicates)
        rows.append(py::make_tuple(duplicate.interface, from_addr(duplicate.addr),
                                   py::bytes(reinterpret_cast<const char *>(duplicate.rival), 6)));
    return rows;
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

// The wire is locked while its frames are visited, so Python objects are made afterwards.
using Records = std::vector<std::tuple<uint64_t, uint64_t, std::string, unsigned, int>>;

void add_record(void *records, const rl_wire_record *record)
{
    static_cast<Records *>(records)->emplace_back(
        record->order, record->time, std::string(reinterpret_cast<const char *>(record + 1), record->kept),
        record->length, record->fate);
}

py::list from_records(const Records &records)
{
    py::list rows;

    for (const auto &[order, time, frame, length, fate] : records)
        rows.append(py::make_tuple(order, time, py::bytes(frame), length, fate));
    return rows;
}

void bind_wire(py::module_ &module)
{
    py::class_<Wire>(module, "Wire")
        .def(py::init([](bool real_time, uint64_t seed) { return Wire(rl_wire_create(real_time, seed)); }),
             "real_time"_a = false, "seed"_a = 0)
        .def("open", [](const Wire &wire, bool end) { return Port(rl_wire_open_end(wire.get(), end)); })
        .def("set_up", [](const Wire &wire, bool up) { rl_wire_set_up(wire.get(), up); })
        .def("set_paused", [](const Wire &wire, bool paused) { rl_wire_set_paused(wire.get(), paused); })
        .def("advance", [](const Wire &wire, uint64_t now) { return rl_wire_advance(wire.get(), now); })
        .def("set_faults",
             [](const Wire &wire, bool end, double loss, double duplicate, double reorder, uint64_t delay,
                uint64_t jitter, double bandwidth) {
                 const rl_wire_faults faults = {loss, duplicate, reorder, delay, jitter, bandwidth};

                 rl_wire_set_faults(wire.get(), end, &faults);
             })
        .def("lose", [](const Wire &wire, bool end, uint64_t after,
                        uint64_t count) { rl_wire_lose(wire.get(), end, after, count); })
        .def("counters",
             [](const Wire &wire, bool end) {
                 const rl_wire_counters counters = rl_wire_count(wire.get(), end);

                 return py::make_tuple(counters.sent, counters.lost, counters.duplicated, counters.reordered);
             })
        .def("recent",
             [](const Wire &wire, bool end) {
                 Records records;

                 rl_wire_list_recent(wire.get(), end, add_record, &records);
                 return from_records(records);
             })
        .def("set_capturing",
             [](const Wire &wire, bool end, bool on) { rl_wire_set_capturing(wire.get(), end, on); })
        .def("take_captured",
             [](const Wire &wire, bool end) {
                 Records records;
                 const uint64_t missed = rl_wire_take_captured(wire.get(), end, add_record, &records);

                 return py::make_tuple(from_records(records), missed);
             })
        .def("close", &Wire::close);
}

void set_switch_port(const Switch &self, uint8_t number, Port *port, uint16_t untagged,
                     std::string_view tagged)
{
    rl_switch_vlans vlans = {untagged, {}};

    std::copy_n(tagged.begin(), std::min(tagged.size(), sizeof(vlans.tagged)), vlans.tagged);
    rl_switch_set_port(self.get(), number, port ? port->release() : nullptr, &vlans);
}

py::list list_stations(const Switch &self, uint64_t now)
{
    std::vector<rl_station> stations;
    py::list rows;

    rl_switch_list_stations(self.get(), now, append<rl_station>, &stations);
    for (const rl_station &station : stations)
        rows.append(py::make_tuple(station.vlan, py::bytes(reinterpret_cast<const char *>(station.mac), 6),
                                   station.port));
    return rows;
}

void bind_switch(py::module_ &module)
{
    py::class_<Switch>(module, "Switch")
        .def(py::init(
            [](bool real_time, uint64_t ageing) { return Switch(rl_switch_create(real_time, ageing)); }))
        .def("set_port", set_switch_port)
        .def("step", [](const Switch &self, uint64_t now) { return rl_switch_step(self.get(), now); })
        .def("stations", list_stations)
        .def("drops",
             [](const Switch &self) {
                 const rl_switch_drops drops = rl_switch_count_drops(self.get());

                 return py::make_tuple(drops.vlan, drops.full);
             })
        .def("close", &Switch::close);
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
        .def(
            "set_mtu", [](const Port &port, uint16_t mtu) { check(rl_port_set_mtu(port.get(), mtu)); },
            WithoutGil())
        .def("arm", [](const Port &port) { return rl_port_arm(port.get()); })
        .def("close", &Port::close, WithoutGil());

    bind_wire(module);
    bind_switch(module);

    router
        .def("add_port", [](const Router &self, uint8_t number,
                            Port &port) { rl_router_add_port(self.get(), number, port.release()); })
        .def(
            "replace_port",
            [](const Router &self, uint8_t number, Port &port) {
                rl_router_replace_port(self.get(), number, port.release());
            },
            WithoutGil())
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
        .def(
            "follow_links", [](const Router &self) { rl_router_follow_links(self.get()); }, WithoutGil())
        .def("port_failure",
             [](const Router &self, uint8_t number) -> std::optional<std::string> {
                 const char *failure = rl_router_port_failure(self.get(), number);

                 return failure ? std::optional<std::string>(failure) : std::nullopt;
             })
        .def("list_duplicates", list_duplicates)
        .def("start_load", start_load)
        .def("stop_load", stop_load);
}
