"""Self-contained web pages that run jobs: a reporter's page of many, and a reproducer of one."""

import gzip
import hashlib
import html
from base64 import b64encode
from collections.abc import Mapping, Sequence
from math import nan as NAN
from pathlib import Path
from string import Template
from typing import Any, Literal

import msgspec

from ..drivers.base import SOFTWARE_NAMES
from ..job import Job

RESULTS_FILE = "nanproof-results.json"

_ASSETS = Path(__file__).parent / "assets"
_EXECUTOR_SCRIPTS = ("executor.js", "webgpu.js", "webgl2.js")


class OutputCheck(msgspec.Struct, frozen=True, kw_only=True):
    """One output value, and what it may be. With the defaults, nothing is right."""

    output: str  # one of Job.read
    offset: int  # in bytes
    dtype: Literal["f32", "f16", "i32", "u32", "unorm8"]
    label: str  # shown as it is, such as "a = nan, b = 1.0"
    expected: str  # likewise, such as "true"
    low: float = NAN  # any value from `low` to `high` is right; either may be infinite
    high: float = NAN
    nan: bool = False  # whether NaN is right


class PageContents(msgspec.Struct, frozen=True):
    """What a reporter's page runs."""

    data: bytes  # a bundle of our jobs, or a library with its own
    library_scripts: list[Path] = []  # those that run a library


def render_repro_page(job: Job, title: str, checks: Sequence[OutputCheck], timeout: float = 30) -> str:
    """A readable page that runs `job` when opened, and says whether the fault is there.

    The fault is there if any check fails, or if the shader is rejected, crashes the device or takes over
    `timeout` seconds, which needs no checks. For an output that should be 1.0 and is the third f32 of the last pass:

        check = Check(output=job.read[-1], offset=8, dtype="f32", label="a = nan", expected="1.0", low=1, high=1)
        repro_page(job, "not_equal/native/wgsl-scalar/f32/specials", [check])
    """
    job_data = msgspec.to_builtins(job, builtin_types=[bytes])
    for gpu_pass, pass_data in zip(job.passes, job_data["passes"], strict=True):
        pass_data["bindings"] = gpu_pass.effective_bindings if job.language == "wgsl" else []
    textareas = []
    for pass_number, pass_entry in enumerate(job_data["passes"], 1):
        row_count, text = (
            min(pass_entry["shader"].count("\n") + 2, 40),
            html.escape(pass_entry.pop("shader"), quote=False),
        )
        textareas.append(
            f'<textarea aria-label="Pass {pass_number}" rows="{row_count}" spellcheck="false">\n{text}</textarea>'
        )
    for item in (
        *job_data["resources"],
        *(uniform for pass_entry in job_data["passes"] for uniform in pass_entry["uniforms"]),
    ):
        item["data"] = _format_hex_words(item["data"], is_f16="16f" in item.get("format", ""))
    check_data = [
        msgspec.structs.asdict(check) | {"low": _format_bound(check.low), "high": _format_bound(check.high)}
        for check in checks
    ]
    return Template(_read_asset("repro.html")).substitute(
        title=html.escape(title),
        shaders="\n".join(textareas),
        job=_encode_json(job_data, indent=2),
        checks=_encode_json(check_data, indent=2),
        timeout=timeout,
        executor=_concatenate_scripts(*_EXECUTOR_SCRIPTS),
        script=_concatenate_scripts("channel.js", "repro.js"),
        style=_read_asset("page.css"),
    )


def render_reporter_page(
    contents: PageContents,
    labels: Sequence[tuple[str, str, str]],
    header: Mapping[str, Any],
    timeout: float,
    header_comment: str,
) -> str:
    """A page that runs every job and offers a results file.

    That file starts with the fields of `header`, and each reply in it has its job's label: an id and two
    digests. `mark` is the HTML comment by which nanproof knows its own files.
    """
    executor = _concatenate_scripts(*_EXECUTOR_SCRIPTS, "bundle.js", *contents.library_scripts)
    script = _concatenate_scripts("channel.js", "lane.js", "results.js", "page.js")
    digests = (b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (executor, script))
    settings = {
        "header": header,
        "timeout": timeout,
        "labels": labels,
        "has_library": bool(contents.library_scripts),
        "name": RESULTS_FILE,
        "software": SOFTWARE_NAMES.pattern,
    }
    return Template(_read_asset("page.html")).substitute(
        mark=header_comment,
        hashes=" ".join(f"'sha256-{digest}'" for digest in digests),
        evaluation=" 'unsafe-eval'" if contents.library_scripts else "",  # a library and its calls are text
        style=_read_asset("page.css"),
        count="1 small test" if len(labels) == 1 else f"{len(labels):,} small tests",
        jobs=b64encode(gzip.compress(contents.data, 6, mtime=0)).decode(),
        settings=_encode_json(settings),
        executor=executor,
        script=script,
    )


def _read_asset(name: str | Path) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _concatenate_scripts(*names: str | Path) -> str:
    return "\n".join(['"use strict";', *map(_read_asset, names)])


def _encode_json(value: object, indent: int = -1) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return text.replace("<", "\\u003c")  # no text can end its script element


def _format_hex_words(data: bytes, *, is_f16: bool) -> str:
    word_size = 2 if is_f16 or len(data) % 4 else 4
    return " ".join(data[start : start + word_size][::-1].hex() for start in range(0, len(data), word_size))


def _format_bound(value: float) -> str:
    """As JavaScript's Number() reads it, since JSON has no infinity."""
    return repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN")
