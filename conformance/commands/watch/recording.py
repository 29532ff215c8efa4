"""The schema and reader of watch files. A file may be untrusted, so sizes and values are bounded."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ....backends.browser.devices import BrowserProperties, DeviceProperties
from ....backends.browser.watcher import FORMAT_VERSION
from ....backends.shader.frontend.tokens import MAX_SOURCE_LENGTH
from ....reports.files import create_path_error, read_bounded_bytes
from ....reports.formatting import truncate_text

Api = Literal["webgpu", "webgl2"]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Dimension = Annotated[int, Meta(ge=0, le=2**16)]
Text = Annotated[str, Meta(max_length=1000)]
# "running" is an interim summary, and "saved" a final one. The others occur only when nanproof runs the browser.
StopReason = Literal["running", "saved", "until", "idle", "no_work", "timeout", "interrupted", "closed", "crashed"]
ShaderSource = Annotated[str, Meta(max_length=MAX_SOURCE_LENGTH)]


class CapturedData(Struct, frozen=True):
    """A buffer's bytes, a texture's texels (four f32s each), or a GLSL uniform's or varying's values (f64s)."""

    name: Text
    data: bytes
    width: Dimension = 0
    height: Dimension = 0


class BindingSize(Struct, frozen=True):
    """The size of a binding that the shader does not read."""

    name: Text
    bytes: Count
    width: Dimension = 0
    height: Dimension = 0


class _Capture(Struct, frozen=True, kw_only=True, tag_field="language"):
    cleaned: bool = False  # whether input NaN or Inf values unrelated to the finding were replaced


class NoCapture(_Capture, frozen=True, tag="none"):
    reason: Text


class DispatchCapture(_Capture, frozen=True, tag="wgsl"):
    shader: ShaderSource
    entry: Text
    constants: Annotated[dict[Text, float], Meta(max_length=1000)]
    workgroups: tuple[Count, Count, Count]
    result: Text
    parts: Annotated[list[CapturedData], Meta(max_length=200)]
    sizes: Annotated[list[BindingSize], Meta(max_length=200)]


class DrawCapture(_Capture, frozen=True, tag="glsl"):
    shader: ShaderSource
    location: Dimension  # of the output
    half: bool  # whether the Inf may result from storing the output as f16
    parts: Annotated[list[CapturedData], Meta(max_length=200)]
    uniforms: Annotated[list[CapturedData], Meta(max_length=20_000)]
    varyings: Annotated[list[CapturedData], Meta(max_length=200)]  # each has the four fragments of the quad, row by row
    texel: tuple[Dimension, Dimension]
    depth: tuple[float, float]  # gl_FragCoord.zw
    front: bool
    point: tuple[float, float]


class InputStats(Struct, frozen=True):
    name: Text
    floats: Count
    nan: Count
    inf: Count
    low: float | None  # `low` and `high` bound the finite values
    high: float | None


class PassId(Struct, frozen=True):
    api: Api
    number: Count
    label: Text


class ExternalNonFinite(PassId, frozen=True):
    """The first pass that propagated a NaN or Inf that no pass had generated."""

    inputs: Annotated[list[InputStats], Meta(max_length=64)]


class TaintPropagation(Struct, frozen=True):
    passes: Count  # later passes whose results depend on the finding
    most: Count  # maximum number of tainted values in one such pass


class TaintSink(Struct, frozen=True):
    how: Literal["read", "drawn"]
    form: Literal["itself", "finite", "presumed"]


class Finding(PassId, frozen=True):
    kind: Literal["nan", "inf"]
    output: Text
    count: Count
    floats: Count
    inputs: Annotated[list[InputStats], Meta(max_length=64)]
    time: float
    times: Count
    spread: TaintPropagation
    lost: PassId | None
    end: TaintSink | None
    used: bool
    doubt: Literal["", "unfollowed", "padding"]
    # For "upload", the pass is the first that propagated the NaN. If no pass did, `number` is 0 and `label` is the
    # name of the upload method.
    origin: Literal["pass", "upload"] = "pass"

    @property
    def sort_key(self) -> tuple[int, float]:
        """The display order, most important finding first. findings.js uses the same order."""
        if not self.used:
            return 3 if self.doubt else 4, self.time
        if self.origin == "upload":
            return 2, self.time
        return 0 if self.end else 1, self.time


class UnwatchedPasses(Struct, frozen=True):
    reason: Text  # completes the sentence "3 passes …"
    passes: Count
    number: Count  # number of the first such pass, or 0 if not recorded
    label: Text


class _ScopeFields(Struct, frozen=True, kw_only=True):
    where: Text
    watched: dict[Api, Count]
    unwatched: Annotated[list[UnwatchedPasses], Meta(max_length=100)]
    problems: Annotated[list[Text], Meta(max_length=100)]  # each completes the sentence "The app …"
    devices: Annotated[list[DeviceProperties], Meta(max_length=100)]
    findings: Annotated[list[Finding], Meta(max_length=100)]
    unlisted: Count
    supplied: ExternalNonFinite | None
    pending: Count  # operations that the GPU has not finished
    behind: Count  # passes and readbacks that the watcher had not yet processed
    activity: Count
    capture: NoCapture | DispatchCapture | DrawCapture | None = None  # of the scope's first finding

    @property
    def recorded_count(self) -> int:
        """The number of passes that were counted as either watched or unwatched."""
        return sum(self.watched.values()) + sum(group.passes for group in self.unwatched)


class Scope(_ScopeFields, frozen=True, kw_only=True):
    """A page, a frame or a worker."""

    submitted: Count  # passes, each counted before it ran


class StopInfo(Struct, frozen=True):
    reason: StopReason
    seconds: Annotated[float, Meta(ge=0, le=1e9)] | None  # the duration of the watch; format 1 has none


class Recording(Struct, frozen=True):
    nanproof_watch: int
    id: Text
    browser: BrowserProperties
    frames_unwatched: Count
    has_service_worker: bool  # set in a reporter's browser, where the watcher cannot access the worker
    stop: StopInfo
    scopes: Annotated[list[Scope], Meta(max_length=10_000)]

    @property
    def findings(self) -> list[tuple[Scope, Finding]]:
        pairs = [(scope, finding) for scope in self.scopes for finding in scope.findings]
        return sorted(pairs, key=lambda pair: pair[1].sort_key)


class _Format1Scope(_ScopeFields, frozen=True, kw_only=True):
    floatless: Count  # passes that wrote no floats, which were counted and not examined


class _Format1Recording(Struct, frozen=True):
    """A recording in format 1, which nanproof 0.2.0 wrote."""

    id: Text
    browser: BrowserProperties
    frames_unwatched: Count
    scopes: Annotated[list[_Format1Scope], Meta(max_length=10_000)]


def _migrate_scope(old: _Format1Scope) -> Scope:
    fields = msgspec.structs.asdict(old)
    if fields.pop("floatless"):
        reason = "wrote no floats, such as draws to the canvas"
        fields["unwatched"] = [*old.unwatched, UnwatchedPasses(reason, old.floatless, 0, "")]
    if old.supplied and any(stats.nan for stats in old.supplied.inputs):
        problem = "uploaded NaN, and nanproof 0.2.0 did not record whether it was read back or drawn"
        fields["problems"] = [*old.problems, problem]
    return Scope(**fields, submitted=old.recorded_count + old.floatless)


def _decode_format_1(data: bytes) -> Recording:
    old = msgspec.json.decode(data, type=_Format1Recording)
    scopes = [_migrate_scope(scope) for scope in old.scopes]
    return Recording(FORMAT_VERSION, old.id, old.browser, old.frames_unwatched, False, StopInfo("saved", None), scopes)


class _FormatHeader(Struct):
    nanproof_watch: int


def read_recording(path: Path) -> Recording:
    data = read_bounded_bytes(path)
    try:
        version = msgspec.json.decode(data, type=_FormatHeader).nanproof_watch
        if version > FORMAT_VERSION:
            raise create_path_error(path, "is from a newer nanproof. Upgrade nanproof.")
        return _decode_format_1(data) if version == 1 else msgspec.json.decode(data, type=Recording)
    except msgspec.ValidationError as error:
        cause = truncate_text(str(error), 200)
        message = f"is not a file that the watcher saved ({cause}). Ask for the original."
        raise create_path_error(path, message) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise create_path_error(path, f"is cut off or is not JSON ({error}). Ask for the whole file.") from None
