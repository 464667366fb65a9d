// Captures.
#include "native.hpp"

extern "C" {
#include "features/capture/client.h"
}

namespace
{

using Capture = Handle<rl_capture, rl_capture_destroy>;

constexpr size_t CAPTURE_BATCH = 256 << 10;

Capture create_capture(const std::string &filter, const std::vector<uint16_t> &interfaces,
                       unsigned directions, uint32_t sample, uint16_t snaplen, uint32_t count)
{
    const rl_capture_spec spec = {
        filter.c_str(), interfaces.data(), interfaces.size(), directions, sample, count, snaplen};
    const py::gil_scoped_release release;

    return Capture(rl_capture_create(&spec));
}

std::pair<py::bytes, uint64_t> read_capture(const Capture &capture)
{
    const std::unique_ptr<uint8_t[]> buffer(new uint8_t[CAPTURE_BATCH]);
    const size_t size = rl_capture_read(capture.get(), buffer.get(), CAPTURE_BATCH);

    return {Bytes(buffer.get(), size), rl_capture_lost(capture.get())};
}

void bind_capture(py::module_ &module, py::class_<Router> &router)
{
    py::class_<Capture>(module, "Capture")
        .def(py::init(&create_capture), "filter"_a, "interfaces"_a, "directions"_a, "sample"_a, "snaplen"_a,
             "count"_a)
        .def("read", read_capture)
        .def("close", &Capture::close);

    const auto with_capture = [](auto function) {
        return [function](const Router &self, const Capture &it) {
            return Router::method(function)(self, it.get());
        };
    };

    router.def("start_capture", with_capture(rl_router_start_capture))
        .def("stop_capture", with_capture(rl_router_stop_capture), WithoutGil());
}

const Part capture_part(bind_capture);

} // namespace
