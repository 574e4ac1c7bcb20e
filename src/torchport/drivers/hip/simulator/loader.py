"""The Python half of loading: the runtime calls it for each code object, kernel and variable."""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from torchport.drivers.hip.simulator import code_objects, kernels
from torchport.drivers.hip.simulator.architectures import Architecture
from torchport.errors import TorchportError

_OUT_OF_MEMORY, _INVALID_IMAGE, _NO_BINARY, _NOT_FOUND = 2, 200, 209, 500
# It takes a module or an image, and a name. It gives an address and a size.
_CALL = CFUNCTYPE(c_int, c_void_p, c_char_p, POINTER(c_uint64))


class _Calls(ctypes.Structure):
    _fields_ = tuple((name, _CALL) for name in ("load", "kernel", "variable"))


class Loader:
    def __init__(self, runtime: ctypes.CDLL, architecture: Architecture) -> None:
        self._runtime, self._architecture = runtime, architecture
        self._modules: dict[int, kernels.Module] = {}
        self._calls = _Calls(*map(self._guarded, (self._load, self._kernel, self._variable)))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # kernels may still run while Python shuts down

    def show_devices(self, count: int) -> None:
        architecture = self._architecture
        in_this_machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._runtime.torchport_simulate(
            ctypes.byref(self._calls),
            count,
            f"AMD {architecture.card} (simulated)".encode(),
            architecture.target.encode(),
            *(
                *architecture.capability,
                architecture.lanes,
                architecture.multiprocessors,
                architecture.lds_kib << 10,
            ),
            c_size_t(min(architecture.memory_gib << 30, in_this_machine)),
        )

    def _guarded(self, function: Callable[[int, str], tuple[int, int] | int]) -> Any:
        """No exception can cross the runtime, so each becomes HIP's error, with its text."""

        def call(subject: int, name: bytes | None, answers: Any) -> int:
            try:
                found = function(subject, os.fsdecode(name or b""))
            except code_objects.ImageError as error:
                is_foreign = isinstance(error, code_objects.OtherArchitectureError)
                return self._refuse(
                    _NO_BINARY if is_foreign else _INVALID_IMAGE, f"the kernels' image {error}"
                )
            except BaseException as error:
                cause = str(error) if isinstance(error, TorchportError) else repr(error)
                return self._refuse(_INVALID_IMAGE, f"the simulator cannot load a kernel: {cause}")
            if isinstance(found, int):
                return found
            answers[0], answers[1] = found
            return 0

        return _CALL(call)

    def _refuse(self, status: int, text: str) -> int:
        self._runtime.torchport_explain(status, os.fsencode(text))
        return status

    def _load(self, address: int, _: str) -> tuple[int, int] | int:
        data = code_objects.read_image(address, self._architecture)
        code_object = code_objects.CodeObject(data, self._architecture)
        base, size = c_void_p(), len(code_object.image)
        if self._runtime.hipMalloc(ctypes.byref(base), c_size_t(size)) or not base.value:
            return _OUT_OF_MEMORY
        ctypes.memmove(base, code_object.placed_at(base.value), size)
        self._modules[base.value] = kernels.Module(data, code_object, base.value, self._architecture)
        return base.value, size

    def _kernel(self, base: int, name: str) -> tuple[int, int] | int:
        module = self._modules[base]
        if name not in module.code_object.kernels:
            return _NOT_FOUND
        kernel = module.kernel(name)
        return ctypes.addressof(kernel), ctypes.sizeof(kernel)

    def _variable(self, base: int, name: str) -> tuple[int, int] | int:
        symbol = self._modules[base].code_object.symbols.get(name)
        return (base + symbol.offset, symbol.size) if symbol else _NOT_FOUND
