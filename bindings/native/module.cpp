// The module, its constants, and the conversions that its parts share.
#include "native.hpp"

extern "C" {
#include "base/pool_usage.h"
}

const uint8_t *to_mac(const std::string &mac)
{
    if (mac.size() != 6)
        throw py::value_error("a MAC address has 6 bytes");
    return reinterpret_cast<const uint8_t *>(mac.data());
}

rl_addr to_addr(const std::string &bytes)
{
    if (bytes.empty())
        return {};
    if (bytes.size() != 4 && bytes.size() != 16)
        throw py::value_error("an address has 4 or 16 bytes");
    return rl_addr_from(bytes.size() == 4 ? RL_IP4 : RL_IP6, bytes.data());
}

rl_prefix to_prefix(const Prefix &prefix)
{
    if (prefix.second > 8 * prefix.first.size())
        throw py::value_error("the prefix is longer than its address");
    return {to_addr(prefix.first), static_cast<uint8_t>(prefix.second)};
}

py::bytes from_addr(const rl_addr &addr)
{
    return {reinterpret_cast<const char *>(addr.bytes), rl_addr_size(addr.family)};
}

py::tuple from_route(const rl_route &route)
{
    return py::make_tuple(from_addr(route.prefix.addr), route.prefix.length, route.table, route.metric,
                          route.group, route.owner, route.protocol);
}

namespace
{

using Pools = std::vector<std::tuple<std::string, unsigned, unsigned>>;

Pools list_pools()
{
    Pools pools;

    rl_pools_list([](void *list, const char *owner, unsigned size,
                     unsigned in_use) { static_cast<Pools *>(list)->emplace_back(owner, size, in_use); },
                  &pools);
    return pools;
}

} // namespace

#define DROP_ENTRY(id, name, meaning) {name, meaning},

PYBIND11_MODULE(_native, module)
{
    py::register_local_exception_translator([](std::exception_ptr thrown) {
        try {
            std::rethrow_exception(std::move(thrown));
        } catch (const Failure &failure) {
            const py::object text = py::bytes(failure.text).attr("decode")("utf-8", "replace");

            py::set_error(PyExc_OSError, py::make_tuple(failure.code, text));
        }
    });

    module.attr("DROPS") = std::vector<std::pair<std::string, std::string>>{{"", ""}, RL_DROPS(DROP_ENTRY)};
    module.attr("MAX_PORTS") = RL_MAX_PORTS;
    module.attr("MAX_INTERFACES") = RL_MAX_INTERFACES;
    module.attr("MAX_VRFS") = RL_MAX_VRFS;
    module.attr("MAX_RULES") = RL_MAX_RULES;

    module.def(
        "start_dpdk", [](bool hugepages, unsigned mebibytes) { check(rl_eal_start(hugepages, mebibytes)); },
        WithoutGil());
    module.def("has_hugepages", rl_eal_has_hugepages);
    module.def("widest_simd", [] { return static_cast<unsigned>(rl_router_widest_simd()); });
    module.def("list_pools", list_pools);

    py::class_<Router> router(module, "Router");

    bind_ports(module, router);
    bind_routes(module, router);
    bind_rules(module, router);
    bind_tables(router);
    bind_router(module, router);
    bind_traffic(module);
    bind_bench(module);
    bind_capture(module, router);
    bind_hook(module, router);
}
