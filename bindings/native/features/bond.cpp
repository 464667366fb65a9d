// Bonds' members.
#include "native.hpp"

extern "C" {
#include "features/bond/spec.h"
}

CROSSES_AS_TUPLE(rl_member_report, it.interface, +it.state, it.failures, it.lacpdus_received, it.lacpdus_sent,
                 Bytes(it.partner, it.has_partner ? sizeof(it.partner) : 0), it.partner_key, it.partner_port);
CROSSES_AS_TUPLE(rl_last_lacpdu, it.port, Bytes(it.head, sizeof(it.head)));

namespace
{

void recall_lacpdu(const Router &router, uint8_t port, Bytes head)
{
    rl_last_lacpdu last = {port, {}};

    if (head.size() != sizeof(last.head))
        throw py::value_error("that is not the head of an LACPDU");
    std::copy(head.begin(), head.end(), last.head);
    rl_router_recall_lacpdu(router.get(), &last);
}

void bind_bond(py::module_ &, py::class_<Router> &router)
{
    router.def("list_members", Router::lister(rl_router_list_members))
        .def("list_lacpdus", Router::lister(rl_router_list_lacpdus))
        .def("recall_lacpdu", recall_lacpdu);
}

const Part bond_part(bind_bond);

} // namespace
