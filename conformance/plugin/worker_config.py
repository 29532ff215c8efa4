"""The configuration sent to xdist workers. A remote worker needs nanproof installed, but none of the local files."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import pytest

from ..runner.options import RunOptions
from ..suites.case_file import CaseFile

WORKER_CONFIG_KEY = "nanproof_config"  # in xdist's workerinput
DEVICES_KEY, ERROR_KEY = "nanproof_devices", "nanproof_error"  # in its workeroutput

# Arguments that load the plugin wherever it is installed, and no pytest configuration.
ISOLATED_PYTEST_ARGS = [
    f"--config-file={os.devnull}",
    "--noconftest",
    "--import-mode=importlib",
    "-p",
    f"{__package__}.hooks",
]
CASES_MODULE = "nanproof.conformance.test_cases"
CASES_FILE = Path(__file__).resolve().parents[1] / "test_cases.py"
REMOTE_PYTEST_ARGS = [*ISOLATED_PYTEST_ARGS, "--pyargs", CASES_MODULE]


@dataclass(frozen=True)
class WorkerConfig:
    options: RunOptions
    files: list[CaseFile] | None = None  # the case files, if they must not be read from the worker's disk
    baselines: dict[str, bytes] | None = None  # the contents of the baseline files, by file name
    worker_count: int = 1  # the number of workers that share this machine's cores


def encode_worker_config(options: RunOptions, files: list[CaseFile], worker_count: int) -> bytes:
    baseline_directory = options.baseline
    paths = [path for path in baseline_directory.glob("*.txt") if path.is_file()] if baseline_directory else []
    worker_config = WorkerConfig(options, files, {path.name: path.read_bytes() for path in paths}, worker_count)
    return msgspec.msgpack.encode(worker_config, enc_hook=str)


def load_worker_config(config: pytest.Config, data: bytes) -> WorkerConfig:
    worker_config = msgspec.msgpack.decode(data, type=WorkerConfig, dec_hook=lambda _, text: Path(text))
    if not worker_config.baselines:
        return worker_config
    baseline_directory = tempfile.TemporaryDirectory()
    config.add_cleanup(baseline_directory.cleanup)
    for name, contents in worker_config.baselines.items():
        Path(baseline_directory.name, name).write_bytes(contents)
    return replace(worker_config, options=replace(worker_config.options, baseline=Path(baseline_directory.name)))
