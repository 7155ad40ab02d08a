"""A CUPTI client in ctypes, with which the simulator's own tests look at it."""

import collections
import ctypes
import struct
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p

DRIVER, RUNTIME = 1, 2
COPY, MEMSET, DEVICE, KERNEL, PEER_COPY, MEMORY = 1, 2, 8, 10, 22, 49
KINDS = (COPY, MEMSET, KERNEL, PEER_COPY, MEMORY)
END_OF_BUFFER = 12

# Where start, end, device, stream and correlation lie in each kind of record.
_OFFSETS = {KERNEL: (16, 24, 40, 48, 92), PEER_COPY: (16, 24, 32, 40, 60), MEMORY: (32, 32, 52, 60, 12)}
_OFFSETS[COPY] = _OFFSETS[MEMSET] = (16, 24, 32, 40, 44)

Record = collections.namedtuple("Record", "kind name start end device stream correlation")
Call = collections.namedtuple("Call", "domain id function kernel correlation time")


def _read(address, code):
    return struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))[0]


def _text(address):
    pointer = _read(address, "Q")
    return ctypes.string_at(pointer).decode() if pointer else None


def walk(cupti, buffer, valid):
    """The addresses of the records that this library's walker finds, and the code with which it stops."""
    record, found = c_void_p(), []
    while not (result := cupti.cuptiActivityGetNextRecord(c_void_p(buffer), c_size_t(valid), byref(record))):
        found.append(record.value)
    return found, result


def _decode(address):
    kind = _read(address, "I")
    fields = [_read(address + offset, code) for offset, code in zip(_OFFSETS.get(kind, ()), "QQIII")]
    return Record(kind, _text(address + 104) if kind == KERNEL else None, *(fields or [0] * 5))


class Observer:
    """Its buffers are too large to fill, so CUPTI's own thread never waits for the GIL while holding CUPTI's lock."""

    def __init__(self, cuda, kinds=KINDS, subscribe=True, size=1 << 22):
        self.cupti, self.size = cuda.init().cupti, size
        self.calls, self.records, self.buffers, self.memory = [], [], [], []
        self.subscriber = c_void_p()
        self._callbacks = (
            CFUNCTYPE(None, c_void_p, c_int, c_uint32, c_void_p)(self._on_call),
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._on_request),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._on_complete),
        )
        self.error = subscribe and self.cupti.cuptiSubscribe(byref(self.subscriber), self._callbacks[0], None)
        if self.error:
            return
        if subscribe:
            self.cupti.cuptiEnableDomain(1, self.subscriber, DRIVER)
            self.cupti.cuptiEnableDomain(1, self.subscriber, RUNTIME)
        self.cupti.cuptiActivityRegisterCallbacks(*self._callbacks[1:])
        for kind in kinds:
            self.cupti.cuptiActivityEnableAndDump(kind)

    def now(self):
        time = c_uint64()
        self.cupti.cuptiGetTimestamp(byref(time))
        return time.value

    def new_buffer(self):
        self.memory.append(ctypes.create_string_buffer(self.size))
        return ctypes.addressof(self.memory[-1])

    def on_call(self, call):
        self.calls.append(call)

    def _on_call(self, _, domain, id, data):
        if _read(data, "I") == 0:
            self.on_call(Call(domain, id, _text(data + 8), _text(data + 32), _read(data + 64, "I"), self.now()))

    def _on_request(self, buffer, size, most_records):
        buffer[0], size[0], most_records[0] = self.new_buffer(), self.size, 0

    def _on_complete(self, _context, _stream, buffer, _size, valid):
        self.buffers.append((buffer, valid))
        self.records += map(_decode, walk(self.cupti, buffer, valid)[0])

    def flush(self, forced=False):
        """The records that have come since the last flush, by start."""
        self.cupti.cuptiActivityFlushAll(int(forced))
        records, self.records = self.records, []
        return sorted(records, key=lambda record: record.start)

    def dropped(self):
        count = c_size_t()
        self.cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(count))
        return count.value
