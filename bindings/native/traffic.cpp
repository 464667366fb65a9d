// The traffic generator.
#include "native.hpp"

extern "C" {
#include "testing/traffic/tester.h"
}

namespace
{

using Tester = Handle<rl_tester, rl_tester_release>;
using Run = Handle<rl_run, rl_tester_release_run>;
using Replay = Handle<rl_replay, rl_replay_destroy>;
using Schedule = std::tuple<uint64_t, uint64_t, uint64_t, double, unsigned, double, bool>;

rl_frame to_frame(std::string_view bytes)
{
    return {reinterpret_cast<const uint8_t *>(bytes.data()), bytes.size()};
}

Run start_run(rl_tester *tester, unsigned endpoint, int cpu, const Schedule &row, rl_flows *flows,
              rl_replay *replay)
{
    const auto schedule = std::apply([](auto... fields) { return rl_schedule{fields...}; }, row);

    return Run(rl_tester_start(tester, endpoint, check(rl_run_create(&schedule, flows, replay)), cpu));
}

Run start_flows(const Tester &self, unsigned endpoint, int cpu, const Schedule &schedule,
                const std::vector<std::string> &templates, size_t ip_offset, std::string_view patches,
                size_t patch_length)
{
    rl_tester *tester = self.get();
    std::vector<rl_frame> frames(templates.size());

    std::transform(templates.begin(), templates.end(), frames.begin(), to_frame);

    const size_t count = patch_length ? patches.size() / patch_length : 0;
    const rl_flows_spec spec = {frames.data(),           frames.size(), ip_offset,
                                to_frame(patches).bytes, count,         patch_length};

    return start_run(tester, endpoint, cpu, schedule, check(rl_flows_create(&spec)), nullptr);
}

Run start_replay(const Tester &self, unsigned endpoint, int cpu, const Schedule &schedule, Replay &capture,
                 std::string_view header4, std::string_view header6)
{
    rl_tester *tester = self.get();

    check(rl_replay_set_header(capture.get(), RL_IP4, to_frame(header4)));
    check(rl_replay_set_header(capture.get(), RL_IP6, to_frame(header6)));
    return start_run(tester, endpoint, cpu, schedule, nullptr, capture.release());
}

Port attach_port(const Tester &self, Port &port, const std::string &mac)
{
    Port outer(rl_tester_attach(self.get(), port.get(), to_mac(mac)));

    port.release();
    return outer;
}

} // namespace

void bind_traffic(py::module_ &module)
{
    py::class_<Replay>(module, "Replay")
        .def(py::init([](const std::string &path, const std::string &filter, unsigned mtu) {
            const py::gil_scoped_release without_gil;

            return Replay(rl_replay_read(path.c_str(), filter.c_str(), mtu));
        }))
        .def("contents", [](const Replay &self) {
            const rl_replay_contents contents = rl_replay_contents_of(self.get());

            return py::make_tuple(contents.packets[RL_IP4], contents.packets[RL_IP6], contents.skipped);
        });

    py::class_<Run>(module, "Run")
        .def("counts",
             [](const Run &self) {
                 const rl_run_counts counts = rl_tester_count(self.get());

                 return py::make_tuple(counts.sent, counts.sent_bytes, counts.received, counts.duplicates,
                                       counts.duration, counts.done);
             })
        .def("arrivals",
             [](const Run &self) {
                 const rl_arrivals_report *arrivals = rl_arrivals_read(self.get()->arrivals);

                 return py::make_tuple(arrivals->reordered, arrivals->outage, arrivals->least_latency,
                                       arrivals->most_latency, arrivals->total_latency);
             })
        .def("percentile", [](const Run &self,
                              double share) { return rl_arrivals_percentile(self.get()->arrivals, share); })
        .def("received_by",
             [](const Run &self, unsigned endpoint) {
                 return self.get()->received_by[endpoint % RL_MAX_ENDPOINTS];
             })
        .def("stop", [](const Run &self) { rl_tester_stop(self.get()); })
        .def("close", &Run::close);

    py::class_<Tester>(module, "Tester")
        .def(py::init([](bool virtual_time) { return Tester(rl_tester_create(virtual_time)); }))
        .def("attach", attach_port)
        .def("generate", start_flows)
        .def("replay", start_replay)
        .def("step",
             [](const Tester &self, uint64_t now) {
                 uint64_t deadline;
                 const bool worked = rl_tester_step(self.get(), now, &deadline);

                 return std::pair(worked, deadline);
             })
        .def("close", &Tester::close);
}
