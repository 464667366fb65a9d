// The contenders of `routelet bench lookup`.
#include "native.hpp"

extern "C" {
#include "testing/bench/contender.h"
}

#include <cerrno>

namespace
{

using Contender = Handle<rl_contender, rl_contender_destroy>;

// Records of one family, whose targets stand for their groups.
class Workload
{
public:
    explicit Workload(std::string_view records) : routes_(records.size() / sizeof(Record))
    {
        for (size_t i = 0; i < routes_.size(); i++) {
            const Record record = record_at(records, i);

            routes_[i].prefix = record.prefix();
            routes_[i].group = record.target;
        }
        plain_ = {routes_.data(), routes_.size(), routes_.empty() ? RL_IP4 : routes_[0].prefix.addr.family};
    }

    const rl_workload *get() const { return &plain_; }

private:
    std::vector<rl_route> routes_;
    rl_workload plain_;
};

rl_key_list to_keys(const py::buffer_info &keys, rl_family family)
{
    return {static_cast<const uint8_t *>(keys.ptr), static_cast<size_t>(keys.size) / rl_addr_size(family)};
}

void draw_keys(std::string_view records, bool zipf, uint64_t seed, const py::buffer &buffer)
{
    const Workload workload(records);
    const py::buffer_info keys = buffer.request(true);

    if (!workload.get()->count)
        throw Failure{EINVAL, "there is no prefix to draw from"};
    rl_keys_draw(workload.get(), zipf, seed, static_cast<uint8_t *>(keys.ptr),
                 to_keys(keys, workload.get()->family).count);
}

py::bytes answer_keys(const Contender &self, const py::buffer &buffer, size_t batch)
{
    const rl_key_list keys = to_keys(buffer.request(), self.get()->family);
    std::string answers(keys.count, 0);

    check(rl_contender_answer(self.get(), keys, batch, reinterpret_cast<uint8_t *>(answers.data())));
    return answers;
}

} // namespace

void bind_bench(py::module_ &module)
{
    using Records = std::string_view;

    module.def("draw_keys", draw_keys);
    py::class_<Contender>(module, "Contender")
        .def_static("ours",
                    [](Records records, const char *engine) {
                        return Contender(rl_contender_of_ours(Workload(records).get(), engine));
                    })
        .def_static(
            "rte_lpm",
            [](Records records) { return Contender(rl_contender_of_rte_lpm(Workload(records).get())); })
        .def_static("rte_fib",
                    [](Records records, unsigned entry_bytes) {
                        return Contender(rl_contender_of_rte_fib(Workload(records).get(), entry_bytes));
                    })
        .def("insert",
             [](const Contender &self, Records records) {
                 return check(rl_contender_insert(self.get(), Workload(records).get()));
             })
        .def("set_rules",
             [](const Contender &self, Records records) {
                 check(rl_contender_set_rules(self.get(), Workload(records).get()));
             })
        .def("select",
             [](const Contender &self, unsigned variant) { check(rl_contender_select(self.get(), variant)); })
        .def("time",
             [](const Contender &self, const py::buffer &keys, size_t first, size_t count, size_t batch) {
                 const rl_key_list list = to_keys(keys.request(), self.get()->family);

                 return check(rl_contender_time(self.get(), list, first, count, batch));
             })
        .def("measure",
             [](const Contender &self) -> py::object {
                 const rl_shape shape = rl_contender_measure(self.get());

                 if (!shape.nodes)
                     return py::none();
                 return py::make_tuple(shape.nodes, shape.mean_depth, shape.max_depth, shape.bytes);
             })
        .def("use_device",
             [](const Contender &self, size_t batch, unsigned depth) {
                 rl_gpu_status status;

                 check(rl_contender_use_device(self.get(), batch, depth, &status));
                 return py::make_tuple(status.device, status.is_gpu);
             })
        .def("answer", answer_keys)
        .def("close", &Contender::close);
}
