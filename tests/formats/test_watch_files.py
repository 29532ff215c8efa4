"""Tests that watch files saved by 0.2.0 load, and that the verdict uses only recorded data. Never edit the files."""

import pytest
from support.devices import REPOSITORY_ROOT

from nanproof.conformance.commands.watch.recording import read_recording
from nanproof.conformance.commands.watch.verdict import EXIT_CLEAN, EXIT_FOUND, EXIT_INCONCLUSIVE, compute_watch_verdict

WATCH_FILES = REPOSITORY_ROOT / "tests" / "formats" / "0.2.0" / "watch"


@pytest.mark.parametrize(
    ("name", "expected_status", "expected_text"),
    [
        ("clean", EXIT_CLEAN, "Watched 1 pass of WebGPU. The watch stopped after an unrecorded time"),
        ("finding", EXIT_FOUND, "1 finding that the app used"),
        ("canvas", EXIT_INCONCLUSIVE, "Not watched: 1 pass that wrote no floats"),
        ("uploaded-nan", EXIT_INCONCLUSIVE, "did not record whether it was read back"),
    ],
)
def test_watch_file_of_0_2_0_gives_expected_verdict(name, expected_status, expected_text):
    verdict = compute_watch_verdict(read_recording(WATCH_FILES / f"{name}.json"))
    assert verdict.status == expected_status
    assert expected_text in " ".join([*verdict.gaps, verdict.headline])
