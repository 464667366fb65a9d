// The firewall: rulesets, sets and connections.
#include "native.hpp"

extern "C" {
#include "features/firewall/client.h"
}

#include <list>

CROSSES_AS_TUPLE(rl_firewall_counters, it.created, it.evicted, it.unlogged);

namespace
{

using Numbers = std::vector<uint32_t>;
using IndexRow = std::pair<std::vector<rl_rule_spec>, Numbers>;
using StageRow = std::tuple<int, uint32_t, bool>;
using ProgramRow =
    std::tuple<Bytes, Numbers, std::array<std::vector<StageRow>, RL_CHAIN_HOOKS>, std::vector<IndexRow>>;
using SetRow = std::tuple<unsigned, unsigned, bool, uint32_t, Bytes, std::optional<uint32_t>>;

rl_set_spec to_set(const SetRow &row)
{
    const auto &[fields, data, ranged, capacity, elements, former] = row;

    return {fields, data, ranged, capacity, elements.data(), elements.size(), former.value_or(RL_FRESH)};
}

// The arrays that an rl_program_spec points to.
struct ProgramParts {
    std::array<std::vector<rl_stage>, RL_CHAIN_HOOKS> stages;
    std::list<std::vector<rl_match>> matches;
    std::vector<rl_index_spec> indexes;

    rl_program_spec fill(const ProgramRow &row)
    {
        const auto &[ops, chains, hooks, runs] = row;

        for (const auto &[rules, starts] : runs) {
            std::vector<rl_match> &each = matches.emplace_back();

            for (const rl_rule_spec &rule : rules)
                each.push_back(rule.match);
            indexes.push_back({each.data(), starts.data(), static_cast<unsigned>(each.size())});
        }
        rl_program_spec spec = {
            ops.data(),     ops.size() / sizeof(rl_op),           chains.data(), chains.size(), {}, {},
            indexes.data(), static_cast<unsigned>(indexes.size())};

        for (size_t hook = 0; hook < hooks.size(); hook++) {
            for (const auto &[kind, chain, drops] : hooks[hook])
                stages[hook].push_back({static_cast<rl_stage_kind>(kind), chain, drops});
            spec.stages[hook] = stages[hook].data();
            spec.stage_counts[hook] = stages[hook].size();
        }
        return spec;
    }
};

void stage_ruleset(const Router &router, const std::array<ProgramRow, RL_FAMILIES> &programs,
                   const std::vector<SetRow> &set_rows, const std::vector<std::optional<uint32_t>> &formers,
                   Bytes texts, bool transit, bool translates, bool shared)
{
    std::array<ProgramParts, RL_FAMILIES> parts;
    std::vector<rl_set_spec> sets(set_rows.size());
    Numbers slots(formers.size());

    std::transform(set_rows.begin(), set_rows.end(), sets.begin(), to_set);
    std::transform(formers.begin(), formers.end(), slots.begin(),
                   [](auto slot) { return slot.value_or(RL_FRESH); });

    const rl_ruleset_spec spec = {
        {parts[RL_IP4].fill(programs[RL_IP4]), parts[RL_IP6].fill(programs[RL_IP6])},
        sets.data(),
        static_cast<unsigned>(sets.size()),
        slots.data(),
        static_cast<unsigned>(slots.size()),
        texts.data(),
        texts.size(),
        transit,
        translates,
        shared};

    check(rl_firewall_stage_ruleset(router.get(), &spec));
}

void append_bytes(void *text, const void *bytes, size_t size)
{
    static_cast<std::string *>(text)->append(static_cast<const char *>(bytes), size);
}

py::bytes list_set(const Router &router, unsigned number)
{
    std::string elements;

    rl_firewall_list_set(router.get(), number, append_bytes, &elements);
    return elements;
}

std::pair<size_t, py::bytes> select_connections(const Router &router, Bytes mask_and_value, bool listing,
                                                bool kill)
{
    rl_connection_filter filter = {};
    std::string records;
    size_t count = 0;

    mask_and_value.copy(reinterpret_cast<char *>(&filter), sizeof(filter));
    {
        const py::gil_scoped_release release;

        count = rl_firewall_select(router.get(), &filter, kill, listing ? append_bytes : nullptr, &records);
    }
    return {count, records};
}

void bind_firewall(py::module_ & /*module*/, py::class_<Router> &router)
{
    router
        .def("stage_ruleset", stage_ruleset, "programs"_a, "sets"_a, "slots"_a, "texts"_a, "transit"_a,
             "translates"_a, "shared"_a, WithoutGil())
        .def("stage_no_ruleset",
             [](const Router &self) { check(rl_firewall_stage_ruleset(self.get(), nullptr)); })
        .def("stage_set",
             [](const Router &self, unsigned number, const SetRow &row) {
                 const rl_set_spec spec = to_set(row);

                 check(rl_firewall_stage_set(self.get(), number, &spec));
             })
        .def("stage_names",
             [](const Router &self, Bytes names) {
                 check(rl_firewall_stage_names(self.get(), names.data(), names.size()));
             })
        .def("stage_connections", Router::method(rl_firewall_stage_connections))
        .def("merge_set",
             [](const Router &self, unsigned number, Bytes elements) {
                 rl_firewall_merge_set(self.get(), number, elements.data(), elements.size());
             })
        .def("list_set", list_set)
        .def("open_firewall_log", Router::method(rl_firewall_open_log))
        .def("firewall_tallies", Router::lister(rl_firewall_list_tallies))
        .def("firewall_counters", Router::method(rl_firewall_count))
        .def("select_connections", select_connections, "filter"_a, "listing"_a = false, "kill"_a = false)
        .def(
            "adopt_connections",
            [](const Router &self, Bytes records) {
                rl_firewall_adopt(self.get(), records.data(), records.size());
            },
            WithoutGil());
}

const Part firewall_part(bind_firewall);

} // namespace
