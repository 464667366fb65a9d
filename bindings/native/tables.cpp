// Tables and their engines.
#include "native.hpp"

CROSSES_AS_TUPLE(rl_share, it.owner, it.routes);
CROSSES_AS_TUPLE(rl_table_status, it.table, it.family == RL_IP4 ? 4 : 6, it.engine, it.routes,
                 std::vector(it.shares, it.shares + it.share_count));
CROSSES_AS_TUPLE(rl_table_shape, it.nodes, it.mean_depth, it.max_depth, it.bytes);

namespace
{

rl_table_shape measure_table(const Router &router, uint32_t table, int version)
{
    return rl_router_measure_table(router.get(), table, version == 4 ? RL_IP4 : RL_IP6);
}

void prune_tables(const Router &router, const std::vector<uint32_t> &keep)
{
    rl_router_prune_tables(router.get(), keep.data(), keep.size());
}

void bind_tables(py::module_ &, py::class_<Router> &router)
{
    router.def("stage_engine", Router::method(rl_router_stage_engine), WithoutGil())
        .def("prune_tables", prune_tables)
        .def("measure_table", measure_table, WithoutGil())
        .def("list_tables", Router::lister(rl_router_list_tables));
}

const Part tables_part(bind_tables);

} // namespace
