"""Usage lines, and invalidation of the previous verdict when a command line cannot be parsed."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

_VERDICT_COMMANDS = ("run", "check", "judge", "report")


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Remove the braces that typer puts around a required argument, which look like a list of choices."""
        return [piece.replace("{", "").replace("}", "") for piece in super().collect_usage_pieces(ctx)]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except typer.Exit:  # after --help
            raise
        except Exception as error:
            _invalidate_verdict(self, args, error)
            raise


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except typer.Exit:
            raise
        except Exception as error:  # for example, a subcommand's flag precedes its name
            if name := next((argument for argument in args if argument in self.commands), ""):
                _invalidate_verdict(self.commands[name], args, error)
            raise


def _invalidate_verdict(command: Any, args: list[str], error: Exception) -> None:
    if command.name in _VERDICT_COMMANDS:
        from ..reports.render.output_directory import invalidate_verdict

        default_directory = next(parameter.default for parameter in command.params if parameter.name == "out")
        invalidate_verdict(args, default_directory, str(error), keeps_reports=command.name == "report")
