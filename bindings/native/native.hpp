// What the files of the _native module share. They convert values and hold no policy.
#pragma once

extern "C" {
#include "base/eal.h"
#include "base/error.h"
#include "runtime/audit.h"
#include "runtime/router.h"
}

#include "convert.hpp"

using namespace pybind11::literals;

// Becomes OSError(code, text).
struct Failure {
    int code;
    std::string text;
};

// A C function fails with NULL or a negative number.
template <typename T> T check(T result)
{
    if constexpr (std::is_pointer_v<T>) {
        if (!result)
            throw Failure{rl_error_code(), rl_error_text()};
    } else if constexpr (std::is_signed_v<T>) {
        if (result < 0)
            throw Failure{rl_error_code(), rl_error_text()};
    }
    return result;
}

// A C visitor that appends to a vector.
template <typename T> void append(void *list, const T *item)
{
    static_cast<std::vector<T> *>(list)->push_back(*item);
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

    // A C function that makes a T, or that takes one first, in the form that pybind11 binds.
    template <typename... Arguments> static auto maker(T *(*function)(Arguments...))
    {
        return [function](Arguments... arguments) { return Handle(function(arguments...)); };
    }
    template <typename Result, typename Self, typename... Arguments>
    static auto method(Result (*function)(Self *, Arguments...))
    {
        return [function](const Handle &self, Arguments... arguments) {
            if constexpr (std::is_void_v<Result>)
                function(self.get(), arguments...);
            else
                return check(function(self.get(), arguments...));
        };
    }
    template <typename Item> static auto lister(void (*function)(T *, void (*)(void *, const Item *), void *))
    {
        return [function](const Handle &self) {
            std::vector<Item> items;

            function(self.get(), append<Item>, &items);
            return items;
        };
    }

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

inline const uint8_t *to_mac(Bytes mac)
{
    if (mac.size() != 6)
        throw py::value_error("a MAC address has 6 bytes");
    return mac.raw();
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

// Each file adds its part to the module by defining one of these. They run in the order of meson.build.
struct Part {
    using Bind = void (*)(py::module_ &module, py::class_<Router> &router);
    static inline std::vector<Bind> all;

    Part(Bind bind) noexcept { all.push_back(bind); }
};
