"""Compare nanproof's run time with a peer tool that checks the same 50 ops on TensorFlow.js's three GPU back ends."""

import argparse
import json
import shlex
import tempfile
from pathlib import Path

from .timing import NANPROOF, time_commands

OPS = """abs negative sign floor ceil round sqrt rsqrt square reciprocal exp expm1 log log1p sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh relu relu6 sigmoid softplus elu isnan isinf isfinite add subtract multiply divide pow
atan2 remainder minimum maximum squared_difference equal not_equal less less_equal greater greater_equal""".split()
TARGETS = ["wgsl-vec4", "glsl-packed", "glsl-unpacked"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the peer's whole command, with absolute paths")
    parser.add_argument(
        "--vulkan", default="/usr/lib/chromium/vk_swiftshader_icd.json", help="the peer's Vulkan driver"
    )
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    nanproof_command = [*NANPROOF, "run", "--kernel=portable", "--dtype=f32", "--scenario=specials", "--out=out"]
    nanproof_command += [*(f"--op={op}" for op in OPS), *(f"--target={target}" for target in TARGETS)]
    commands = {
        "nanproof": ["env", f"VK_DRIVER_FILES={arguments.vulkan}", *nanproof_command],
        "peer": shlex.split(arguments.peer),
    }
    with tempfile.TemporaryDirectory() as directory:
        timings = time_commands(commands, Path(directory), arguments.repeats)
        reports = [json.loads(path.read_text()) for path in Path(directory, "out").glob("*.json")]
    checked_counts = [result["checked"] for report in reports for result in report["results"]]
    print(f"{len(checked_counts)} cases, {sum(checked_counts):,} values, at least {min(checked_counts)} in each")
    print(f"on {' and '.join(report['device']['name'] for report in reports)}")
    print(f"{timings['peer'].median_seconds / timings['nanproof'].median_seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
