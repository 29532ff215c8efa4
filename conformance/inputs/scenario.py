"""`Scenario`, and the part of an op's definition that input generators need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...backends.ir.arrays import Array, Dtype
from ...backends.ir.program import CodegenOptions, StorageClass
from ...reports.records import NATIVE, PORTABLE


@dataclass(frozen=True, eq=False, kw_only=True)
class OpSignature:
    """An op's operands and reference function. The base class of `Op`."""

    operands: tuple[str, ...]
    reference: Callable[..., Array]  # plain numpy on float64 operands, with the attrs as keywords
    # The trailing operands that are scalar attrs, with their defaults. A default may be a function of the inputs.
    scalars: Mapping[str, float | Callable[..., float]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # names of the boolean operands
    edges: tuple[float, ...] = ()  # edge-case input values specific to this op

    @property
    def required_operand_count(self) -> int:
        """The number of operands that have no default."""
        return len(self.operands) - len(self.scalars)


InputGenerator = Callable[[OpSignature, Dtype], Sequence[Array]]


@dataclass(frozen=True, eq=False)
class Scenario:
    """The inputs and attrs of a case, and how they are stored on the device."""

    name: str
    inputs: InputGenerator = lambda op, dtype: ()  # unused by chains and case files, which supply their own inputs
    attrs: Mapping[str, Any] = field(default_factory=dict)
    storage_classes: tuple[StorageClass, ...] = ()  # of the leading inputs; the others use "memory"
    codegen_options: CodegenOptions = field(default_factory=CodegenOptions)
    dtypes: tuple[Dtype, ...] = ("f32",)
    targets: str = ""  # runs only on targets whose name contains this substring
    kernels: tuple[str, ...] | None = (NATIVE, PORTABLE)  # None selects every kernel
    large: bool = False

    def includes_kernel(self, kernel: str) -> bool:
        return self.kernels is None or kernel in self.kernels
