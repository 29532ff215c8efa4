"""The flags that specify a user's kernel."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from ..backends.errors import InputError
from .flags import Decorator, group_flags

if TYPE_CHECKING:
    from ..conformance.shaders.kernel import UserKernel

Wgsl = Annotated[
    str | None,
    typer.Option(
        "--wgsl",
        metavar="EXPR|FILE",
        help="Your own kernel: an expression in a, b and c, or a file. FILE:NAME picks a function or an entry point.",
    ),
]
Glsl = Annotated[
    str | None, typer.Option("--glsl", metavar="EXPR|FILE", help="Your own kernel, as for --wgsl but in GLSL.")
]
Defines = Annotated[list[str] | None, typer.Option("-D", "--define", metavar="NAME[=VALUE]", help="Define a macro.")]
Include = Annotated[list[str] | None, typer.Option("-I", "--include", metavar="DIR", help="An #include search path.")]
With = Annotated[list[str] | None, typer.Option("--with", metavar="FILE", help="A file to prepend to the shader.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=WHAT",
        help="Give an input a number, a list (1,nan,2), a range (0..1), unit, uv, a .npy file or an operand of the op. "
        "In NAME, * matches the rest.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="8,33",
        help="The shape of an entry point's operand, or with no op of its result. Repeat it for operands that differ.",
    ),
]
Result = Annotated[
    str,
    typer.Option(
        "--result",
        metavar="NAME",
        help="The buffer, texture or output that holds the result. All others must be finite.",
        show_default=False,
    ),
]
OutputFormat = Annotated[
    str,
    typer.Option(
        "--output-format",
        metavar="FORMAT",
        help="The render target's format, by its WebGPU name, such as rgba16float.",
        show_default=False,
    ),
]
IgnoreOutputs = Annotated[
    list[str] | None,
    typer.Option("--ignore-output", metavar="NAME", help="A scratch buffer or other output that may hold anything."),
]
Workgroups = Annotated[
    str | None,
    typer.Option(
        "--workgroups", metavar="X[,Y[,Z]]", help="The workgroup count. By default, one invocation for each result."
    ),
]
Numpy = Annotated[
    str | None,
    typer.Option("--numpy", metavar="FORMULA", help="A numpy reference to use instead of an op: 'maximum(a, 0)'."),
]


@dataclass(frozen=True)
class KernelFlags:
    wgsl: Wgsl = None
    glsl: Glsl = None
    numpy: Numpy = None
    defines: Defines = None
    include: Include = None
    with_files: With = None
    set: Set = None
    shapes: Shapes = None
    result: Result = ""
    output_format: OutputFormat = ""
    ignore_outputs: IgnoreOutputs = None
    workgroups: Workgroups = None

    @property
    def has_any_flag(self) -> bool:
        return self != KernelFlags()

    def load_kernel(self, op: str | None, targets: Sequence[str] = ()) -> UserKernel:
        """Return the kernel that these flags specify, bundled with the files that it references."""
        from ..conformance.shaders.fields import KernelFields
        from ..conformance.shaders.files import bundle_kernel_files
        from ..conformance.shaders.kernel import CHECK

        layouts = {target.lower() for target in targets if target.lower().startswith("glsl")}
        fields = KernelFields(
            op=op,
            wgsl=self.wgsl,
            glsl=self.glsl,
            numpy=self.numpy,
            defines=self.defines or [],
            include=self.include or [],
            with_files=self.with_files or [],
            set=self.set or [],
            shapes=[_parse_integers(shape, "--shape") for shape in self.shapes or []],
            result=self.result,
            output_format=self.output_format,
            ignore_outputs=self.ignore_outputs or [],
            workgroups=_parse_integers(self.workgroups, "--workgroups") if self.workgroups else [],
            target="glsl-packed" if layouts == {"glsl-packed"} else "",
        )
        return bundle_kernel_files(fields.build_kernel(CHECK))


def add_kernel_flags(*names: str) -> Decorator:
    """Add the KernelFlags fields `names` (by default, all) to a command, which receives them as `kernel_flags`."""
    parameters = inspect.signature(KernelFlags, eval_str=True).parameters
    return group_flags("kernel_flags", [parameters[name] for name in names or parameters], KernelFlags)


@contextmanager
def suggest_missing_flags() -> Iterator[None]:
    """Extend a MissingInputsError with the current command line plus a flag for each missing input."""
    from ..conformance.shaders.bindings import MissingInputsError
    from ..reports.formatting import format_command

    try:
        yield
    except MissingInputsError as error:
        suggested_command = format_command(*sys.argv[1:], *(argument for flag in error.flags for argument in flag))
        raise InputError(f"{error}\nFor a start:\n  {suggested_command}") from None


def _parse_integers(text: str, flag: str) -> list[int]:
    sizes = re.split(r"[,x]", text.strip("[]() ").removesuffix(","))
    if not all(re.fullmatch(r"\s*[0-9]{1,10}\s*", size) for size in sizes):
        raise InputError(f"{flag} takes comma-separated integers, as in 8,33, and not {text[:60]!r}")
    return list(map(int, sizes))
