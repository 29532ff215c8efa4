"""Generates a standalone reproducer for a job in the library's own API, from the same call text that ran."""

import json
import textwrap
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from math import inf, prod
from pathlib import PurePath
from typing import Any

import numpy as np

from ..ir.arrays import Array, Shape, as_bits
from .browser_setup import get_default_flags, get_native_backend_name
from .job import Call, LibraryJob, Tensor
from .names import JAVASCRIPT, ORT, ORT_WEB, PYTHON, TFJS, TORCH_COMPILE, Flags, Library
from .op_call import format_literal
from .pytorch import COMPILE_OPTIONS

_JS_ARRAYS = {"float32": "Float32Array", "float16": "Float16Array", "bool": "Uint8Array"}
_LINE_WIDTH = 116


@dataclass(frozen=True)
class ExpectedValue:
    """One element of the last result, and its acceptance interval."""

    index: int  # flat
    description: str  # such as "numpy gives 0.0"
    low: float
    high: float
    may_be_nan: bool

    def format_condition(self, language: str) -> str:
        """Return an expression in `language` that is true if the variable `value` is accepted."""
        low, high = format_literal(self.low, language), format_literal(self.high, language)
        if self.low == self.high:
            conditions = [f"value == {low}"]
        elif self.low < self.high:
            conditions = [
                f"{low} <= value && value <= {high}" if language == JAVASCRIPT else f"{low} <= value <= {high}"
            ]
        else:
            conditions = []
        if self.may_be_nan:
            conditions.append("value != value")
        return (" || " if language == JAVASCRIPT else " or ").join(conditions)


def generate_python_script(library: Library, job: LibraryJob, expected: ExpectedValue | Shape, provider: str) -> str:
    """Return a script that exits with status 1 if the result does not match `expected`, a value or a shape.

    `provider` is the ONNX Runtime execution provider.
    """
    lines = []
    for call_index, call in enumerate(job.calls):
        for input_index, (name, tensor) in enumerate(call.inputs.items()):
            is_previous_result = call_index > 0 and input_index == 0
            lines.append(f"{name} = {_format_python_input(library, tensor, is_previous_result)}")
        lines += _format_python_call(library, call, provider)
    if isinstance(expected, ExpectedValue):
        lines.append(f"value = float({'np.ravel(y)' if library.path else 'y.flatten()'}[{expected.index}])")
        lines.append(f"print(value, {f'where {expected.description}'!r})")
        lines.append(f"raise SystemExit(0 if {expected.format_condition(PYTHON)} else 1)")
    else:
        lines.append(f"assert tuple(y.shape) == {expected}, y.shape")
    body = "\n".join(map(_wrap_line, lines))
    return "\n".join([*_generate_python_imports(library, body), "", body]) + "\n"


def _generate_python_imports(library: Library, body: str) -> Iterator[str]:
    if "b64decode(" in body:
        yield "from base64 import b64decode"
    yield "from math import inf, nan"
    if "np." in body:
        yield "import numpy as np"
    if library.path:
        yield "import runpy, sys"
        yield f"sys.path.insert(0, {str(PurePath(library.path).parent)!r})"
        yield f"ops = runpy.run_path({library.path!r})['ops']"
    elif library.kernel == ORT:
        yield "import onnxruntime as ort"
    else:
        yield "import torch"
        if "F." in body:
            yield "import torch.nn.functional as F"


def _format_python_input(library: Library, tensor: Tensor, is_previous_result: bool) -> str:
    array, is_torch = tensor.to_array(), not library.path and library.kernel != ORT
    if is_previous_result:
        return f"y.to(torch.{tensor.dtype})" if is_torch else f"np.asarray(y).astype(np.{tensor.dtype})"
    if _has_noncanonical_nans(array):
        bits = _format_nested_list(array, _format_bits)
        array_code = f"np.array({bits}, np.uint{8 * array.itemsize}).view(np.{tensor.dtype})"
        return f"torch.from_numpy({array_code}).to({library.backend!r})" if is_torch else array_code
    values = _format_nested_list(array, str)
    if is_torch:
        return f"torch.tensor({values}, dtype=torch.{tensor.dtype}, device={library.backend!r})"
    return f"np.array({values}, np.{tensor.dtype})"


def _format_python_call(library: Library, call: Call, provider: str) -> list[str]:
    names = ", ".join(call.inputs)
    if library.path:
        keywords = "".join(f", {name}={value!r}" for name, value in call.attrs.items())
        return [f"y = ops[{call.op!r}]({names}{keywords})"]
    if library.kernel == ORT:
        feeds = ", ".join(f"{name!r}: {name}" for name in call.inputs)
        return [
            f"# y = {call.code}",
            f"model = b64decode({b64encode(call.model).decode()!r})",
            f"y = ort.InferenceSession(model, providers=[{provider!r}]).run(None, {{{feeds}}})[0]",
        ]
    if library.kernel == TORCH_COMPILE:
        options = ", ".join(f"{name}={value}" for name, value in COMPILE_OPTIONS.items())
        return [f"y = torch.compile(lambda {names}: {call.code}, {options})({names})"]
    return [f"y = {call.code}"]


def generate_web_page(
    library: Library, job: LibraryJob, expected: ExpectedValue | Shape, flags: Flags, urls: Sequence[str]
) -> str:
    """Return a page that shows whether the result matches `expected`. `urls` are the library's scripts or adapter."""
    tags = [f'<script src="{escape(url)}"></script>' for url in urls if not library.path]
    lines = [f"import {{ ops }} from {_format_js_value(urls[0])};"] if library.path else []
    if library.kernel == TFJS:
        lines.append(
            f"tf.env().setFlags({_format_js_value(_select_relevant_flags(library, job) | flags | job.flags)});"
        )
        lines.append(f'await tf.setBackend("{get_native_backend_name(library)}");')
    for call_index, call in enumerate(job.calls):
        for input_index, (name, tensor) in enumerate(call.inputs.items()):
            is_previous_result = call_index > 0 and input_index == 0
            lines.append(f"var {name} = {_format_js_input(library, tensor, is_previous_result)};")
        lines += _format_js_call(library, call)
    values = "(await y.data())" if library.kernel == TFJS else "y.data"
    if isinstance(expected, ExpectedValue):
        lines.append(f"const value = Number({values}[{expected.index}]);")
        lines.append(f'const verdict = {expected.format_condition(JAVASCRIPT)} ? "Right" : "Wrong";')
        lines.append(f"document.body.textContent = `${{verdict}}: ${{value}}, where {expected.description}`;")
    else:
        shape = "y.dims" if library.kernel == ORT_WEB else "y.shape"
        lines.append(f"const found = `${{{values}.length}} values of the shape [${{{shape}}}]`;")
        expected_text = f"{prod(expected)} values of the shape [{','.join(map(str, expected))}]"
        lines.append(f'document.body.textContent = `${{found == "{expected_text}" ? "Right" : "Wrong"}}: ${{found}}`;')
    script = ['<script type="module">', *map(_wrap_line, lines), "</script>"]
    return "\n".join(["<!doctype html>", *tags, *script]) + "\n"


def _select_relevant_flags(library: Library, job: LibraryJob) -> Flags:
    has_top_k = any(call.op == "top_k" for call in job.calls)
    return {
        name: value for name, value in get_default_flags(library).items() if has_top_k or not name.startswith("TOPK")
    }


def _format_js_input(library: Library, tensor: Tensor, is_previous_result: bool) -> str:
    array_type, shape, array = _JS_ARRAYS[tensor.dtype], list(tensor.shape), tensor.to_array().reshape(-1)
    if is_previous_result and library.kernel == TFJS:
        return f'tf.cast(y, "{tensor.dtype}")'
    if is_previous_result:
        data = f"{array_type}.from(y.data, {'(value) => value != 0' if tensor.dtype == 'bool' else 'Number'})"
    elif _has_noncanonical_nans(array):
        data = f"new {array_type}(new Uint{8 * array.itemsize}Array({_format_nested_list(array, _format_bits)}).buffer)"
    else:
        data = f"new {array_type}({_format_nested_list(array, _format_js_number)})"
    if library.kernel == TFJS:
        return f'tf.tensor({data}, {shape}, "{tensor.dtype}")'
    if library.kernel == ORT_WEB:
        return f'new ort.Tensor("{tensor.dtype}", {data}, {shape})'
    return f"{{ data: {data}, shape: {shape} }}"


def _format_js_call(library: Library, call: Call) -> list[str]:
    names = ", ".join(call.inputs)
    if library.kernel == TFJS:
        return [f"var y = {call.code};"]
    if library.kernel == ORT_WEB:
        options = f'{{ executionProviders: ["{get_native_backend_name(library)}"] }}'
        return [
            f"// y = {call.code}",
            f'var model = Uint8Array.from(atob("{b64encode(call.model).decode()}"), (c) => c.charCodeAt(0));',
            f"var session = await ort.InferenceSession.create(model, {options});",
            f"var {{ y }} = await session.run({{ {names} }});",
        ]
    attrs = (f"{name}: {value if isinstance(value, str) else json.dumps(value)}" for name, value in call.attrs.items())
    return [f"var y = await ops.{call.op}({names}, {{{', '.join(attrs)}}});"]


def _has_noncanonical_nans(array: Array) -> bool:
    """Return whether `array` has a NaN whose bits differ from `np.nan`, and so must be written as a bit pattern."""
    if array.dtype == bool:
        return False
    return bool((as_bits(array)[np.isnan(array)] != as_bits(np.array(np.nan, array.dtype))).any())


def _format_nested_list(array: Array, format_element: Callable[[Any], str]) -> str:
    if not array.ndim:
        return format_element(array[()])
    return f"[{', '.join(_format_nested_list(subarray, format_element) for subarray in array)}]"


def _format_bits(value: np.floating) -> str:
    return hex(as_bits(np.asarray(value)).item())


def _format_js_number(value: np.generic) -> str:
    number = float(value.item())
    return str(value) if value.dtype != bool and abs(number) < inf else format_literal(number, JAVASCRIPT)


def _format_js_value(value: object) -> str:
    return json.dumps(value).replace("<", "\\u003c")  # so that no string can close the <script> element


def _wrap_line(line: str) -> str:
    """Wrap `line` only if it has a list of values, where the brackets make line breaks valid."""
    if "([" not in line or line.startswith(("#", "//", "y = ", "var y = ", "sys.", "ops = ")):
        return line
    return textwrap.fill(line, _LINE_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
