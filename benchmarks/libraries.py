"""Time each command on a library, or compare with --peer. Run it in the directory that contains node_modules."""

import argparse
import shlex
import tempfile
from pathlib import Path

from .peer import OPS
from .timing import NANPROOF, time_commands

TFJS = [f"--library=tfjs:{back_end}" for back_end in ("webgl", "webgl-unpacked", "webgpu")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a command that checks the same 50 ops on TensorFlow.js's three GPU back ends")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:

        def time_in_cwd(commands: dict[str, list[str]], expected_status: int) -> None:
            time_commands(commands, Path.cwd(), arguments.repeats, expected_status)

        run_command = [*NANPROOF, "run", f"--out={directory}/results"]
        if arguments.peer:
            nanproof_command = [
                *run_command,
                *TFJS,
                "--dtype=f32",
                "--scenario=specials",
                *(f"--op={op}" for op in OPS),
            ]
            # The peer exits 0 regardless of its results, and nanproof exits 1.
            time_in_cwd(
                {
                    "50 ops": ["sh", "-c", f"{shlex.join(nanproof_command)}; test $? = 1"],
                    "peer": shlex.split(arguments.peer),
                },
                0,
            )
            return
        case_id = "relu/tfjs/webgl/f32/specials"
        time_in_cwd(
            {"run, one case": [*run_command, case_id], "run, every case of tfjs:webgl": [*run_command, TFJS[0]]}, 1
        )
        commands = {
            "triage": ["triage", case_id, f"--out={directory}/triage"],
            "page, one op": ["page", TFJS[0], "--op=relu", f"--out={directory}/page.html"],
            "page, every case of three back ends": ["page", *TFJS, f"--out={directory}/page.html"],
        }
        time_in_cwd({name: [*NANPROOF, *command_arguments] for name, command_arguments in commands.items()}, 0)


if __name__ == "__main__":
    main()
