"""Pushes and pops NVTX ranges from a bare Python, by doing what NVTX's own header does to reach a tool."""

import ctypes
import os
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p

CORE_MODULE, PUSH_SLOT, POP_SLOT, SLOTS = 1, 9, 11, 16

_functions = (c_void_p * SLOTS)()
_table = (c_void_p * SLOTS)(*(ctypes.addressof(_functions) + 8 * slot for slot in range(SLOTS)))


@CFUNCTYPE(c_int, c_int, POINTER(c_void_p), POINTER(c_uint))
def _get_function_table(module, table, size):
    table[0], size[0] = ctypes.addressof(_table), SLOTS
    return module == CORE_MODULE


_exports = (c_size_t * 2)(16, ctypes.cast(_get_function_table, c_void_p).value)
_get_export_table = CFUNCTYPE(c_void_p, c_uint)(lambda _: ctypes.addressof(_exports))
ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"]).InitializeInjectionNvtx2(_get_export_table)

push = CFUNCTYPE(c_int, c_char_p)(_functions[PUSH_SLOT])
pop = CFUNCTYPE(c_int)(_functions[POP_SLOT])
