// Groups, and routes in packed batches.
#include "native.hpp"

#include <cerrno>

CROSSES_AS_TUPLE(rl_mismatch, it.addr, given(it.has_expected, it.expected), given(it.has_found, it.found));

namespace
{

// What to do with a record: verb, IP version or 0 for either, table, metric, group, owner, protocol, export.
using Target = std::tuple<int, uint8_t, uint32_t, uint32_t, uint32_t, uint16_t, uint8_t, bool>;
using Packed =
    std::pair<py::bytes, std::vector<rl_route>>; // records, and for each target a route that has it

struct Filter {
    rl_route_filter fields;
    std::optional<std::vector<uint32_t>> groups;

    rl_route_filter get() const
    {
        static const uint32_t none = 0;
        rl_route_filter filter = fields;

        if (groups) {
            filter.groups = groups->empty() ? &none : groups->data();
            filter.group_count = groups->size();
        }
        return filter;
    }
};

Filter make_filter(std::optional<uint32_t> table, std::optional<int> version, std::optional<uint32_t> metric,
                   std::optional<uint8_t> protocol, int relation, rl_prefix prefix,
                   std::pair<uint16_t, uint16_t> owners, bool stale, bool exported,
                   std::optional<std::vector<uint32_t>> groups)
{
    const auto any = [](auto value) { return value ? static_cast<int64_t>(*value) : RL_ANY; };

    if (groups)
        std::sort(groups->begin(), groups->end());
    if (version)
        version = *version == 4 ? RL_IP4 : RL_IP6;
    return {{any(table), any(version), any(metric), any(protocol), static_cast<rl_relation>(relation), prefix,
             owners.first, owners.second, stale, exported, nullptr, 0},
            std::move(groups)};
}

// Creates a group, or redefines the one given.
uint32_t define_group(const Router &router, std::optional<uint32_t> id, int type, rl_addr source,
                      const std::vector<rl_member_spec> &members, uint32_t table, uint16_t mtu,
                      bool kernel_lacks)
{
    const unsigned count = members.size();
    const rl_group_spec spec = {
        static_cast<rl_route_type>(type), source, members.data(), count, table, mtu, kernel_lacks};

    if (count > RL_MAX_MEMBERS)
        throw py::value_error("too many members");
    if (!id)
        return check(rl_router_create_group(router.get(), &spec));
    check(rl_router_redefine_group(router.get(), *id, &spec));
    return *id;
}

// Lets a large table's memory be fetched while the records before this one are staged.
void expect_route(const Router &router, Bytes records, size_t index, const std::vector<Target> &targets)
{
    if (index >= records.size() / sizeof(Record))
        return;

    const Record record = record_at(records, index);
    const rl_prefix prefix = record.prefix();

    if (record.target < targets.size())
        rl_router_expect_route(router.get(), std::get<2>(targets[record.target]), &prefix);
}

// Returns a mark for each record: + if its route is new, ~ if it replaces another, or else =. They stop short
// of one that adds a route which exists.
std::string stage_routes(const Router &router, Bytes records, const std::vector<Target> &targets)
{
    std::string marks;

    if (records.size() % sizeof(Record))
        throw Failure{EINVAL, "a batch of routes is cut short"};
    for (size_t i = 0; i < records.size() / sizeof(Record); i++) {
        constexpr size_t ahead = 8;

        expect_route(router, records, i + ahead, targets);

        const Record record = record_at(records, i);
        const rl_addr addr = record.prefix().addr;

        if (record.target >= targets.size() || record.length > 8 * rl_addr_size(addr.family))
            throw Failure{EINVAL, "a batch of routes has a malformed record"};

        const auto &[verb, version, table, metric, group, owner, protocol, exported] = targets[record.target];
        const rl_route route = {
            rl_prefix_of(&addr, record.length), table, metric, group, owner, protocol, exported};

        if (version && version != record.version)
            throw Failure{EINVAL, "a batch of routes has a prefix of another family than its next hop"};

        const int result = rl_router_stage_route(router.get(), static_cast<rl_route_verb>(verb), &route);

        if (result == -EEXIST)
            break;
        marks += "=+~"[check(result)];
    }
    return marks;
}

// The order of listings. Two routes of which neither is before the other have one identity.
bool listed_before(const rl_route &a, const rl_route &b)
{
    if (a.table != b.table || a.prefix.addr.family != b.prefix.addr.family)
        return std::tie(a.table, a.prefix.addr.family) < std::tie(b.table, b.prefix.addr.family);
    if (const int order = memcmp(a.prefix.addr.bytes, b.prefix.addr.bytes, sizeof(a.prefix.addr.bytes)))
        return order < 0;
    if (a.prefix.length != b.prefix.length || a.metric != b.metric || a.owner != b.owner)
        return std::tie(a.prefix.length, a.metric, a.owner) < std::tie(b.prefix.length, b.metric, b.owner);
    return a.owner == RL_OWNER_SYSTEM && a.group < b.group;
}

Packed pack(const std::vector<rl_route> &routes)
{
    std::vector<rl_route> examples;
    std::vector<Record> records;
    {
        const py::gil_scoped_release released;
        std::map<std::tuple<int, uint32_t, uint32_t, uint32_t, uint16_t, uint8_t>, uint32_t> targets;

        records.reserve(routes.size());
        for (const rl_route &route : routes) {
            const rl_addr &addr = route.prefix.addr;
            const auto [place, added] = targets.try_emplace(
                {addr.family, route.table, route.metric, route.group, route.owner, route.protocol},
                examples.size());
            Record record = {{},
                             static_cast<uint8_t>(addr.family == RL_IP4 ? 4 : 6),
                             route.prefix.length,
                             {},
                             place->second};

            if (added)
                examples.push_back(route);
            memcpy(record.address, addr.bytes, sizeof(record.address));
            records.push_back(record);
        }
    }
    return {Bytes(records.data(), records.size() * sizeof(Record)), examples};
}

// Picks the first `limit` routes that follow `after`, in one pass and in memory for twice as many.
struct Page {
    size_t limit;
    std::optional<rl_route> after, before;
    std::vector<rl_route> routes;

    void offer(const rl_route &route)
    {
        if ((before && !listed_before(route, *before)) || (after && !listed_before(*after, route)))
            return;
        routes.push_back(route);
        if (routes.size() / 2 > limit) {
            const auto end = routes.begin() + static_cast<ptrdiff_t>(limit);

            std::nth_element(routes.begin(), end, routes.end(), listed_before);
            before = *end;
            routes.resize(limit);
        }
    }
};

Packed list_routes(const Router &router, const Filter &filter, std::optional<size_t> limit,
                   std::optional<rl_route> after)
{
    Page page = {limit.value_or(SIZE_MAX), after, {}, {}};

    {
        const py::gil_scoped_release released;
        const rl_route_filter fields = filter.get();

        rl_router_list_routes(
            router.get(), &fields,
            [](void *self, const rl_route *route) { static_cast<Page *>(self)->offer(*route); }, &page);
        std::sort(page.routes.begin(), page.routes.end(), listed_before);
        page.routes.resize(std::min(page.routes.size(), page.limit));
    }
    return pack(page.routes);
}

Packed list_unordered(const Router &router, const Filter &filter)
{
    const rl_route_filter fields = filter.get();
    std::vector<rl_route> routes;

    {
        const py::gil_scoped_release released;

        rl_router_list_routes(router.get(), &fields, append<rl_route>, &routes);
    }
    return pack(routes);
}

// Of the routes that the open transaction touches: those that were there and are to be, each without and
// then with `exported`. If it has taken more than `limit` steps, their number instead.
std::variant<size_t, std::vector<Packed>> staged_routes(const Router &router, size_t limit)
{
    std::vector<rl_route_step> steps;
    std::vector<rl_route> lists[4];
    size_t count = 0;

    rl_router_list_staged(
        router.get(), [](void *total, const rl_route_step *) { ++*static_cast<size_t *>(total); }, &count);
    if (count > limit)
        return count;
    {
        const py::gil_scoped_release released;

        steps.reserve(count);
        rl_router_list_staged(router.get(), append<rl_route_step>, &steps);
        std::stable_sort(steps.begin(), steps.end(),
                         [](const auto &a, const auto &b) { return listed_before(a.route, b.route); });
        for (size_t i = 0; i < count; i++) {
            const auto &[route, inserted] = steps[i];

            if (inserted ? i + 1 == count || listed_before(route, steps[i + 1].route)
                         : i == 0 || listed_before(steps[i - 1].route, route))
                lists[2 * inserted + route.exported].push_back(route);
        }
    }
    return std::vector{pack(lists[0]), pack(lists[1]), pack(lists[2]), pack(lists[3])};
}

size_t count_routes(const Router &router, const Filter &filter)
{
    const rl_route_filter fields = filter.get();
    size_t count = 0;

    rl_router_list_routes(
        router.get(), &fields, [](void *total, const rl_route *) { ++*static_cast<size_t *>(total); },
        &count);
    return count;
}

using Found = std::vector<std::optional<rl_route>>;

Found lookup(const Router &router, uint32_t table, const std::vector<rl_addr> &addrs)
{
    const auto add = [](void *list, const rl_route *route) {
        static_cast<Found *>(list)->push_back(route ? std::optional(*route) : std::nullopt);
    };
    Found found;

    found.reserve(addrs.size());
    check(rl_router_lookup_many(router.get(), table, addrs.data(), addrs.size(), add, &found));
    return found;
}

std::vector<rl_mismatch> audit(const Router &router, const Filter &usable, size_t limit)
{
    const rl_route_filter fields = usable.get();
    std::vector<rl_mismatch> mismatches;

    check(rl_audit_table(router.get(), &fields, limit, append<rl_mismatch>, &mismatches));
    return mismatches;
}

void bind_routes(py::module_ &module, py::class_<Router> &router)
{
    py::class_<Filter>(module, "Filter")
        .def(py::init(&make_filter), "table"_a = py::none(), "version"_a = py::none(),
             "metric"_a = py::none(), "protocol"_a = py::none(), "relation"_a = 0, "prefix"_a = rl_prefix(),
             "owners"_a = std::pair<uint16_t, uint16_t>(0, UINT16_MAX), "stale"_a = false,
             "exported"_a = false, "groups"_a = py::none());

    const auto filtered = [](auto function) {
        return [function](const Router &self, const Filter &filter) {
            const rl_route_filter fields = filter.get();

            return Router::method(function)(self, &fields);
        };
    };

    router.def("define_group", define_group)
        .def("collect_group", Router::method(rl_router_collect_group))
        .def("stage_routes", stage_routes, WithoutGil())
        .def("stage_flush", filtered(rl_router_stage_flush), WithoutGil())
        .def("mark_routes", filtered(rl_router_mark_routes), WithoutGil())
        .def("list_routes", list_routes, "filter"_a, "limit"_a = py::none(), "after"_a = py::none())
        .def("list_unordered", list_unordered)
        .def("staged_routes", staged_routes)
        .def("count_routes", count_routes, WithoutGil())
        .def("lookup", lookup, WithoutGil())
        .def("audit", audit, WithoutGil());
}

const Part routes_part(bind_routes);

} // namespace
