"""Serves kernel calls as server.cpp does, but from the built extension, on the instruction set that it prefers.

    python extension_server.py EXTENSION [--list]

The extension only duck-types tensors, so stand-ins spare an emulator the long import of torch.
"""

import ctypes
import importlib.util
import struct
import sys
from types import SimpleNamespace

DTYPES = {3: "float32", 4: "bfloat16", 5: "float16", 6: "int64", 7: "bool"}


def load(path):
    sys.modules["torch"] = SimpleNamespace(**{name: name for name in DTYPES.values()})
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("_cpu", path))


def receive_argument(source, buffers):
    """Its name and its value."""
    kind, integer, number, name_size, size = struct.unpack("qqdqq", source.read(40))
    name, buffer = source.read(name_size).decode(), ctypes.create_string_buffer(source.read(size), size)
    buffers.append(buffer)
    if kind not in DTYPES:
        return name, {0: None, 1: integer, 2: number, 8: buffer.raw.decode()}[kind]
    return name, SimpleNamespace(dtype=DTYPES[kind], numel=lambda: integer, data_ptr=lambda: ctypes.addressof(buffer))


def serve(extension, source, sink):
    while header := source.read(24):
        name_bytes, threads, count = struct.unpack("qqq", header)
        name, buffers = source.read(name_bytes).decode(), []
        arguments = dict(receive_argument(source, buffers) for _ in range(count))
        extension.run(name, extension.instruction_sets()[-1], threads, {}, arguments)
        sink.write(b"".join(buffer.raw for buffer in buffers))
        sink.flush()


if __name__ == "__main__":
    module = load(sys.argv[1])
    module.__spec__.loader.exec_module(module)
    if "--list" in sys.argv:
        print(*module.instruction_sets())
    else:
        serve(module, sys.stdin.buffer, sys.stdout.buffer)
