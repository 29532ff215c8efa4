"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ..conformance.runner.flags import FLAGS
from ..conformance.suites.selection import Selection

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _create_shared_option(name: str, **limits: Any) -> Any:
    flag = FLAGS[name]
    show_default = bool(flag.default)
    return typer.Option(flag.option, metavar=flag.metavar, help=flag.help, show_default=show_default, **limits)


Out = Annotated[Path, _create_shared_option("out")]
Baseline = Annotated[Path | None, _create_shared_option("baseline")]
Strict = Annotated[bool, _create_shared_option("strict")]
Timeout = Annotated[float, _create_shared_option("timeout", min=0.001)]
RequireGpu = Annotated[bool, _create_shared_option("require_gpu")]
ExpectGpus = Annotated[int | None, _create_shared_option("expect_gpus")]
Reports = Annotated[
    list[Path], typer.Argument(metavar="REPORT", help="Report files, or directories of them.", show_default=False)
]

# The fields of Selection that are absent from FLAGS, because pytest has its own arguments for them.
_CLI_ONLY_ANNOTATIONS: dict[str, Any] = {
    "sources": Annotated[
        list[str] | None,
        typer.Argument(metavar="CASES.toml|CASE_ID", help="Case files, or ids of cases.", show_default=False),
    ],
    "keyword": Annotated[
        str | None, typer.Option("-k", metavar="EXPR", help="Only ids that match, as in: -k 'relu and not f16'.")
    ],
}
_ANNOTATION_BY_TYPE: dict[Any, Any] = {list: list[str] | None, str: str | None, bool: bool}
CASE_FLAGS = ("sources", "op", "kernel", "target", "dtype", "scenario", "keyword")
DEVICE_FLAGS = ("device", "browser")
LIBRARY_FLAGS = ("library", "library_flag")


def _create_parameter(name: str) -> inspect.Parameter:
    if name in _CLI_ONLY_ANNOTATIONS:
        annotation = _CLI_ONLY_ANNOTATIONS[name]
        default = None
    else:
        annotation = Annotated[_ANNOTATION_BY_TYPE[FLAGS[name].type], _create_shared_option(name)]
        default = FLAGS[name].default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def add_selection_flags(*names: str) -> Decorator:
    """Add the Selection fields `names` to a command as flags. The command receives them as its `selection`."""

    def build_selection(**arguments: Any) -> Selection:
        return Selection(**{name: value for name, value in arguments.items() if value})

    return group_flags("selection", [_create_parameter(name) for name in names], build_selection)


def group_flags(name: str, flags: Sequence[inspect.Parameter], factory: Callable[..., Any]) -> Decorator:
    """Replace a command's parameter `name` with `flags`. The command receives `factory(**flag_values)` as `name`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> None:
            group = factory(**{flag.name: arguments.pop(flag.name) for flag in flags})
            command(**{name: group}, **arguments)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command, eval_str=True).parameters.values():
            parameters += flags if parameter.name == name else [parameter]
        parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
