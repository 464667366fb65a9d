// The OpenFlow switch.
#include "native.hpp"

extern "C" {
#include "features/openflow/client.h"
}

CROSSES_AS_TUPLE(rl_flow_counter, it.packets, it.bytes, it.used);
CROSSES_AS_TUPLE(rl_table_counter, it.lookups, it.matches);

namespace
{

using PacketIns =
    std::vector<std::tuple<uint8_t, uint8_t, uint64_t, uint32_t, uint64_t, uint64_t, py::bytes>>;

void put_flow(const Router &self, uint8_t table, uint16_t priority, Bytes value, Bytes mask, uint32_t counter,
              Bytes program)
{
    if (value.size() != RL_MATCH_SIZE || mask.size() != RL_MATCH_SIZE)
        throw py::value_error("a match has the wrong size");
    check(rl_router_put_flow(self.get(), table, priority, value.raw(), mask.raw(), counter, program.data(),
                             program.size()));
}

void put_switch_object(const Router &self, uint32_t place, Bytes object)
{
    check(rl_router_put_switch_object(self.get(), place, object.data(), object.size()));
}

void packet_out(const Router &self, uint32_t in_port, Bytes program, Bytes frame)
{
    check(rl_router_packet_out(self.get(), in_port, program.data(), program.size(), frame.data(),
                               frame.size()));
}

PacketIns read_packet_ins(const Router &self)
{
    PacketIns rows;
    const auto add = [](void *list, const rl_packet_in *it) {
        static_cast<PacketIns *>(list)->emplace_back(it->reason, it->table, it->cookie, it->in_port,
                                                     it->metadata, it->tunnel_id, Bytes(it + 1, it->length));
    };

    rl_router_read_packet_ins(self.get(), add, &rows);
    return rows;
}

void bind_openflow(py::module_ &module, py::class_<Router> &router)
{
    module.attr("MAX_FLOW_COUNTERS") = RL_MAX_FLOW_COUNTERS;
    router.def("put_flow", put_flow)
        .def("put_switch_object", put_switch_object)
        .def("commit_switch", Router::method(rl_router_commit_switch), WithoutGil())
        .def("roll_back_switch", Router::method(rl_router_roll_back_switch), WithoutGil())
        .def("flow_counter", Router::method(rl_router_flow_counter))
        .def("clear_flow_counter", Router::method(rl_router_clear_flow_counter))
        .def("table_counter", Router::method(rl_router_table_counter))
        .def("packet_out", packet_out)
        .def("police_packet_ins", Router::method(rl_router_police_packet_ins))
        .def("read_packet_ins", read_packet_ins);
}

const Part openflow_part(bind_openflow);

} // namespace
