"""Measure time and memory at 1× and 10× an LLM vocabulary size, for every kernel of an op on all four targets."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from nanproof.conformance.cases.case import expand_cases
from nanproof.conformance.cases.invocation import create_invocation
from nanproof.conformance.inputs.scenario import Scenario
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.suites.selection import Selection

from .timing import time_commands

# 10× the larger vocabulary exceeds the row length limit, so that shape uses ten rows.
SHAPES = [(1, 50_257), (1, 502_570), (1, 151_936), (10, 151_936)]
ATTRS = {"softmax": {"axis": -1}, "layer_norm": {"axis": -1}, "argmax": {"axis": -1}, "top_k": {"k": 50}}


def run_once(op_name: str, row_count: int, row_length: int) -> None:
    """Run the cases of `op_name`. A mean of 1000 makes some softmax and layer_norm idioms fail and need diagnosis."""
    values = np.random.default_rng(0).normal(1000, 3, (row_count, row_length)).astype(np.float32)
    op = OPS[op_name]
    invocations = (create_invocation(op, [values], ATTRS[op_name], "f32"),)
    cases = list(expand_cases(op_name, op.kernels, "f32", Scenario("long"), lambda: invocations, "benchmark"))
    with open_devices(Selection(), ("wgsl", "glsl")) as devices:
        outcomes = Counter(result.outcome for _, result in Runner(devices).collect_results(cases))
    if not outcomes.keys() <= {"pass", "diverges"}:
        sys.exit(f"unexpected outcomes: {dict(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--once", nargs=3, metavar=("OP", "ROWS", "LENGTH"), help="run one workload, as a timed subprocess"
    )
    arguments = parser.parse_args()
    if arguments.once:
        op_name, row_count, row_length = arguments.once
        run_once(op_name, int(row_count), int(row_length))
        return
    for op_name in ATTRS:
        command_prefix = [sys.executable, "-m", "benchmarks.long_rows", "--once", op_name]
        commands = {f"{op_name} of {list(shape)}": [*command_prefix, *map(str, shape)] for shape in SHAPES}
        time_commands(commands, Path(__file__).parent.parent, arguments.repeats)


if __name__ == "__main__":
    main()
