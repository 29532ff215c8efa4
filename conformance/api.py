"""`nanproof check` for your own test suite. These names are stable; the rest of the package is not."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ..backends.errors import DeviceError, InputError
from .commands.check.checked import Checked
from .commands.check.checking import run_check
from .runner.devices import LocalDevice, open_devices
from .runner.options import DEFAULT_TIMEOUT
from .shaders.bindings import MissingInputsError
from .shaders.fields import KernelFields
from .shaders.files import bundle_kernel_files
from .shaders.kernel import CHECK, CHECK_SUITE
from .shaders.user_inputs import build_cases_from_inputs
from .suites.selection import Selection

__all__ = ["Checked", "DeviceError", "InputError", "assert_agrees", "check"]

Shader = str | os.PathLike[str]

# Opening a device is slower than running a check, so devices stay open between calls.
_open_devices: dict[Hashable, tuple[ExitStack, list[LocalDevice]]] = {}
_lock = threading.Lock()


def check(
    *,
    wgsl: Shader | None = None,
    glsl: Shader | None = None,
    op: str | None = None,
    numpy: str | None = None,
    reference: Callable[..., ArrayLike] | None = None,
    defines: Mapping[str, str | float] | Sequence[str] = (),
    include: Sequence[Shader] = (),
    with_files: Sequence[Shader] = (),
    set: Mapping[str, Any] | None = None,
    shapes: Sequence[Sequence[int]] = (),
    result: str = "",
    output_format: str = "",
    ignore_outputs: str | Sequence[str] = (),
    workgroups: int | Sequence[int] = (),
    target: str = "",
    inputs: Sequence[ArrayLike] = (),
    attrs: Mapping[str, Any] | None = None,
    dtype: str | None = None,
    strict: bool = False,
    device: str | Sequence[str] = (),
    browser: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Checked:
    """Run a kernel on this machine's devices, and compare it with `op`, a `numpy` formula or a `reference` function.

    If no reference is given, the results must be finite. `wgsl` and `glsl` each take an expression in a, b and c, the
    source of one or more functions, or a file path. The parameters from `defines` to `target` are the case file fields
    of the same names. `inputs` holds one array per operand, and replaces the built-in inputs.

    Raise InputError if the source does not compile, and DeviceError if no device can run it.
    """
    fields = _parse_fields(
        wgsl=wgsl,
        glsl=glsl,
        op=op,
        numpy=numpy,
        defines=defines,
        include=include,
        with_files=with_files,
        shapes=shapes,
        result=result,
        output_format=output_format,
        ignore_outputs=ignore_outputs,
        workgroups=workgroups,
        target=target,
    )
    fields.set = dict(set or {})
    kernel = bundle_kernel_files(replace(fields.build_kernel(CHECK), reference=reference))
    try:
        cases = build_cases_from_inputs(
            kernel, CHECK_SUITE, [_to_list(values) for values in inputs], attrs or {}, dtype
        )
    except MissingInputsError as error:
        raise error.to_field_error() from None
    languages = frozenset(case.target.language for case in cases)
    device_filters = (device,) if isinstance(device, str) else tuple(device)
    key = (languages, device_filters, browser, timeout)
    with _lock:
        if key not in _open_devices:
            stack, selection = ExitStack(), Selection(device=list(device_filters), browser=browser)
            _open_devices[key] = stack, stack.enter_context(open_devices(selection, languages, timeout=timeout))
        stack, local_devices = _open_devices.pop(key)
        with stack:
            try:
                checked = run_check(local_devices, kernel, cases, strict=strict)
            except InputError:  # a compile error leaves the devices usable
                _open_devices[key] = stack.pop_all(), local_devices
                raise
            if all(report.complete for report in checked.reports):  # otherwise the devices may still be busy
                _open_devices[key] = stack.pop_all(), local_devices
    results = [result for report in checked.reports for result in report.results]
    if all(result.outcome == "unsupported" for result in results):
        raise DeviceError("\n".join(checked.verdict.problems))
    return checked


def assert_agrees(**arguments: Any) -> None:
    """Call `check` with `arguments`, and raise AssertionError with the failing inputs unless the kernel agrees."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    if not (checked := check(**arguments)):
        raise AssertionError(f"the kernel does not agree\n\n{checked}")


def _parse_fields(**arguments: Any) -> KernelFields:
    def encode_value(value: Any) -> Any:
        return os.path.abspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()

    try:
        return msgspec.convert(msgspec.to_builtins(arguments, enc_hook=encode_value), KernelFields)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("$.", "")) from None


def _to_list(values: ArrayLike) -> Any:
    return values.tolist() if isinstance(values, np.ndarray | np.generic) else values


@atexit.register
def _close_devices() -> None:
    for stack, _ in _open_devices.values():
        stack.close()
