"""Measure the accuracy of portability warnings, by passing each native kernel and idiom to `check` as source text.

python -m benchmarks.predictions run here.json          on each machine or driver; add `portable` for the snippets
python -m benchmarks.predictions score here.json NAME=there.json ...     NAME is as in the table of devices
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nanproof.backends.codegen.glsl import GlslPrinter
from nanproof.backends.codegen.wgsl import WgslPrinter
from nanproof.backends.errors import DeviceError, InputError
from nanproof.conformance.api import check
from nanproof.conformance.ops.op import RUNTIME_VALUES, trace_kernel
from nanproof.conformance.ops.table import OPS
from nanproof.reports.records import PORTABLE


def iter_kernel_checks(*, portable: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name of each kernel and the keyword arguments of `check` for it."""
    for op in OPS.values():
        scenario = op.scenarios[0]
        shapes = [operand.shape for operand in scenario.inputs(op, "f32")]
        attrs = {name: value for name, value in scenario.attrs.items() if name in op.attr_defaults}
        indexing = op.get_indexing((*shapes, *[()] * (len(op.operands) - len(shapes))), attrs)
        for name, kernel in op.kernels.items():
            for language in kernel.languages if (name == PORTABLE) == portable else ():
                function = trace_kernel(op, name, kernel, language, indexing)
                source = "\n".join(
                    (WgslPrinter() if language == "wgsl" else GlslPrinter()).define(function, False).values()
                )
                run_time_values = {
                    parameter.value: RUNTIME_VALUES[parameter.value][0]
                    for parameter in function.parameters
                    if parameter.value in RUNTIME_VALUES
                }
                yield f"{op.name}/{name}/{language}", {language: source, "op": op.name, "set": run_time_values}


def record_predictions(output_path: Path, *, portable: bool) -> None:
    records = {}
    for name, arguments in iter_kernel_checks(portable=portable):
        try:
            results = check(**arguments, dtype="f32").reports[0].results
        except (InputError, DeviceError) as error:
            print(f"{name}: {str(error).splitlines()[0]}")
            continue
        records[name] = {
            "fails": any(result.outcome == "fail" for result in results),
            "causes": sorted({cause for result in results for cause in result.causes}),
            "foretold": sorted(
                {device for result in results for warning in result.elsewhere for device in warning.devices}
            ),
            "unexamined": next((reason for result in results for reason in result.unchecked.values()), ""),
        }
    output_path.write_text(json.dumps(records, indent=1))
    flagged = [name for name, record in records.items() if record["fails"] or record["foretold"]]
    print(f"{len(records)} kernels, of which {len(flagged)} fail or are predicted to fail")


def score_predictions(local_path: Path, remote_arguments: list[str]) -> None:
    passing = {name: record for name, record in json.loads(local_path.read_text()).items() if not record["fails"]}
    predicted, failing = set(), set()
    for device, _, path in (argument.partition("=") for argument in remote_arguments):
        remote_records = json.loads(Path(path).read_text())
        failing |= {(name, device) for name in passing.keys() & remote_records.keys() if remote_records[name]["fails"]}
        predicted |= {
            (name, device) for name in passing.keys() & remote_records.keys() if device in passing[name]["foretold"]
        }
    print(f"{len(passing)} pass here. Of {len(failing)} failures elsewhere, {len(failing & predicted)} were predicted.")
    print(f"Of {len(predicted)} that were predicted, {len(failing & predicted)} failed.")
    print("missed:", sorted(failing - predicted), "\nfalse alarms:", sorted(predicted - failing))


if __name__ == "__main__":
    if sys.argv[1] == "run":
        record_predictions(Path(sys.argv[2]), portable=PORTABLE in sys.argv[3:])
    else:
        score_predictions(Path(sys.argv[2]), sys.argv[3:])
