"""The fields that describe a user's kernel, shared by case files, the command line and the Python API."""

import re
from typing import Any

import msgspec

from ...backends.errors import InputError, create_unknown_name_error
from ...backends.ir.arrays import Shape
from ...backends.ir.program import MAX_RANK
from ...backends.output_formats import find_output_format
from .kernel import Pairs, UserKernel
from .settings import serialize_settings

_LAYOUTS = ("glsl-unpacked", "glsl-packed")


class KernelFields(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    op: str | None = None
    wgsl: str | None = None
    glsl: str | None = None
    numpy: str | None = None
    entry: str = ""
    defines: dict[str, str | int | float | bool] | list[str] = []
    include: str | list[str] = []
    with_files: str | list[str] = []
    set: dict[str, Any] | list[str] = []
    shapes: list[int | list[int]] = []
    result: str = ""
    output_format: str = ""
    ignore_outputs: str | list[str] = []
    workgroups: int | list[int] = []
    target: str = ""

    @property
    def has_kernel(self) -> bool:
        """Whether any field but `op` is given."""
        names = [name for name in KernelFields.__struct_fields__ if name != "op"]
        return any(getattr(self, name) != getattr(KernelFields(), name) for name in names)

    def build_kernel(self, name: str) -> UserKernel:
        settings, arrays = (
            serialize_settings(self.set) if isinstance(self.set, dict) else (_parse_assignments(self.set, ""), ())
        )
        if self.target.lower() not in ("", *_LAYOUTS):
            raise create_unknown_name_error("target for a fragment shader", self.target, _LAYOUTS)
        return UserKernel(
            name=name,
            wgsl=self.wgsl,
            glsl=self.glsl,
            entry=self.entry,
            op=self.op,
            numpy=self.numpy,
            defines=self._parse_defines(),
            include=_to_tuple(self.include),
            with_files=_to_tuple(self.with_files),
            set=settings,
            shapes=self._parse_shapes(),
            result=self.result,
            output_format=find_output_format(self.output_format.strip().lower()).name if self.output_format else "",
            ignore_outputs=_to_tuple(self.ignore_outputs),
            workgroups=_validate_sizes(_to_tuple(self.workgroups), "workgroups", 3),
            target=self.target.lower(),
            files=arrays,
        )

    def _parse_defines(self) -> Pairs:
        """Return the macros as (name, value) pairs. False leaves a macro undefined; true or no value means 1."""
        if isinstance(self.defines, list):
            pairs = _parse_assignments(self.defines, "1")
        else:
            enabled = {
                name: 1 if value is True else value for name, value in self.defines.items() if value is not False
            }
            pairs = tuple((name, str(value)) for name, value in enabled.items())
        for name, value in pairs:
            if not re.fullmatch(r"[^\W\d]\w*(\([\w, ]*\))?", name) or "\n" in value:
                raise InputError(f"a macro is defined as NAME or NAME=VALUE, on one line, and not as {name[:60]!r}")
        return pairs

    def _parse_shapes(self) -> tuple[Shape, ...]:
        """Return the validated shapes. A flat list of integers is a single shape."""
        is_single_shape = self.shapes and all(isinstance(size, int) for size in self.shapes)
        shapes: list[Any] = [self.shapes] if is_single_shape else self.shapes
        return tuple(_validate_sizes(_to_tuple(shape) or (0,), "a shape", MAX_RANK) for shape in shapes)


def _parse_assignments(texts: list[str], default: str) -> Pairs:
    parts = (text.partition("=") for text in texts)
    return tuple((name.strip(), value if equals else default) for name, equals, value in parts)


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list) else (value,)


def _validate_sizes(sizes: tuple[int, ...], label: str, max_length: int) -> Shape:
    if len(sizes) > max_length or not all(1 <= size < 2**31 for size in sizes):
        raise InputError(f"{label} takes 1 to {max_length} positive integers, not {str(list(sizes))[:60]}")
    return sizes
