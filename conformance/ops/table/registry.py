"""The registry of ops by name."""

from collections.abc import Callable
from typing import Any

from ....backends.ir.arrays import Array
from ....reports.records import NATIVE, PORTABLE
from ..op import Kernel, Op

OPS: dict[str, Op] = {}


def define_op(name: str, reference: Callable[..., Array], **fields: Any) -> None:
    """Register an op in `OPS`. Any keyword that is not a field of `Op` names a kernel."""
    kernels = {key: fields.pop(key) for key in list(fields) if key not in Op.__dataclass_fields__}
    kernels = {key: kernel if isinstance(kernel, Kernel) else Kernel(kernel) for key, kernel in kernels.items()}
    assert name not in OPS and {NATIVE, PORTABLE} <= kernels.keys(), name
    OPS[name] = Op(name=name, reference=reference, kernels=kernels, **fields)
