// How the data plane's values cross to Python and back. Python's type stub is made from these signatures.
#pragma once

extern "C" {
#include "pipeline/report.h"
}

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace py = pybind11;

// Python's bytes, borrowed for one call.
struct Bytes : std::string_view {
    Bytes() = default;
    Bytes(const void *start, size_t size) : std::string_view(static_cast<const char *>(start), size) {}

    const uint8_t *raw() const { return reinterpret_cast<const uint8_t *>(data()); }
    operator py::bytes() const { return {data(), size()}; }
};

inline void from_python(std::string_view bytes, Bytes &result)
{
    result = {bytes.data(), bytes.size()};
}

// No bytes is the unspecified address.
inline void from_python(Bytes bytes, rl_addr &addr)
{
    if (!bytes.empty() && bytes.size() != 4 && bytes.size() != 16)
        throw py::value_error("an address has 4 or 16 bytes");
    addr = bytes.empty() ? rl_addr{} : rl_addr_from(bytes.size() == 4 ? RL_IP4 : RL_IP6, bytes.data());
}

template <typename Row> void from_python(const Row &row, rl_prefix &prefix)
{
    prefix = {std::get<0>(row), std::get<1>(row)};
    if (prefix.length > 8 * rl_addr_size(prefix.addr.family))
        throw py::value_error("the prefix is longer than its address");
}

template <typename Row> void from_python(const Row &row, rl_route &route)
{
    from_python(row, route.prefix);
    std::tie(std::ignore, std::ignore, route.table, route.metric, route.group, route.owner, route.protocol) =
        row;
}

template <typename Row> void from_python(const Row &row, rl_member_spec &member)
{
    std::tie(member.interface, member.gateway, member.weight) = row;
}

template <typename T, typename In> struct Converter {
    using Out = py::detail::make_caster<decltype(to_python(std::declval<T>()))>;
    PYBIND11_TYPE_CASTER(T, Out::name);

    static py::handle cast(const T &it, py::return_value_policy policy, py::handle parent)
    {
        return Out::cast(to_python(it), policy, parent);
    }

    bool load(py::handle source, bool convert)
    {
        py::detail::make_caster<In> inner;

        value = {};
        return inner.load(source, convert) &&
               (from_python(py::detail::cast_op<In>(std::move(inner)), value), true);
    }
};

// To Python, a T is this expression of `it`. It comes back in the same form, if it has a from_python().
#define CROSSES_AS(T, ...)                                                                                 \
    inline auto to_python(const T &it)                                                                     \
    {                                                                                                      \
        return __VA_ARGS__;                                                                                \
    }                                                                                                      \
    template <> struct py::detail::type_caster<T> : Converter<T, decltype(to_python(std::declval<T>()))> { \
    }
#define CROSSES_AS_TUPLE(T, ...) CROSSES_AS(T, std::make_tuple(__VA_ARGS__))

template <typename T> std::optional<T> given(bool there, T value)
{
    return there ? std::optional(value) : std::nullopt;
}

// A driver's words may be in any encoding.
inline py::str decoded(const char *words)
{
    return py::bytes(words).attr("decode")("utf-8", "replace");
}

inline py::bytes to_python(const Bytes &bytes)
{
    return bytes;
}

template <> struct py::detail::type_caster<Bytes> : Converter<Bytes, std::string_view> {
};
CROSSES_AS(rl_addr, Bytes(it.bytes, rl_addr_size(it.family)));
CROSSES_AS_TUPLE(rl_tally, it.packets, it.bytes);
CROSSES_AS_TUPLE(rl_prefix, it.addr, it.length);
CROSSES_AS_TUPLE(rl_route, it.prefix.addr, it.prefix.length, it.table, it.metric, it.group, it.owner,
                 it.protocol);
CROSSES_AS_TUPLE(rl_member_spec, it.interface, it.gateway, it.weight);
CROSSES_AS_TUPLE(rl_neighbour, it.interface, it.addr, +it.state,
                 Bytes(it.mac, it.resolved ? sizeof(it.mac) : 0));
