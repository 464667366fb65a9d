// The contenders of `routelet bench lookup`.
#include "native.hpp"

extern "C" {
#include "testing/bench/contender.h"
}

#include <cerrno>

CROSSES_AS(rl_shape, given(it.nodes, std::tuple(it.nodes, it.mean_depth, it.max_depth, it.bytes)));

namespace
{

using Contender = Handle<rl_contender, rl_contender_destroy>;

// Records of one family, whose targets stand for their groups.
class Workload
{
public:
    explicit Workload(Bytes records) : routes_(records.size() / sizeof(Record))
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

void draw_keys(Bytes records, bool zipf, uint64_t seed, const py::buffer &buffer)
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

int64_t time_keys(const Contender &self, const py::buffer &keys, size_t first, size_t count, size_t batch)
{
    return check(
        rl_contender_time(self.get(), to_keys(keys.request(), self.get()->family), first, count, batch));
}

std::pair<std::string, bool> use_device(const Contender &self, size_t batch, unsigned depth)
{
    rl_gpu_status status;

    check(rl_contender_use_device(self.get(), batch, depth, &status));
    return {status.device, status.is_gpu};
}

void bind_bench(py::module_ &module, py::class_<Router> &)
{
    const auto with_workload = [](auto function) {
        return [function](const Contender &self, Bytes it) {
            return check(function(self.get(), Workload(it).get()));
        };
    };

    module.def("draw_keys", draw_keys);
    py::class_<Contender>(module, "Contender")
        .def_static("ours",
                    [](Bytes it, const char *engine) {
                        return Contender(rl_contender_of_ours(Workload(it).get(), engine));
                    })
        .def_static("rte_lpm",
                    [](Bytes it) { return Contender(rl_contender_of_rte_lpm(Workload(it).get())); })
        .def_static("rte_fib",
                    [](Bytes it, unsigned entry_bytes) {
                        return Contender(rl_contender_of_rte_fib(Workload(it).get(), entry_bytes));
                    })
        .def("insert", with_workload(rl_contender_insert))
        .def("set_rules", with_workload(rl_contender_set_rules))
        .def("select", Contender::method(rl_contender_select))
        .def("time", time_keys)
        .def("measure", Contender::method(rl_contender_measure))
        .def("use_device", use_device)
        .def("answer", answer_keys)
        .def("close", &Contender::close);
}

const Part bench_part(bind_bench);

} // namespace
