// Hooks.
#include "native.hpp"

extern "C" {
#include "features/hook/client.h"
}

namespace
{

// The packet's place in its batch, its mark, the interface and gateway to leave by, and its new bytes.
using Amendment = std::tuple<unsigned, uint32_t, uint16_t, rl_addr, Bytes>;

std::pair<py::bytes, py::bytes> read_hook(const Router &router, unsigned number)
{
    const std::unique_ptr<rl_hook_batch> batch(new rl_hook_batch); // and not make_unique, which would zero it

    rl_router_read_hook(router.get(), number, batch.get());
    return {Bytes(batch->packets, batch->count * sizeof(rl_hooked)), Bytes(batch->bytes, batch->size)};
}

void decide_hook(const Router &router, unsigned number, Bytes fates, const std::vector<Amendment> &rows)
{
    std::vector<rl_amendment> amendments;

    amendments.reserve(rows.size());
    for (const auto &[index, mark, oif, via, packet] : rows)
        amendments.push_back({index, mark, oif, via, packet.raw(), packet.size()});
    check(rl_router_decide_hook(router.get(), number, fates.raw(), fates.size(), amendments.data(),
                                amendments.size()));
}

std::array<uint64_t, RL_FATES> hook_counters(const Router &router, unsigned number)
{
    std::array<uint64_t, RL_FATES> fates{};

    rl_router_hook_counters(router.get(), number, fates.data());
    return fates;
}

void bind_hook(py::module_ &module, py::class_<Router> &router)
{
    module.attr("MAX_HOOKS") = RL_MAX_HOOKS;
    router.def("attach_hook", Router::method(rl_router_attach_hook))
        .def("detach_hook", Router::method(rl_router_detach_hook), WithoutGil())
        .def("read_hook", read_hook)
        .def("decide_hook", decide_hook)
        .def("hook_counters", hook_counters);
}

const Part hook_part(bind_hook);

} // namespace
