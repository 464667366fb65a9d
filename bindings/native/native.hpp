// What the files of the _native module share. They convert values and hold no policy.
#pragma once

extern "C" {
#include "base/eal.h"
#include "base/error.h"
#include "runtime/audit.h"
#include "runtime/router.h"
}

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <string>

namespace py = pybind11;
using namespace pybind11::literals;

// Becomes OSError(code, text).
struct Failure {
    int code;
    std::string text;
};

[[noreturn]] inline void fail()
{
    throw Failure{rl_error_code(), rl_error_text()};
}

template <typename T> T check(T result)
{
    if constexpr (std::is_pointer_v<T>) {
        if (!result)
            fail();
    } else if (result < 0) {
        fail();
    }
    return result;
}

// Owns a C object until it is closed or handed over, after which any use raises.
template <typename T, void (*Close)(T *)> class Handle
{
public:
    explicit Handle(T *object) : object_(check(object), destroy) {}

    T *get() const
    {
        if (!object_)
            throw py::value_error("it is closed");
        return object_.get();
    }
    T *release() { return get() ? object_.release() : nullptr; }
    void close() { object_.reset(); }

private:
    static void destroy(T *object)
    {
        if (!rl_eal_is_inherited())
            Close(object);
    }

    std::unique_ptr<T, void (*)(T *)> object_;
};

using Router = Handle<rl_router, rl_router_destroy>;
using Port = Handle<rl_port, rl_port_close>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// Addresses cross as their 4 or 16 bytes, and prefixes as those and a length. No bytes is unspecified.
using Prefix = std::pair<std::string, unsigned>;

const uint8_t *to_mac(const std::string &mac);
rl_addr to_addr(const std::string &bytes);
rl_prefix to_prefix(const Prefix &prefix);
py::bytes from_addr(const rl_addr &addr);
py::tuple from_route(const rl_route &route);

inline py::bytes to_bytes(const void *start, size_t size)
{
    return {static_cast<const char *>(start), size};
}

// RECORD in routelet/_protocol/batch.py.
struct Record {
    uint8_t address[16];
    uint8_t version, length, padding[2];
    uint32_t target;

    rl_prefix prefix() const { return {rl_addr_from(version == 4 ? RL_IP4 : RL_IP6, address), length}; }
};

inline Record record_at(std::string_view records, size_t index)
{
    Record record;

    memcpy(&record, records.data() + index * sizeof(record), sizeof(record));
    return record;
}

// A C visitor that appends to a vector.
template <typename T> void append(void *list, const T *item)
{
    static_cast<std::vector<T> *>(list)->push_back(*item);
}

void bind_bench(py::module_ &module);
void bind_capture(py::module_ &module, py::class_<Router> &router);
void bind_hook(py::module_ &module, py::class_<Router> &router);
void bind_ports(py::module_ &module, py::class_<Router> &router);
void bind_router(py::module_ &module, py::class_<Router> &router);
void bind_routes(py::module_ &module, py::class_<Router> &router);
void bind_rules(py::module_ &module, py::class_<Router> &router);
void bind_tables(py::class_<Router> &router);
void bind_traffic(py::module_ &module);
