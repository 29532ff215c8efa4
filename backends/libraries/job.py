"""Library jobs and their results, as plain data. They are sent to and from a browser as JSON."""

from typing import Any

import numpy as np
from msgspec import Struct, field

from ..ir.arrays import Array
from ..job import Reply
from .names import Flags

DTYPES = ("float16", "float32", "float64", "bool", "int32", "int64")  # as numpy, ONNX Runtime and PyTorch name them


class Tensor(Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def from_array(cls, array: Array) -> "Tensor":
        return cls(array.dtype.name, array.shape, array.tobytes())

    def to_array(self) -> Array:
        """Return a writable copy of the data. Raise ValueError if `dtype`, `shape` and `data` are inconsistent."""
        if self.dtype not in DTYPES:
            raise ValueError(f"unsupported dtype {self.dtype!r}")
        return np.frombuffer(self.data, self.dtype).reshape(self.shape).copy()


class Call(Struct, frozen=True):
    """One op call. In a chain, the previous call's result is cast to the first input's dtype, and replaces it."""

    op: str
    inputs: dict[str, Tensor]
    code: str = ""  # an expression over the names in `inputs`; reproducers use the same text
    model: bytes = b""  # for ONNX Runtime, `code` as a serialized model
    attrs: dict[str, Any] = {}  # for an adapter; in JSON, non-finite numbers are strings


class LibraryJob(Struct, frozen=True):
    calls: list[Call]
    flags: Flags = {}  # TensorFlow.js flags for this job only
    features: list[str] = []
    limits: dict[str, int] = {}
    unsupported_reason: str = field(default="", name="refusal")  # why the library cannot run the job, or empty

    @property
    def program(self) -> str:
        """A key that is equal for jobs that compile the same code."""
        return repr([(call.op, call.code, [(x.dtype, x.shape) for x in call.inputs.values()]) for call in self.calls])


class CallResult(Struct, frozen=True):
    """The outcome of one call."""

    result: Tensor | None = None
    error: str = ""  # set instead of `result`
    used_cpu: bool = False  # the library forwarded some of the work to its CPU backend
    is_idle: bool = False  # a shader-based backend ran no shader
    shaders: list[str] = []


class CallResults(Struct, frozen=True):
    steps: list[CallResult] = []  # up to and including the first error
    on_cpu: list[CallResult] = []  # the CPU backend's results for the operands of `steps`; empty for an adapter


class LibraryReply(Reply, frozen=True):
    results: CallResults = CallResults()
