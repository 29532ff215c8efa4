"""Generate docs/commands.md from the commands' help text: `python -m nanproof.cli.manual > docs/commands.md`."""

import inspect
import sys
from collections import Counter
from typing import Any

import typer

from .main import app

_PAGE_HEADER = """# Commands

<!-- Generated: python -m nanproof.cli.manual > docs/commands.md -->

Every command exits 2 for bad input, a missing device or a file that it cannot write. In a checkout,
`pytest conformance` runs the same cases as `nanproof run`, with the same flags. It takes
case files as `--cases FILE`."""


def _format_flag(flag: Any) -> str:
    name = " ".join(filter(None, [flag.opts[0], flag.metavar]))
    default = f" The default is {flag.default}." if flag.default and flag.show_default else ""
    return f"- `{name}`: {flag.help}{default}"


def _list_options(command: Any) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def _render_command_section(name: str, command: Any, shared_lines: list[str]) -> str:
    arguments = command.collect_usage_pieces(typer.Context(command))[1:]
    lines = {flag.opts[0]: _format_flag(flag) for flag in _list_options(command)}
    command_flags = "\n".join(line for line in lines.values() if line not in shared_lines)
    shared_flags = ", ".join(f"`{flag}`" for flag, line in lines.items() if line in shared_lines)
    usage = " ".join(["nanproof", name, *arguments])
    summary = inspect.cleandoc(command.help)
    parts = [
        f"## {name}",
        f"`{usage}`",
        summary,
        command_flags,
        f"Shared flags: {shared_flags}." if shared_flags else "",
    ]
    return "\n\n".join(filter(None, parts))


def render_commands_page() -> str:
    group: Any = typer.main.get_command(app)
    use_counts = Counter(_format_flag(flag) for command in group.commands.values() for flag in _list_options(command))
    shared_lines = [line for line, count in use_counts.items() if count > 1]
    sections = [_render_command_section(name, command, shared_lines) for name, command in group.commands.items()]
    return "\n\n".join([_PAGE_HEADER, *sections, "## Shared flags", "\n".join(shared_lines)]) + "\n"


if __name__ == "__main__":
    sys.stdout.buffer.write(render_commands_page().encode())
