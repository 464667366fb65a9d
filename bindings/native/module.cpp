// The module and its constants.
#include "native.hpp"

extern "C" {
#include "base/pool_usage.h"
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
            py::set_error(PyExc_OSError, py::make_tuple(failure.code, decoded(failure.text.c_str())));
        }
    });

    module.attr("DROPS") = std::vector<std::pair<std::string, std::string>>{{"", ""}, RL_DROPS(DROP_ENTRY)};
    module.attr("MAX_PORTS") = RL_MAX_PORTS;
    module.attr("MAX_INTERFACES") = RL_MAX_INTERFACES;
    module.attr("MAX_VRFS") = RL_MAX_VRFS;
    module.attr("MAX_RULES") = RL_MAX_RULES;

    module.def(
        "start_dpdk",
        [](int memory, unsigned mebibytes) {
            check(rl_eal_start(static_cast<rl_memory>(memory), mebibytes));
        },
        WithoutGil());
    module.def("has_hugepages", rl_eal_has_hugepages);
    module.def("widest_simd", [] { return +rl_cpu_simd(); });
    module.def("list_pools", list_pools);

    py::class_<Router> router(module, "Router");

    for (const Part::Bind bind : Part::all)
        bind(module, router);
}
