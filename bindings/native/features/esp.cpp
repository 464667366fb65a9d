// IPsec's states and policies.
#include "native.hpp"

extern "C" {
#include "features/esp/client.h"
}

CROSSES_AS_TUPLE(rl_xfrm_usage, it.progress.packets, it.progress.bytes, it.progress.sent,
                 it.progress.received, it.replayed, it.failed, given(it.used != RL_NEVER, it.used),
                 it.expired);
CROSSES_AS_TUPLE(rl_xfrm_notice, +it.event, it.generation, it.number, it.src, it.dst, it.protocol, it.ports);

namespace
{

using Association = Handle<rl_sa, rl_xfrm_release_sa>;

template <typename T> std::vector<T> unpack(Bytes bytes)
{
    std::vector<T> items(bytes.size() / sizeof(T));

    if (bytes.size() % sizeof(T))
        throw py::value_error("the records are not of the data plane's size");
    bytes.copy(reinterpret_cast<char *>(items.data()), bytes.size());
    return items;
}

Association create_association(const Router &router, Bytes cipher)
{
    return Association(rl_xfrm_create_sa(router.get(), &unpack<rl_cipher_spec>(cipher).at(0)));
}

void stage_xfrm(const Router &router, Bytes packed_states,
                const std::vector<const Association *> &associations, Bytes packed_policies,
                const std::optional<std::vector<uint32_t>> &kernel_spis, unsigned interface_limit,
                uint32_t generation)
{
    const auto states = unpack<rl_xfrm_state_spec>(packed_states);
    const auto policies = unpack<rl_xfrm_policy_spec>(packed_policies);
    const auto spis = kernel_spis.value_or(std::vector<uint32_t>());
    std::vector<rl_sa *> sas(states.size());

    for (size_t i = 0; i < sas.size(); i++)
        sas[i] = associations.at(i)->get();

    const rl_xfrm_spec spec = {states.data(),
                               sas.data(),
                               policies.data(),
                               spis.data(),
                               static_cast<unsigned>(states.size()),
                               static_cast<unsigned>(policies.size()),
                               static_cast<unsigned>(spis.size()),
                               interface_limit,
                               generation,
                               kernel_spis.has_value()};

    check(rl_xfrm_stage(router.get(), &spec));
}

void bind_esp(py::module_ &module, py::class_<Router> &router)
{
    const py::class_<Association> association(module, "Association");

    router.def("create_association", create_association)
        .def("stage_xfrm", stage_xfrm, "states"_a, "associations"_a, "policies"_a, "kernel_spis"_a,
             "interface_limit"_a, "generation"_a)
        .def("xfrm_usage", Router::lister(rl_xfrm_list_usage))
        .def("listen_to_xfrm", Router::method(rl_xfrm_listen))
        .def("xfrm_notices", Router::lister(rl_xfrm_read_notices))
        .def("stop_xfrm", Router::method(rl_xfrm_stop), WithoutGil());
}

const Part esp_part(bind_esp);

} // namespace
