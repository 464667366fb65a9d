// A lab's wires and switches.
#include "native.hpp"

extern "C" {
#include "testing/lab/switch.h"
#include "testing/lab/wire.h"
}

// The wire is locked while its frames are visited, so Python objects are made afterwards.
struct WireFrame {
    rl_wire_record record;
    std::string kept;
};

CROSSES_AS_TUPLE(WireFrame, it.record.order, it.record.time, py::bytes(it.kept), it.record.length,
                 +it.record.fate);
CROSSES_AS_TUPLE(rl_wire_counters, it.sent, it.lost, it.duplicated, it.reordered, it.depth, it.max_depth);
CROSSES_AS_TUPLE(rl_station, it.vlan, Bytes(it.mac, sizeof(it.mac)), it.port);
CROSSES_AS_TUPLE(rl_switch_drops, it.vlan, it.full);

namespace
{

using Wire = Handle<rl_wire, rl_wire_release>;
using Switch = Handle<rl_switch, rl_switch_destroy>;
using Frames = std::vector<WireFrame>;

void add_frame(void *frames, const rl_wire_record *record)
{
    static_cast<Frames *>(frames)->push_back({*record, std::string(Bytes(record + 1, record->kept))});
}

Frames recent_frames(const Wire &wire, bool end)
{
    Frames frames;

    rl_wire_list_recent(wire.get(), end, add_frame, &frames);
    return frames;
}

std::pair<Frames, uint64_t> take_captured(const Wire &wire, bool end)
{
    Frames frames;
    const uint64_t missed = rl_wire_take_captured(wire.get(), end, add_frame, &frames);

    return {std::move(frames), missed};
}

void set_faults(const Wire &wire, bool end, double loss, double duplicate, double reorder, uint64_t delay,
                uint64_t jitter, double bandwidth, size_t queue)
{
    const rl_wire_faults faults = {loss, duplicate, reorder, delay, jitter, bandwidth, queue};

    rl_wire_set_faults(wire.get(), end, &faults);
}

void set_switch_port(const Switch &self, uint8_t number, std::optional<Port *> port, uint16_t untagged,
                     Bytes tagged, unsigned bond)
{
    rl_switch_vlans vlans = {untagged, {}};

    std::copy_n(tagged.begin(), std::min(tagged.size(), sizeof(vlans.tagged)), vlans.tagged);
    rl_switch_set_port(self.get(), number, port ? (*port)->release() : nullptr, &vlans, bond);
}

std::vector<rl_station> list_stations(const Switch &self, uint64_t now)
{
    std::vector<rl_station> stations;

    rl_switch_list_stations(self.get(), now, append<rl_station>, &stations);
    return stations;
}

void bind_lab(py::module_ &module, py::class_<Router> &)
{
    py::class_<Wire>(module, "Wire")
        .def(py::init(Wire::maker(rl_wire_create)), "real_time"_a = false, "seed"_a = 0)
        .def("open", [](const Wire &wire, bool end) { return Port(rl_wire_open_end(wire.get(), end)); })
        .def("set_up", Wire::method(rl_wire_set_up))
        .def("set_paused", Wire::method(rl_wire_set_paused))
        .def("advance", Wire::method(rl_wire_advance))
        .def("set_faults", set_faults)
        .def("lose", Wire::method(rl_wire_lose))
        .def("counters", Wire::method(rl_wire_count))
        .def("recent", recent_frames)
        .def("set_capturing", Wire::method(rl_wire_set_capturing))
        .def("take_captured", take_captured)
        .def("close", &Wire::close);
    py::class_<Switch>(module, "Switch")
        .def(py::init(Switch::maker(rl_switch_create)))
        .def("set_port", set_switch_port)
        .def("step", Switch::method(rl_switch_step))
        .def("deadline", Switch::method(rl_switch_deadline))
        .def("stations", list_stations)
        .def("drops", Switch::method(rl_switch_count_drops))
        .def("close", &Switch::close);
}

const Part lab_part(bind_lab);

} // namespace
