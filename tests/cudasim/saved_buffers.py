"""Delivers buffers that a real CUPTI 13 wrote to the tool in a simulated job. See tests/fixtures/README.md."""

import ctypes
import struct
import time

KERNEL, MEMORY = 10, 49
SIZES = {KERNEL: 216, 1: 96, 22: 96, 2: 88, MEMORY: 128}
NAME_OFFSET = 104
WORD = struct.Struct("Q")


def split(data):
    offset = 0
    while offset < len(data):
        [length] = WORD.unpack_from(data, offset)
        offset += WORD.size + length
        yield bytearray(data[offset - length : offset])


def records(buffer):
    """The kind and the offset of each."""
    offset = 0
    while offset < len(buffer):
        [kind] = struct.unpack_from("I", buffer, offset)
        yield kind, offset
        offset += SIZES[kind]
    assert offset == len(buffer)


def word_at(buffer, offset):
    return WORD.unpack_from(buffer, offset)[0]


def deliver(cuda, stem):
    """Only the addresses of names and the origin of time are changed."""
    lines = stem.with_suffix(".names").read_text().splitlines()
    names = {int(address, 16): cuda.lasting_name(name) for address, name in map(str.split, lines)}
    buffers = list(split(stem.with_suffix(".buffers").read_bytes()))
    times = []
    for buffer in buffers:
        for kind, offset in records(buffer):
            if kind == KERNEL:
                WORD.pack_into(buffer, offset + NAME_OFFSET, names[word_at(buffer, offset + NAME_OFFSET)])
            places = [offset + 32] if kind == MEMORY else [offset + 16, offset + 24]
            times += [(buffer, place, word_at(buffer, place)) for place in places if word_at(buffer, place)]

    now = ctypes.c_uint64()
    cuda.cupti.cuptiGetTimestamp(ctypes.byref(now))
    first, last = (extreme(ns for _, _, ns in times) for extreme in (min, max))
    for buffer, place, ns in times:
        WORD.pack_into(buffer, place, ns - first + now.value)
    time.sleep((last - first) / 1e9)
    for buffer in buffers:
        cuda.cupti.sim_deliver_saved(bytes(buffer), ctypes.c_size_t(len(buffer)))
