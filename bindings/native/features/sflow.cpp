// Sampling for sFlow.
#include "native.hpp"

extern "C" {
#include "features/sflow/client.h"
}

namespace
{

std::pair<unsigned, py::bytes> read_samples(const Router &self, size_t size)
{
    std::vector<uint8_t> buffer(size);
    const unsigned count = rl_router_read_samples(self.get(), buffer.data(), &size);

    return {count, Bytes(buffer.data(), size)};
}

void set_ifindexes(const Router &self, const std::vector<uint32_t> &ifindexes)
{
    rl_router_set_ifindexes(self.get(), ifindexes.data(), ifindexes.size());
}

void bind_sflow(py::module_ &, py::class_<Router> &router)
{
    router.def("reserve_samples", Router::method(rl_router_reserve_samples))
        .def("start_sampling", Router::method(rl_router_start_sampling), "rate"_a, "per_second"_a,
             "header_size"_a)
        .def("stop_sampling", Router::method(rl_router_stop_sampling), WithoutGil())
        .def("set_ifindexes", set_ifindexes)
        .def("read_samples", read_samples)
        .def("samples_lost", Router::method(rl_router_samples_lost));
}

const Part sflow_part(bind_sflow);

} // namespace
