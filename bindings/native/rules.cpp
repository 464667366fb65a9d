// Policy rules.
#include "native.hpp"

namespace
{

#define FIELD_ENTRY(id, name, bits, ranged) {name, RL_FIELD_##id},

// A selector is a first and last value, or a value and a mask.
rl_rule_spec make_rule(uint32_t priority, bool ip4, bool ip6, bool invert, rl_prefix src, rl_prefix dst,
                       const std::map<std::string, std::pair<uint32_t, uint32_t>> &selectors, int action,
                       uint32_t argument, int suppress, uint32_t counter)
{
    static const std::map<std::string, rl_field> fields = {RL_FIELDS(FIELD_ENTRY)};
    rl_rule_spec rule = {{src, dst, 0, {}, invert},
                         priority,
                         {ip4, ip6},
                         static_cast<rl_action>(action),
                         argument,
                         suppress,
                         counter};

    for (const auto &[name, values] : selectors) {
        const rl_field field = fields.at(name);

        rule.match.fields |= 1U << field;
        rule.match.selectors[field] = {values.first, {values.second}};
    }
    return rule;
}

void stage_rules(const Router &self, const std::vector<rl_rule_spec> &rules)
{
    check(rl_router_stage_rules(self.get(), rules.data(), rules.size()));
}

void stage_diversions(const Router &self, const std::vector<rl_rule_spec> &matches, bool kernel_lacks_rules)
{
    check(rl_router_stage_diversions(self.get(), matches.data(), matches.size(), kernel_lacks_rules));
}

void bind_rules(py::module_ &module, py::class_<Router> &router)
{
    py::class_<rl_rule_spec>(module, "Rule")
        .def(py::init(&make_rule), "priority"_a, "ip4"_a, "ip6"_a, "invert"_a, "src"_a, "dst"_a,
             "selectors"_a, "action"_a, "argument"_a, "suppress"_a, "counter"_a);
    router.def("stage_rules", stage_rules, WithoutGil())
        .def("stage_diversions", stage_diversions, WithoutGil());
}

const Part rules_part(bind_rules);

} // namespace
