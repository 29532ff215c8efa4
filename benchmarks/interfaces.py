"""Time each nanproof command on small and large inputs."""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from .timing import NANPROOF, time_commands

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
CASE = "relu/native/wgsl-vec4/f32/specials"


def generate_case_file(case_count: int) -> str:
    rng = random.Random(0)
    ops = {"relu": 1, "tanh": 1, "pow": 2, "minimum": 2, "not_equal": 2, "sum": 1, "softmax": 1, "argmax": 1}
    cases = []
    for index in range(case_count):
        op, length = rng.choice(list(ops)), rng.randint(1, 40)
        inputs = [[rng.choice([float("nan"), *range(-9, 10)]) for _ in range(length)] for _ in range(ops[op])]
        cases.append(f'[[case]]\nname = "case-{index}"\nop = "{op}"\ninputs = {inputs}\n')
    return "\n".join(cases)


def generate_tensor_case(row_count: int) -> str:
    """Return a case file whose small inputs broadcast to a `row_count` × 1000 tensor."""
    bias = [[0.5]] * row_count
    steps = f'{{ op = "add", inputs = [{bias}] }}, {{ op = "relu" }}, {{ op = "max", attrs = {{ axis = -1 }} }}'
    return f'[[case]]\nname = "tensor"\ninputs = [{[float("nan"), *range(999)]}]\nsteps = [{steps}]\n'


def copy_device_reports(source_directory: Path, output_directory: Path, device_count: int) -> None:
    output_directory.mkdir()
    reports = [json.loads(path.read_text()) for path in sorted(source_directory.glob("*.json"))]
    for index in range(device_count):
        report = reports[index % len(reports)]
        report["device"]["id"] = f"copy-{index}"
        (output_directory / f"copy-{index}.json").write_text(json.dumps(report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--judge", type=Path, action="append", default=[], help="a results file that a page saved")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)

        def time_command(title: str, *command: str, expected_status: int = 0, repeats: int = arguments.repeats) -> None:
            time_commands({title: [*NANPROOF, *command]}, directory, repeats, expected_status=expected_status)

        case_files = {
            "many": generate_case_file(1000),
            "usual": generate_tensor_case(800),
            "tenfold": generate_tensor_case(8000),
        }
        for stem, text in case_files.items():
            (directory / f"{stem}.toml").write_text(text)
        time_command("--help", "--help")
        time_command("devices", "devices")
        time_command("snippet, one op", "snippet", "pow", "--lang=wgsl")
        time_command("run, one WGSL case", "run", CASE)
        time_command("run, one GLSL case", "run", "tanh/portable/glsl-packed/f32/specials")
        time_command("run, a file of 1,000 cases", "run", "many.toml")
        time_command("run, a chain on 0.8 million values", "run", "usual.toml", "--kernel=portable")
        time_command("run, a chain on 8 million values", "run", "tenfold.toml", "--kernel=portable")
        time_command("run, the full suite", "run", "--out=full", repeats=1)
        pytest_command = [sys.executable, "-m", "pytest", "conformance", "-q", "-pno:cacheprovider"]
        time_commands({"pytest conformance": [*pytest_command, f"--out={directory / 'pytest'}"]}, ROOT, 1)
        copy_device_reports(directory / "full", directory / "fifty", 50)
        time_command("report, 2 devices", "report", "full", "--out=pages")
        time_command("report, 50 devices", "report", "fifty", "--out=pages")
        time_command("diff, two full runs", "diff", "full", "pytest")
        time_command("triage, elementwise", "triage", CASE)
        time_command("triage, a chain", "triage", "chain/native/glsl-packed/f32/deeplab-atrous")
        time_command("check, an expression", "check", "--wgsl=log(1.0 + exp(a))", "--op=softplus", expected_status=1)
        lobe = f"--glsl={EXAMPLES / 'shaders' / 'lighting.glsl'}:lobe"
        time_command("check, a function on a million inputs", "check", lobe, "--set=*=0..1", expected_status=1)
        for rows, columns in [(8, 33), (256, 4096)]:
            softmax = [f"--wgsl={EXAMPLES / 'shaders' / 'softmax.wgsl'}", "-DTHREADS=64", "--op=softmax"]
            launch = [f"--shape={rows},{columns}", f"--workgroups={rows}", f"--set=params.columns={columns}"]
            time_command(f"check, an entry point on {rows} × {columns}", "check", *softmax, *launch, expected_status=1)
        time_command(
            "watch, a small app",
            "watch",
            str(EXAMPLES / "apps" / "softmax.html"),
            "--until=window.done",
            expected_status=1,
        )
        time_command("sweep, f16", "sweep", "tanh", "--kernel=portable", "--dtype=f16")
        time_command("sweep, f32", "sweep", "tanh", "--kernel=native", "--dtype=f32")
        time_command("page, one op", "page", "--op=relu", "--out=small.html")
        time_command("page, the full suite", "page", "--out=full.html")
        for results in arguments.judge:
            time_command(f"judge {results.name}", "judge", str(results.resolve()), "--out=judged")


if __name__ == "__main__":
    main()
