"""Tests of the WebGPU and WebGL2 devices in a real Chromium."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.commands import NANPROOF_COMMAND, run_nanproof
from support.devices import get_builtin_case
from support.markers import needs_chromium
from support.snippet_harness import (
    ACCESSOR_SOURCES,
    ELEMENTWISE_OPS,
    FULLSCREEN_VERTEX_SHADER,
    SHADER_TEMPLATES,
    generate_snippet_call,
)

from nanproof.backends.browser.devices import BrowserProperties, DeviceProperties, build_device_info
from nanproof.backends.job import Job, Pass, Resource, Uniform
from nanproof.conformance.ops.snippets import generate_snippet
from nanproof.conformance.ops.table import OPS
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.runner.loop import Runner
from nanproof.conformance.suites.select import select_cases
from nanproof.conformance.suites.selection import Selection

pytestmark = needs_chromium

WEBGPU, MESA, SWIFTSHADER = "google-swiftshader-webgpu", "mesa-llvmpipe-webgl2", "google-swiftshader-webgl2"
GLSL_HEADER = "#version 300 es\nprecision highp float;\nuniform highp sampler2D in0;\nout vec4 color;\n"


@pytest.fixture(scope="module")
def devices():
    with open_devices(Selection(browser="chromium", device=["software"]), ("wgsl", "glsl"), worker_count=64) as devices:
        yield devices


def get_pool(devices, device_id):
    return next(local_device.pool for local_device in devices if local_device.device.id == device_id)


def list_processes():
    """Return {pid: (parent pid, command line)} for every process that is not a zombie."""
    process_table = {}
    for process_directory in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (process_directory / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                process_table[int(process_directory.name)] = int(parent), (process_directory / "cmdline").read_text()
        except OSError:
            continue
    return process_table


def find_descendants(root_pid):
    process_table, process_tree = list_processes(), {root_pid: ""}
    while children := {
        pid: command_line
        for pid, (parent_pid, command_line) in process_table.items()
        if parent_pid in process_tree and pid not in process_tree
    }:
        process_tree |= children
    return process_tree


def find_gpu_process(process_tree):
    return next((pid for pid, command_line in process_tree.items() if "--type=gpu-process" in command_line), None)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.mark.browser
@pytest.mark.subprocess
def test_software_devices_have_expected_ids_and_browser_details(devices):
    assert [local_device.device.id for local_device in devices] == [WEBGPU, MESA, SWIFTSHADER]
    version = subprocess.run(["chromium", "--version"], capture_output=True, text=True).stdout.split()[1]
    for device in Runner(devices).devices:
        assert device.software
        assert (device.details["browser"], device.details["version"]) == ("Chromium", version)
        assert device.name in device.details["renderer"]


@pytest.mark.browser
def test_portable_cases_pass_on_every_browser_target(devices):
    cases = select_cases(Selection(op=["identity", "maximum"], kernel=["portable"]))
    results = Runner(devices).collect_results(cases)
    assert {device.id for device, result in results if result.checked} == {WEBGPU, MESA, SWIFTSHADER}
    for device, result in results:
        is_known_exception = result.causes == ["flushed-subnormal"] or "shader-f16" in result.detail
        assert result.outcome == "pass" or is_known_exception, (device.id, result)


@pytest.mark.browser
def test_f16_store_that_converts_inf_to_nan_is_diagnosed(devices):
    results = Runner(devices).run(get_builtin_case("abs/native/glsl-packed/f16/specials")).results
    causes = {device.id: result.causes for device, result in results}
    assert causes == {MESA: [], SWIFTSHADER: ["half-store-makes-nan"]}


@pytest.mark.browser
def test_constant_nan_rejected_by_tint_is_unsupported(devices):
    ((_, result),) = Runner(devices).run(get_builtin_case("sign/nan_constant/wgsl-scalar/f32/specials")).results
    assert result.outcome == "unsupported" and "cannot be represented" in result.detail


@pytest.mark.browser
@pytest.mark.parametrize("device", [WEBGPU, MESA])
def test_every_snippet_compiles(devices, device):
    """One call is enough, because Tint and ANGLE also validate uncalled functions."""
    language = get_pool(devices, device).info.language
    snippets = generate_snippet(OPS.values(), language) + ACCESSOR_SOURCES[language]
    shader = SHADER_TEMPLATES[language].format(
        snippets=snippets, calls=generate_snippet_call(ELEMENTWISE_OPS[0], language), count=1
    )
    format, width, grid = ("buffer", 16, (1, 1)) if language == "wgsl" else ("rgba32f", 1, (3, 1))
    resources = [Resource(name, format, width, 1, b"\0") for name in ("in", "out")]
    vertex_shader = FULLSCREEN_VERTEX_SHADER if language == "glsl" else ""
    job = Job(language, resources, [Pass(shader, ["in"], "out", [], grid, vertex_shader)], ["out"])
    reply = get_pool(devices, device).run(job)
    assert reply.status == "ok", reply.message


@pytest.mark.browser
@pytest.mark.parametrize("device", [MESA, SWIFTSHADER])
def test_uniforms_and_large_textures_round_trip_bit_exactly(devices, device):
    nan_bytes = np.array([0x7FC00001, 0xFFC12345, 0x7F800001, 0xFF800000], np.uint32).tobytes()
    random_bytes = np.random.default_rng(0).bytes(4 * 701 * 801)  # large enough to be transferred as a file
    resources = [Resource("in", "r32f", 701, 801, random_bytes), Resource("copy", "r32f", 701, 801, b"\0")]
    resources.append(Resource("out", "rgba32f", 1, 1, b"\0"))
    copy_shader = GLSL_HEADER + "void main() { color = texelFetch(in0, ivec2(gl_FragCoord.xy), 0); }"
    uniform_shader = GLSL_HEADER + "uniform vec4 given[2];\nvoid main() { color = given[0]; }"
    passes = [
        Pass(copy_shader, ["in"], "copy", [], (3, 1), FULLSCREEN_VERTEX_SHADER),
        Pass(uniform_shader, [], "out", [Uniform("given", "vec4", nan_bytes * 2)], (3, 1), FULLSCREEN_VERTEX_SHADER),
    ]
    job = Job("glsl", resources, passes, ["out", "copy"])
    for _ in range(11 if device == MESA else 1):  # more than Chromium allows in a burst
        assert get_pool(devices, device).run(job).outputs == [nan_bytes, random_bytes]


@pytest.mark.browser
@pytest.mark.parametrize(
    ("device", "target", "signal_name", "status"),
    [
        (WEBGPU, "wgsl-scalar", "SIGKILL", "crash"),
        (MESA, "glsl-packed", "SIGKILL", "crash"),
        (SWIFTSHADER, "glsl-packed", "SIGSTOP", "timeout"),
    ],
)
def test_gpu_process_crash_or_hang_fails_one_job_and_leaks_no_process(devices, device, target, signal_name, status):
    job = get_builtin_case(f"abs/portable/{target}/f32/specials").compile().job
    driver_pool = get_pool(devices, device)
    first_reply = driver_pool.run(job)
    process_tree = find_descendants(driver_pool.pids[0])
    os.kill(find_gpu_process(process_tree), signal.Signals[signal_name])
    original_timeout = driver_pool.timeout
    driver_pool.timeout = 1 if status == "timeout" else original_timeout
    reply = driver_pool.run(job)
    assert reply.status == status
    assert status == "timeout" or re.fullmatch("the (WebGPU|WebGL2) context was lost", reply.message)
    driver_pool.timeout = original_timeout
    assert first_reply.status == "ok" and driver_pool.run(job) == first_reply
    wait_until(lambda: not process_tree.keys() & list_processes().keys())


@pytest.mark.browser
@pytest.mark.subprocess
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_signalled_run_leaves_no_browser_process_or_profile(tmp_path_factory, signal_name):
    temp_directory = tmp_path_factory.mktemp("t")  # a short path, because Chromium creates a Unix socket in it
    process = subprocess.Popen(
        [*NANPROOF_COMMAND, "run", "--browser", "chromium", "--op", "pow", "--op", "remainder", "--target", "wgsl"],
        cwd=tmp_path_factory.mktemp("run"),
        env=os.environ | {"TMPDIR": str(temp_directory)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    next(line for line in process.stdout if b"WebGPU" in line)
    process_tree = find_descendants(process.pid)
    assert find_gpu_process(process_tree)
    process.send_signal(signal.Signals[signal_name])
    process.communicate()
    wait_until(lambda: not process_tree.keys() & list_processes().keys() and not list(temp_directory.iterdir()))


@pytest.mark.browser
@pytest.mark.subprocess
def test_missing_playwright_or_chromium_exits_2_with_cause(tmp_path):
    (tmp_path / "playwright.py").write_text("raise ImportError")
    for environment, cause in [
        ({"PYTHONPATH": str(tmp_path)}, "Install nanproof[browser]"),
        ({"NANPROOF_CHROMIUM": "nowhere"}, "nowhere, which is not a program"),
        ({"NANPROOF_CHROMIUM": "false"}, "did not start"),
    ]:
        process = run_nanproof("devices", "--browser", "chromium", cwd=tmp_path, **environment)
        assert process.returncode == 2 and cause in process.stderr


@pytest.mark.parametrize(
    ("renderer", "expected", "software"),
    [
        ("ANGLE (Apple, ANGLE Metal Renderer: Apple M1, Unspecified Version)", "apple-m1", False),
        (
            "ANGLE (NVIDIA, NVIDIA GeForce RTX 3080 (0x00002206) Direct3D11 vs_5_0 ps_5_0, D3D11-31.0.15.3623)",
            "nvidia-geforce-rtx-3080",
            False,
        ),
        (
            "ANGLE (AMD, AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.7), OpenGL 4.6 (Core Profile) Mesa 23.1)",
            "amd-radeon-rx-6800",
            False,
        ),
        ("ANGLE (NVIDIA, Vulkan 1.3.242 (NVIDIA Tesla T4 (0x00001EB8)), NVIDIA-535.104.5.0)", "nvidia-tesla-t4", False),
        ("ANGLE (Intel, Intel(R) HD Graphics Direct3D11 vs_5_0 ps_5_0), or similar", "intel-hd-graphics", False),
        ("ANGLE (Qualcomm, Adreno (TM) 730, OpenGL ES 3.2)", "qualcomm-adreno-730", False),
        ("Mali-G78", "arm-mali-g78", False),
        (
            "ANGLE (Microsoft, Microsoft Basic Render Driver Direct3D11 vs_5_0 ps_5_0, D3D11)",
            "microsoft-basic-render-driver",
            True,
        ),
    ],
)
def test_webgl2_device_id_excludes_versions(renderer, expected, software):
    browser = BrowserProperties("Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0")
    info = build_device_info(DeviceProperties("glsl", renderer=renderer), browser)
    assert (info.id, info.software) == (f"{expected}-webgl2", software)
    assert info.driver.startswith("Firefox 140.0")


def test_webgpu_device_id_is_independent_of_developer_flags():
    default_properties = DeviceProperties("wgsl", vendor="nvidia", architecture="ampere")
    developer_properties = msgspec.structs.replace(
        default_properties, renderer="NVIDIA GeForce RTX 3080", driver="535.1"
    )
    device_ids = {
        build_device_info(properties, BrowserProperties("")).id
        for properties in (default_properties, developer_properties)
    }
    assert device_ids == {"nvidia-ampere-webgpu"}


def test_angle_vulkan_device_name_has_no_duplicate_vendor():
    renderer = "ANGLE (NVIDIA, Vulkan 1.4.312 (NVIDIA NVIDIA H100 80GB HBM3 (0x00002330)), NVIDIA-580.159.4.0)"
    info = build_device_info(DeviceProperties("glsl", renderer=renderer), BrowserProperties(""))
    assert (info.id, info.name) == ("nvidia-h100-80gb-hbm3-webgl2", "NVIDIA H100 80GB HBM3")


def test_webkit_on_linux_is_not_identified_as_apple_gpu():
    """The properties are those that WebKitGTK 2.50 reports for llvmpipe."""
    properties = DeviceProperties("glsl", vendor="Apple Inc.", renderer="Apple GPU")
    user_agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/60.5 Safari/605.1.15"
    info = build_device_info(properties, BrowserProperties(user_agent))
    assert (info.id, info.driver, info.software) == ("unnamed-gpu-webgl2", "WebKit", True)
    info = build_device_info(
        properties, BrowserProperties(user_agent.replace("X11; Linux x86_64", "Macintosh; Intel Mac OS X 10_15_7"))
    )
    assert (info.id, info.driver, info.software) == ("apple-gpu-webgl2", "Safari 60.5", False)
