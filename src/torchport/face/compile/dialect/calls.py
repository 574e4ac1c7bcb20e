"""A fused program's definition and call in the code that Inductor generates."""

from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch._inductor.virtualized import V

from torchport.dispatch import ahead, planned
from torchport.face.compile.dialect.indices import Expr, UnsupportedError
from torchport.face.compile.dialect.recording import dtype_of, is_on_cpu
from torchport.kernels.fusion.program import WRITES, Program
from torchport.kernels.tensors import Tensor

DEFINE = "_torchport_fused"  # in torch._C, as generated code has `torch` at hand wherever it stands
_KINDS = {"load": "t", "size": "i", "number": "f"}  # see parts/fused.cpp


def check_dtypes(program: Program, device: torch.device) -> None:
    has_double = planned.planner.target_of(device.index).has_double
    if not has_double and any(op.dtype.value == "double" for op in program.ops):
        raise UnsupportedError("the device has no float64")


class Arguments:
    """Of one call. A tensor is a name or a node of Inductor's. A number is an expression of sizes."""

    def __init__(self) -> None:
        self.given: list[tuple[str, Any]] = []

    def add(self, kind: str, *values: object) -> None:
        self.given += [(kind, value) for value in values]

    def find(self, tensor: str | None) -> int | None:
        return next(
            (at for at, (_, value) in enumerate(self.given) if isinstance(value, str) and value == tensor),
            None,
        )

    def bind(self, program: Program, scalars: Mapping[Expr, str], tensor_of: Callable[[str], Any]) -> Program:
        """The program with positions in the place of its names, whose values are added here."""
        expressions, positions = {name: expr for expr, name in scalars.items()}, {}

        def position(name: str, kind: str) -> int:
            kind, value = (kind, expressions[name]) if name in expressions else ("t", tensor_of(name))
            key = kind, value if isinstance(value, str | sympy.Basic) else name
            if key not in positions:
                positions[key] = len(self.given)
                self.add(kind, value)
            return positions[key]

        ops = [
            op._replace(detail=position(op.detail, _KINDS[op.code])) if op.code in _KINDS else op
            for op in program.ops
        ]
        effects = [
            each._replace(target=position(each.target, "t")) if each.code in WRITES else each
            for each in program.effects
        ]
        return program._replace(ops=ops, effects=effects)

    def write_call(self, planner: str, program: Program, device: torch.device) -> None:
        check_dtypes(program, device)
        wrapper, kinds = V.graph.wrapper_code, "".join(kind for kind, _ in self.given)
        # Layers that are alike give one program, though Inductor may name it after other operators.
        key = planner + kinds + program._replace(name="").as_literal()
        if key not in wrapper.src_to_kernel:
            wrapper.src_to_kernel[key] = name = f"{program.name}_{wrapper.next_kernel_suffix()}"
            definition = f"torch._C.{DEFINE}({planner!r}, {kinds!r}, {program.as_literal()})"
            wrapper.define_kernel(name, definition, gpu=False)
            if planner == "loops" and (expected := self._expected()):
                ahead.start(program, device.index, expected)
        texts = [_text(kind, value) for kind, value in self.given]
        # For the CPU the call is a plain one.
        wrapper.generate_kernel_call(
            wrapper.src_to_kernel[key], texts, triton=False, device=torch.device("cpu")
        )

    def _expected(self) -> list[Any] | None:
        """As the planner will see them, if their sizes are static. It does not look at strides."""
        expected: list[Any] = []
        for slot, (kind, value) in enumerate(self.given):
            size = sympy.sympify(V.graph.get_numel(value) if kind == "t" else value)
            if not size.is_Integer or (kind == "t" and is_on_cpu(value)):
                return None
            dtype = dtype_of(V.graph.get_dtype(value)) if kind == "t" else None
            expected.append(Tensor(slot, dtype, (int(size),), (1,)) if dtype else int(size))
        return expected


def _text(kind: str, value: Any) -> str:
    if kind == "t":
        return value if isinstance(value, str) else str(value.codegen_reference())
    wrapper, expr = V.graph.wrapper_code, sympy.sympify(value)
    for symbol in sorted(expr.free_symbols, key=str):
        wrapper.ensure_size_computed(symbol)
    text = str(wrapper.codegen_sizevar(expr))
    is_right = kind == "f" or (expr.is_integer and not expr.atoms(sympy.Float, sympy.Pow))
    return text if is_right else f"int({text})"
