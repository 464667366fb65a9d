// Hooks and captures.
#include "native.hpp"

extern "C" {
#include "runtime/clients.h"
}

namespace
{

using Capture = Handle<rl_capture, rl_capture_destroy>;

// The packet's place in its batch, its mark, the interface and gateway to leave by, and its new bytes.
using Amendment = std::tuple<unsigned, uint32_t, uint16_t, std::string, std::string>;

constexpr size_t CAPTURE_BATCH = 256 << 10;

py::bytes to_bytes(const void *start, size_t size)
{
    return {static_cast<const char *>(start), size};
}

py::tuple read_hook(const Router &router, unsigned number)
{
    const std::unique_ptr<rl_hook_batch> batch(new rl_hook_batch); // and not make_unique, which would zero it

    rl_router_read_hook(router.get(), number, batch.get());
    return py::make_tuple(to_bytes(batch->packets, batch->count * sizeof(rl_hooked)),
                          to_bytes(batch->bytes, batch->size));
}

void decide_hook(const Router &router, unsigned number, const std::string &fates,
                 const std::vector<Amendment> &given)
{
    std::vector<rl_amendment> amendments;

    amendments.reserve(given.size());
    for (const auto &[index, mark, oif, via, packet] : given)
        amendments.push_back({index, mark, oif, to_addr(via),
                              reinterpret_cast<const uint8_t *>(packet.data()), packet.size()});
    check(rl_router_decide_hook(router.get(), number, reinterpret_cast<const uint8_t *>(fates.data()),
                                fates.size(), amendments.data(), amendments.size()));
}

std::array<uint64_t, RL_FATES> hook_counters(const Router &router, unsigned number)
{
    std::array<uint64_t, RL_FATES> fates{};

    rl_router_hook_counters(router.get(), number, fates.data());
    return fates;
}

Capture create_capture(const std::string &filter, const std::vector<uint16_t> &interfaces,
                       unsigned directions, uint32_t sample, uint16_t snaplen, uint32_t count)
{
    const rl_capture_spec spec = {
        filter.c_str(), interfaces.data(), interfaces.size(), directions, sample, count, snaplen};
    const py::gil_scoped_release release;

    return Capture(rl_capture_create(&spec));
}

py::tuple read_capture(const Capture &capture)
{
    const std::unique_ptr<uint8_t[]> buffer(new uint8_t[CAPTURE_BATCH]);
    const size_t size = rl_capture_read(capture.get(), buffer.get(), CAPTURE_BATCH);

    return py::make_tuple(to_bytes(buffer.get(), size), rl_capture_lost(capture.get()));
}

} // namespace

void bind_clients(py::module_ &module, py::class_<Router> &router)
{
    module.attr("MAX_HOOKS") = RL_MAX_HOOKS;
    py::class_<Capture>(module, "Capture")
        .def(py::init(&create_capture), "filter"_a, "interfaces"_a, "directions"_a, "sample"_a, "snaplen"_a,
             "count"_a)
        .def("read", read_capture)
        .def("close", &Capture::close);
    router
        .def("attach_hook",
             [](const Router &self, unsigned number, uint64_t patience) {
                 return check(rl_router_attach_hook(self.get(), number, patience));
             })
        .def(
            "detach_hook",
            [](const Router &self, unsigned number) { rl_router_detach_hook(self.get(), number); },
            WithoutGil())
        .def("read_hook", read_hook)
        .def("decide_hook", decide_hook)
        .def("hook_counters", hook_counters)
        .def("start_capture",
             [](const Router &self, const Capture &capture) {
                 return check(rl_router_start_capture(self.get(), capture.get()));
             })
        .def(
            "stop_capture",
            [](const Router &self, const Capture &capture) {
                rl_router_stop_capture(self.get(), capture.get());
            },
            WithoutGil());
}
