// The `gpu` engine's device.
#include "native.hpp"

extern "C" {
#include "features/gpu/gpu.h"
}

CROSSES_AS_TUPLE(rl_gpu_status, it.device ? std::optional(decoded(it.device)) : std::nullopt, it.is_gpu,
                 it.error ? std::optional(decoded(it.error)) : std::nullopt, it.counters.batches,
                 it.counters.lookups, it.counters.uploaded);

namespace
{

void bind_gpu(py::module_ &, py::class_<Router> &router)
{
    router.def("describe_gpu", [](const Router &self) {
        rl_gpu_status gpu = {};
        const bool wanted = rl_router_describe_gpu(self.get(), &gpu);

        return given(wanted, gpu);
    });
}

const Part gpu_part(bind_gpu);

} // namespace
