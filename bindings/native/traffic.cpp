// The traffic generator.
#include "native.hpp"

extern "C" {
#include "testing/traffic/tester.h"
}

CROSSES_AS_TUPLE(rl_replay_contents, it.packets[RL_IP4], it.packets[RL_IP6], it.skipped);
CROSSES_AS_TUPLE(rl_run_counts, it.sent, it.sent_bytes, it.received, it.duplicates, it.duration, it.done);
CROSSES_AS_TUPLE(rl_arrivals_report, it.reordered, it.outage, it.least_latency, it.most_latency,
                 it.total_latency);

namespace
{

using Tester = Handle<rl_tester, rl_tester_release>;
using Run = Handle<rl_run, rl_tester_release_run>;
using Replay = Handle<rl_replay, rl_replay_destroy>;
using Pace = std::tuple<int, double, unsigned, double, double, uint64_t>;
using Schedule = std::pair<std::tuple<uint64_t, uint64_t, uint64_t, uint64_t, bool, double, unsigned>, Pace>;

rl_frame to_frame(Bytes bytes)
{
    return {bytes.raw(), bytes.size()};
}

Run start_run(rl_tester *tester, unsigned endpoint, int cpu, const Schedule &row, rl_flows *flows,
              rl_replay *replay)
{
    const auto pace = std::apply(
        [](int pattern, auto... rest) {
            return rl_pace_spec{static_cast<rl_pattern>(pattern), rest...};
        },
        row.second);
    const auto schedule = std::apply([&](auto... fields) { return rl_schedule{fields..., pace}; }, row.first);

    return Run(rl_tester_start(tester, endpoint, check(rl_run_create(&schedule, flows, replay)), cpu));
}

Run start_flows(const Tester &self, unsigned endpoint, int cpu, const Schedule &schedule,
                const std::vector<Bytes> &templates, size_t ip_offset, Bytes patches, size_t patch_length)
{
    rl_tester *tester = self.get();
    std::vector<rl_frame> frames(templates.size());

    std::transform(templates.begin(), templates.end(), frames.begin(), to_frame);

    const size_t count = patch_length ? patches.size() / patch_length : 0;
    const rl_flows_spec spec = {frames.data(), frames.size(), ip_offset, patches.raw(), count, patch_length};

    return start_run(tester, endpoint, cpu, schedule, check(rl_flows_create(&spec)), nullptr);
}

Run start_replay(const Tester &self, unsigned endpoint, int cpu, const Schedule &schedule, Replay &capture,
                 Bytes header4, Bytes header6)
{
    rl_tester *tester = self.get();

    check(rl_replay_set_header(capture.get(), RL_IP4, to_frame(header4)));
    check(rl_replay_set_header(capture.get(), RL_IP6, to_frame(header6)));
    return start_run(tester, endpoint, cpu, schedule, nullptr, capture.release());
}

Port attach_port(const Tester &self, Port &port, Bytes mac)
{
    Port outer(rl_tester_attach(self.get(), port.get(), to_mac(mac)));

    port.release();
    return outer;
}

std::pair<bool, uint64_t> step_tester(const Tester &self, uint64_t now)
{
    uint64_t deadline;
    const bool worked = rl_tester_step(self.get(), now, &deadline);

    return {worked, deadline};
}

void bind_traffic(py::module_ &module, py::class_<Router> &)
{
    py::class_<Replay>(module, "Replay")
        .def(py::init([](Bytes path, const char *filter, unsigned mtu) {
            const py::gil_scoped_release without_gil;

            return Replay(rl_replay_read(std::string(path).c_str(), filter, mtu));
        }))
        .def("contents", Replay::method(rl_replay_contents_of));
    py::class_<Run>(module, "Run")
        .def("counts", Run::method(rl_tester_count))
        .def("arrivals", [](const Run &it) { return *rl_arrivals_read(it.get()->arrivals); })
        .def("percentile",
             [](const Run &it, double share) { return rl_arrivals_percentile(it.get()->arrivals, share); })
        .def("received_by",
             [](const Run &it, unsigned end) { return it.get()->received_by[end % RL_MAX_ENDPOINTS]; })
        .def("stop", Run::method(rl_tester_stop))
        .def("close", &Run::close);
    py::class_<Tester>(module, "Tester")
        .def(py::init(Tester::maker(rl_tester_create)))
        .def("attach", attach_port)
        .def("set_role",
             [](const Tester &it, unsigned endpoint, int role) {
                 rl_tester_set_role(it.get(), endpoint, static_cast<rl_endpoint_role>(role));
             })
        .def("watch",
             [](const Tester &it, const Handle<rl_wire, rl_wire_release> &wire) {
                 check(rl_tester_watch(it.get(), wire.get()));
             })
        .def("generate", start_flows)
        .def("replay", start_replay)
        .def("step", step_tester)
        .def("close", &Tester::close);
}

const Part traffic_part(bind_traffic);

} // namespace
