// Tables and their engines.
#include "native.hpp"

extern "C" {
#include "features/gpu/gpu.h"
}

#include <tuple>

namespace
{

py::object describe_gpu(const Router &router)
{
    rl_gpu_status gpu;

    if (!rl_router_describe_gpu(router.get(), &gpu))
        return py::none();

    // A driver's words may be in any encoding.
    const auto text = [](const char *words) {
        return words ? py::bytes(words).attr("decode")("utf-8", "replace") : py::none();
    };

    return py::make_tuple(text(gpu.device), gpu.is_gpu, text(gpu.error), gpu.counters.batches,
                          gpu.counters.lookups, gpu.counters.uploaded);
}

py::list list_tables(const Router &router)
{
    std::vector<rl_table_status> tables;
    py::list described;

    rl_router_list_tables(router.get(), append<rl_table_status>, &tables);
    for (const rl_table_status &table : tables) {
        py::dict shares;

        for (unsigned i = 0; i < table.share_count; i++)
            shares[py::int_(table.shares[i].owner)] = table.shares[i].routes;
        described.append(
            py::make_tuple(table.table, table.family == RL_IP4 ? 4 : 6, table.engine, table.routes, shares));
    }
    return described;
}

std::tuple<size_t, double, unsigned, size_t> measure_table(const Router &router, uint32_t table, int version)
{
    const rl_table_shape shape = rl_router_measure_table(router.get(), table, version == 4 ? RL_IP4 : RL_IP6);

    return {shape.nodes, shape.mean_depth, shape.max_depth, shape.bytes};
}

} // namespace

void bind_tables(py::class_<Router> &router)
{
    router
        .def(
            "stage_engine",
            [](const Router &self, uint32_t table, const char *engine) {
                check(rl_router_stage_engine(self.get(), table, engine));
            },
            WithoutGil())
        .def("prune_tables",
             [](const Router &self, const std::vector<uint32_t> &keep) {
                 rl_router_prune_tables(self.get(), keep.data(), keep.size());
             })
        .def("describe_gpu", describe_gpu)
        .def("measure_table", measure_table, WithoutGil())
        .def("list_tables", list_tables);
}
