"""`nanproof snippet`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..backends.errors import InputError


def snippet(
    ops: Annotated[list[str], typer.Argument(metavar="OP", help="Ops, or ids of cases.", show_default=False)],
    lang: Annotated[
        Literal["wgsl", "glsl"],
        typer.Option("--lang", metavar="wgsl|glsl", help="The shading language.", case_sensitive=False),
    ],
    dtype: Annotated[
        Literal["f32", "f16"],
        typer.Option("--dtype", metavar="f32|f16", help="With f16, add the rounding to use before a store."),
    ] = "f32",
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Write them to this file instead.")] = None,
) -> None:
    """Print the portable kernels of some ops, to paste into a shader.

    Ask for all your ops at once, so that each helper function appears once.
    """
    from ..conformance.ops import snippets
    from ..conformance.ops.table import find_op
    from ..reports.digest import is_unmodified, read_normalized
    from ..reports.files import ensure_writable_directory, write_atomically
    from ..reports.render.console import write_stdout_bytes

    selected_ops = [find_op(name.partition("/")[0]) for name in ops]
    text = snippets.generate_snippet(selected_ops, lang, for_f16=dtype == "f16").encode()
    if out is None:
        write_stdout_bytes(text)
        return
    if out.is_dir():
        raise InputError(f"--out {out} is a directory. Name the file, as in --out {out / f'nanproof.{lang}'}")
    # The user's build reads this file, so a modified one is rejected rather than moved to earlier/.
    text_without_digest = text.rpartition(b"\n//")[0]  # as 0.2.0 wrote it
    is_snippet = is_unmodified(out) and read_normalized(out).startswith(f"// {snippets.SNIPPET_HEADER_PREFIX}".encode())
    if out.exists() and not is_snippet and read_normalized(out) != text_without_digest:
        raise InputError(
            f"{out} is not an unmodified snippet, and its content would be lost. Move it or choose another --out."
        )
    ensure_writable_directory(out.parent)
    write_atomically(out, text)
