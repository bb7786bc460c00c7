"""Which cubin each kernel came from. CUPTI hands over every one as the driver loads it.

CUPTI takes one subscriber, so a process that watches cannot also run torch's profiler.
"""

from __future__ import annotations

import atexit
import ctypes
import re
import threading
from collections import defaultdict
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_void_p, string_at
from functools import partial
from typing import Any

from kernelwatch.fingerprints import driver
from kernelwatch.fingerprints.code import Module
from kernelwatch.fingerprints.fingerprint import NotUnderstood
from kernelwatch.machine_code.elf import size_of_elf
from kernelwatch.machine_code.libraries import loaded_libraries

_DRIVER_CALLS, _RESOURCES = 1, 3
_MODULE_LOADED = 6
# CUPTI's numbers for the driver's functions: cuModuleLoad and its variants, and so on.
_LOADS, _UNLOAD, _GET_FUNCTION, _MAKE_TEXTURES = (18, 19, 20, 21), 22, 23, (339, 343)
_LOAD_LIBRARY, _UNLOAD_LIBRARY = 678, 680
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, c_void_p)


class _Call(ctypes.Structure):
    _fields_ = [
        ("is_over", c_int),
        ("name", c_char_p),
        ("parameters", POINTER(c_void_p)),
        ("status", POINTER(c_int)),
    ]


class _Cubin(ctypes.Structure):
    _fields_ = [("number", c_uint32), ("size", c_size_t), ("content", c_void_p)]


class _Resource(ctypes.Structure):
    _fields_ = [("context", c_void_p), ("stream", c_void_p), ("cubin", POINTER(_Cubin))]


class LoadedModules:
    """Triton gives many builds one name, so a module that is loaded by hand goes by its handle.

    The CUDA runtime loads its libraries' modules itself, and those are found by a kernel's name.
    cuDNN compiles many builds under one name too, and hands each over as a library of its own.
    """

    def __init__(self) -> None:
        self.has_textures = False
        self._modules: dict[int, Module] = {}
        self._by_handle: dict[int, list[Module]] = {}
        self._libraries: dict[int, Module] = {}  # those that are one cubin, by their handles
        self._arrivals: dict[int, list[Module]] = defaultdict(list)  # in each thread's latest call
        self._missed_one = False
        self._callback = _Callback(self._notice)

    def watch(self) -> None:
        """Call it after torch is imported, and before CUDA is started."""
        path = next((p for p in loaded_libraries() if re.search(r"/libcupti[-.][^/]*$", p)), None)
        if path is None:
            raise NotUnderstood("this build of torch comes without CUPTI")
        cupti, subscriber = ctypes.CDLL(path), c_void_p()
        calls = (*_LOADS, _UNLOAD, _GET_FUNCTION, *_MAKE_TEXTURES, _LOAD_LIBRARY, _UNLOAD_LIBRARY)
        wanted = [(_RESOURCES, _MODULE_LOADED), *((_DRIVER_CALLS, number) for number in calls)]
        if cupti.cuptiSubscribe(ctypes.byref(subscriber), self._callback, None) or any(
            cupti.cuptiEnableCallback(1, subscriber, *each) for each in wanted
        ):
            raise NotUnderstood("CUPTI did not start, perhaps because a profiler is using it")
        # CUDA unloads its libraries after Python has ended, when a callback would crash.
        atexit.register(cupti.cuptiUnsubscribe, subscriber)

    def was_loaded_by_hand(self, handle: int) -> bool:
        return handle in self._by_handle

    def module_of(self, handle: int, kernel: str) -> Module:
        own = self._by_handle.get(handle) or self._library_of(handle, kernel)
        candidates = own or list(self._modules.values())
        found = [module for module in candidates if kernel in module.kernels]
        if self._missed_one or len({module.digest(kernel) for module in found}) != 1:
            among = f" among {len(found)} with its name" if len(found) > 1 else ""
            raise NotUnderstood(f"the machine code of {kernel:.80} could not be identified{among}")
        return found[0]

    def _library_of(self, handle: int, kernel: str) -> list[Module]:
        named = (each for each in list(self._libraries.items()) if kernel in each[1].kernels)
        return [module for at, module in named if driver.get("cuLibraryGetModule", at) == handle]

    def _notice(self, _: Any, domain: int, number: int, data: int) -> None:
        try:
            arrivals = self._arrivals[threading.get_ident()]
            if domain == _RESOURCES:
                cubin = _Resource.from_address(data).cubin.contents
                if cubin.number not in self._modules:
                    module = Module(string_at(cubin.content, cubin.size))
                    self._modules[cubin.number] = module
                arrivals.append(self._modules[cubin.number])
            elif not (call := _Call.from_address(data)).is_over:
                arrivals.clear()
            elif not call.status[0]:
                self._notice_call(number, call.parameters, arrivals)
        except BaseException:  # nothing may be raised through the driver
            self._missed_one = True

    def _notice_call(self, number: int, parameters: Any, arrivals: list[Module]) -> None:
        if number in _LOADS:
            self._by_handle[c_size_t.from_address(parameters[0]).value] = list(arrivals)
        elif number == _GET_FUNCTION and parameters[1] in self._by_handle:
            self._by_handle[parameters[1]] += arrivals
        elif number == _UNLOAD:
            self._by_handle.pop(parameters[0], None)
        elif number == _LOAD_LIBRARY and (size := size_of_elf(partial(string_at, parameters[1]))):
            library = c_size_t.from_address(parameters[0]).value
            self._libraries[library] = Module(string_at(parameters[1], size))
        elif number == _UNLOAD_LIBRARY:
            self._libraries.pop(parameters[0], None)
        elif number in _MAKE_TEXTURES:
            self.has_textures = True
