"""A BPF program that asks the kernel's FIB for one key after another, and is run with no packet traffic."""

import ctypes
import mmap
import os
import socket
import struct
import time

_SYS_BPF = 321
_MAP_CREATE, _PROG_LOAD, _PROG_TEST_RUN = 0, 5, 10
_MAP_TYPE_ARRAY, _F_MMAPABLE, _PROG_TYPE_SCHED_CLS, _PSEUDO_MAP_VALUE = 2, 1 << 10, 3, 2
_LICENCE = b"Dual BSD/GPL"  # the helper is only for programs whose licence is compatible with the GPL
_FIB_LOOKUP, _SKIP_NEIGH, _NO_NEIGH = 69, 1 << 2, 7

# `struct bpf_fib_lookup`, at the top of the stack. The helper leaves the gateway in place of the destination.
_PARAMETERS_SIZE = 64
_FAMILY, _IFINDEX, _DST = (offset - _PARAMETERS_SIZE for offset in (0, 8, 32))

# The map's one value has the number of the next key, then the keys, then a byte of answer for each.
_KEYS_AT = 64

# The opcodes in use. Those that end in X take a register, and the rest a constant.
_ADD, _ADDX, _AND, _LSH, _MOV, _MOVX, _SWAP = 0x07, 0x0F, 0x57, 0x67, 0xB7, 0xBF, 0xDC
_LOAD_WIDE, _LOAD8, _LOAD32, _LOAD64 = 0x18, 0x71, 0x61, 0x79
_STORE8, _STORE32, _STORE64, _STORE8X, _STORE32X, _STORE64X = 0x72, 0x62, 0x7A, 0x73, 0x63, 0x7B
_JEQ, _CALL, _EXIT = 0x15, 0x85, 0x95
_STACK = 10

_libc = ctypes.CDLL(None, use_errno=True)


def _bpf(command: int, layout: str, *fields: int) -> int:
    attributes = ctypes.create_string_buffer(struct.pack(layout, *fields), 128)
    result: int = _libc.syscall(_SYS_BPF, command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"the kernel refuses BPF: {os.strerror(ctypes.get_errno())}")
    return result


def _op(code: int, dst: int = 0, src: int = 0, offset: int = 0, constant: int = 0) -> bytes:
    return struct.pack("<BBhi", code, src << 4 | dst, offset, constant)


def _assemble(values: int, key_size: int, count: int, ifindex: int, flags: int) -> bytes:
    """r1 is the context, r6 the map's value and r7 the key's number."""
    if key_size == 4:
        copy = [_op(_LOAD32, 3, 2, _KEYS_AT), _op(_SWAP, 3, constant=32), _op(_STORE32X, _STACK, 3, _DST)]
    else:
        copy = [
            op
            for half in (0, 8)
            for op in (_op(_LOAD64, 3, 2, _KEYS_AT + half), _op(_STORE64X, _STACK, 3, _DST + half))
        ]
    take_key = [
        _op(_LOAD_WIDE, 6, _PSEUDO_MAP_VALUE, constant=values) + _op(0),
        _op(_LOAD32, 7, 6),
        _op(_AND, 7, constant=count - 1),
        _op(_MOVX, 2, 7),
        _op(_ADD, 2, constant=1),
        _op(_STORE32X, 6, 2),
        _op(_MOVX, 2, 7),
        _op(_LSH, 2, constant=key_size.bit_length() - 1),
        _op(_ADDX, 2, 6),
    ]
    look_up = [
        *(_op(_STORE64, _STACK, offset=offset) for offset in range(-_PARAMETERS_SIZE, 0, 8)),
        _op(_STORE8, _STACK, offset=_FAMILY, constant=socket.AF_INET if key_size == 4 else socket.AF_INET6),
        _op(_STORE32, _STACK, offset=_IFINDEX, constant=ifindex),
        *copy,
        _op(_MOVX, 2, _STACK),
        _op(_ADD, 2, constant=-_PARAMETERS_SIZE),
        _op(_MOV, 3, constant=_PARAMETERS_SIZE),
        _op(_MOV, 4, constant=flags),
        _op(_CALL, constant=_FIB_LOOKUP),
    ]
    note_gateway = [
        _op(_LOAD8, 3, _STACK, _DST + key_size - 1),
        _op(_JEQ, 0, offset=2),
        _op(_JEQ, 0, offset=1, constant=_NO_NEIGH),
        _op(_MOV, 3),
        _op(_ADDX, 6, 7),
        _op(_ADD, 6, constant=_KEYS_AT + count * key_size),
        _op(_STORE8X, 6, 3),
        _op(_MOV, 0),
        _op(_EXIT),
    ]
    return b"".join(take_key + look_up + note_gateway)


def can_skip_neighbours() -> bool:
    """From Linux 6.3. Before that, each lookup searches the neighbour table too."""
    major, minor = os.uname().release.split(".")[:2]
    return (int(major), int(minor.partition("-")[0])) >= (6, 3)


class Prober:
    """Has its own copy of the keys, which number a power of two. It looks in its caller's namespace."""

    def __init__(self, keys: memoryview, key_size: int, ifindex: int) -> None:
        self.keys, self._count = keys, len(keys) // key_size
        size = _KEYS_AT + len(keys) + self._count
        values = _bpf(_MAP_CREATE, "<5I", _MAP_TYPE_ARRAY, 4, size, 1, _F_MMAPABLE)
        try:
            self._memory = mmap.mmap(values, size)
            self._memory[_KEYS_AT : _KEYS_AT + len(keys)] = keys
            code = _assemble(values, key_size, self._count, ifindex, _SKIP_NEIGH * can_skip_neighbours())
            buffers = [ctypes.create_string_buffer(each) for each in (code, _LICENCE)]
            self._program = _bpf(
                _PROG_LOAD, "<2I2Q", _PROG_TYPE_SCHED_CLS, len(code) // 8, *map(ctypes.addressof, buffers)
            )
        finally:
            os.close(values)

    def time(self, first: int, count: int) -> int:
        frame = ctypes.create_string_buffer(64)  # which a run must have, though the program never reads it
        struct.pack_into("<I", self._memory, 0, first % self._count)
        start = time.thread_time_ns()
        _bpf(_PROG_TEST_RUN, "<4I2QI", self._program, 0, len(frame), 0, ctypes.addressof(frame), 0, count)
        return time.thread_time_ns() - start

    def answer(self) -> bytes:
        """The last byte of each key's gateway, or 0."""
        self.time(0, self._count)
        return self._memory[-self._count :]

    def close(self) -> None:
        os.close(self._program)
        self._memory.close()
