// Hooks.
#include "native.hpp"

extern "C" {
#include "features/hook/client.h"
}

namespace
{

// The packet's place in its batch, its mark, the interface and gateway to leave by, and its new bytes.
using Amendment = std::tuple<unsigned, uint32_t, uint16_t, std::string, std::string>;

py::tuple read_hook(const Router &router, unsigned number)
{
    const std::unique_ptr<rl_hook_batch> batch(new rl_hook_batch); // and not make_unique, which would zero it

    rl_router_read_hook(router.get(), number, batch.get());
    return py::make_tuple(to_bytes(batch->packets, batch->count * sizeof(rl_hooked)),
                          to_bytes(batch->bytes, batch->size));
}

void decide_hook(const Router &router, unsigned number, const std::string &fates,
                 const std::vector<Amendment> &given)
{
    std::vector<rl_amendment> amendments;

    amendments.reserve(given.size());
    for (const auto &[index, mark, oif, via, packet] : given)
        amendments.push_back({index, mark, oif, to_addr(via),
                              reinterpret_cast<const uint8_t *>(packet.data()), packet.size()});
    check(rl_router_decide_hook(router.get(), number, reinterpret_cast<const uint8_t *>(fates.data()),
                                fates.size(), amendments.data(), amendments.size()));
}

std::array<uint64_t, RL_FATES> hook_counters(const Router &router, unsigned number)
{
    std::array<uint64_t, RL_FATES> fates{};

    rl_router_hook_counters(router.get(), number, fates.data());
    return fates;
}

} // namespace

void bind_hook(py::module_ &module, py::class_<Router> &router)
{
    module.attr("MAX_HOOKS") = RL_MAX_HOOKS;
    router
        .def("attach_hook",
             [](const Router &self, unsigned number, uint64_t patience) {
                 return check(rl_router_attach_hook(self.get(), number, patience));
             })
        .def(
            "detach_hook",
            [](const Router &self, unsigned number) { rl_router_detach_hook(self.get(), number); },
            WithoutGil())
        .def("read_hook", read_hook)
        .def("decide_hook", decide_hook)
        .def("hook_counters", hook_counters);
}
