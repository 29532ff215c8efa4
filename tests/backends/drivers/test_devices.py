"""Tests of device ids, device discovery and driver fallbacks."""

import json

import msgspec
import psutil
import pytest
from support.commands import run_nanproof
from support.devices import get_builtin_case, get_driver_pool
from support.markers import needs_linux

from nanproof.backends.drivers import discovery, process, system_gpus
from nanproof.backends.drivers.desktop_glsl import DESKTOP_VERSION, convert_to_version
from nanproof.backends.drivers.ids import build_device_id
from nanproof.backends.drivers.pool import DeviceLostError
from nanproof.backends.errors import DeviceError
from nanproof.conformance.runner.devices import open_devices
from nanproof.conformance.suites.selection import Selection


@pytest.mark.parametrize(
    ("vendor", "model", "expected"),
    [
        ("Mesa/X.org", "llvmpipe (LLVM 15.0.6, 256 bits)", "mesa-llvmpipe"),
        ("Mesa", "llvmpipe (LLVM 23.1.1, 512 bits)", "mesa-llvmpipe"),
        ("NVIDIA", "NVIDIA H200", "nvidia-h200"),
        ("NVIDIA Corporation", "NVIDIA H200/PCIe/SSE2", "nvidia-h200"),
        ("SwiftShader driver", "SwiftShader Device (Subzero)", "google-swiftshader"),
        ("AMD", "AMD Radeon RX 6800 (navi21, LLVM 15.0.6, DRM 3.49, 6.1.0)", "amd-radeon-rx-6800"),
        ("Intel", "Mesa Intel(R) UHD Graphics 620 (KBL GT2)", "intel-uhd-graphics-620"),
    ],
)
def test_device_id_excludes_versions(vendor, model, expected):
    assert build_device_id(vendor, model, "opengl") == f"{expected}-opengl"


# Model names as reported by Mesa, Windows drivers and layered drivers in public bug reports.
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("AMD Radeon Graphics (RADV RENOIR)", "amd-radeon-graphics-renoir"),
        ("AMD Radeon Graphics (RADV GFX1201)", "amd-radeon-graphics-gfx1201"),
        ("AMD Radeon Graphics (radeonsi, renoir, ACO, DRM 3.64, 7.0.11-arch1-1)", "amd-radeon-graphics-renoir"),
        ("AMD Radeon Graphics (renoir, LLVM 15.0.6, DRM 3.49, 6.1.0)", "amd-radeon-graphics-renoir"),
        ("AMD Radeon Graphics (radeonsi renoir LLVM 15.0.7)", "amd-radeon-graphics-renoir"),
        ("Intel(R) Graphics (ADL GT2)", "intel-graphics-adl-gt2"),
        ("Mesa Intel(R) Graphics (ADL GT2)", "intel-graphics-adl-gt2"),
        ("Intel(R) Graphics (BMG G21)", "intel-graphics-bmg-g21"),
        ("Mesa Intel(R) Xe Graphics (TGL GT2)", "intel-xe-graphics-tgl-gt2"),
        ("AMD Radeon (TM) Graphics", "amd-radeon-graphics-164e"),
        ("virgl (Mesa Intel(R) Graphics (RPL-S))", "intel-virgl-graphics-rpl-s"),
        ("Microsoft Direct3D12 (NVIDIA GeForce RTX 3060 Ti)", "nvidia-microsoft-direct3d12-geforce-rtx-3060-ti"),
        # These models already had chip-specific ids in 0.1.0, which must not change.
        ("AMD Radeon RX 6700M (RADV NAVI22)", "amd-radeon-rx-6700m"),
        ("AMD RADV POLARIS10 (ACO)", "amd-radv-polaris10"),
        ("AMD RADV RENOIR", "amd-radv-renoir"),
        ("AMD Radeon (TM) RX 480 Graphics", "amd-radeon-rx-480-graphics"),
        ("Intel(R) Arc(TM) A750 Graphics", "intel-arc-a750-graphics"),
        ("Intel(R) Iris(R) Plus Graphics (ICL GT2)", "intel-iris-plus-graphics"),
        ("Intel(R) Iris(R) Xe MAX Graphics (DG1)", "intel-iris-xe-max-graphics"),
        ("AMD Radeon RX Vega M GH Graphics (RADV VEGAM)", "amd-radeon-rx-vega-m-gh-graphics"),
        ("Apple M1 Pro", "apple-m1-pro"),
    ],
)
def test_device_id_identifies_the_chip(model, expected):
    assert build_device_id("", model, "vulkan", 0x164E) == f"{expected}-vulkan"


def test_d3d12_device_id_of_unknown_vendor_excludes_driver_version():
    assert build_device_id("31.0.101.5", "Acme X1", "d3d12") == "acme-x1-d3d12"


@pytest.mark.device
def test_exceeded_limit_reports_required_and_supported_values():
    job = msgspec.structs.replace(
        get_builtin_case("relu/native/glsl-packed/f32/specials").compile().job, limits={"max-texture-size": 10**6}
    )
    reply = get_driver_pool("glsl").run(job)
    device_limit = get_driver_pool("glsl").info.limits["max-texture-size"]
    assert (reply.status, reply.message) == (
        "unsupported",
        f"needs max-texture-size of 1,000,000, and the device offers {device_limit:,}",
    )


@pytest.fixture
def registry_with_unopened_gpus(tmp_path, monkeypatch):
    """A device registry that sees 64 fake GPU device nodes, more than the installed drivers open."""
    for index in range(64):
        (tmp_path / f"nvidia{index}").touch()
    monkeypatch.setattr(system_gpus, "GPU_NODE_PATTERNS", (str(tmp_path / "nvidia[0-9]*"),))
    registry = discovery.DeviceRegistry()
    yield registry
    registry.close()


@pytest.mark.device
@needs_linux
def test_gpu_that_no_driver_opens_raises_device_error(registry_with_unopened_gpus):
    with pytest.raises(DeviceError, match="--device"):
        registry_with_unopened_gpus.select_devices(("wgsl", "glsl"), [], None)


@pytest.mark.device
def test_explicit_device_filter_ignores_unopened_gpus(registry_with_unopened_gpus):
    selected = registry_with_unopened_gpus.select_devices(("wgsl", "glsl"), ["ALL"], None)
    assert {device.info.language for device in selected} == {"wgsl", "glsl"}


def test_each_mesa_installation_gets_its_own_shader_cache(monkeypatch):
    monkeypatch.delenv("MESA_SHADER_CACHE_DIR", raising=False)
    cache_directories = set()
    for driver_file in ("one.json", "other.json"):
        monkeypatch.setenv("VK_DRIVER_FILES", driver_file)
        cache_directories.add(process._build_environment()["MESA_SHADER_CACHE_DIR"])
    assert len(cache_directories) == 2


@pytest.mark.device
def test_devices_command_lists_both_languages(tmp_path):
    output = run_nanproof("devices", cwd=tmp_path).stdout
    assert all(text in output for text in ("WGSL through", "GLSL through", "f16", "max-texture-size", "#version"))


RELU_ARGUMENTS = ("run", "--op", "relu", "--kernel", "portable", "--scenario", "specials")


@pytest.mark.subprocess
@needs_linux
def test_language_without_driver_exits_2_unless_excluded_by_target(tmp_path):
    no_egl_environment = {"__EGL_VENDOR_LIBRARY_FILENAMES": str(tmp_path / "none.json")}
    completed = run_nanproof(*RELU_ARGUMENTS, cwd=tmp_path, **no_egl_environment)
    assert completed.returncode == 2
    assert "no device runs GLSL" in completed.stderr and "--target wgsl" in completed.stderr
    assert run_nanproof(*RELU_ARGUMENTS, "--target", "wgsl", cwd=tmp_path, **no_egl_environment).returncode == 0


@pytest.mark.subprocess
@needs_linux
def test_wgsl_falls_back_to_opengl_without_vulkan(tmp_path):
    completed = run_nanproof(
        *RELU_ARGUMENTS, cwd=tmp_path, VK_DRIVER_FILES=str(tmp_path / "none.json"), VK_ICD_FILENAMES="none"
    )
    assert completed.returncode == 0
    assert list((tmp_path / "nanproof-results").glob("*-wgpu-opengl.json"))


@pytest.mark.device
@needs_linux
def test_device_filter_matches_api_name(tmp_path):
    assert run_nanproof(*RELU_ARGUMENTS, "--device", "VULKAN", cwd=tmp_path).returncode == 0
    assert all(path.stem.endswith("vulkan") for path in (tmp_path / "nanproof-results").glob("*.json"))


@pytest.mark.device
@needs_linux
def test_worker_restart_on_different_device_raises_device_lost_error(monkeypatch):
    job = get_builtin_case("relu/portable/glsl-packed/f32/specials").compile().job
    with open_devices(Selection(device=["llvmpipe"]), ["glsl"]) as (device,):
        assert device.pool.run(job).status == "ok"
        monkeypatch.setenv("GALLIUM_DRIVER", "softpipe")
        monkeypatch.setenv("MESA_GL_VERSION_OVERRIDE", "3.3")
        psutil.Process(device.pool.pids[0]).kill()
        with pytest.raises(DeviceLostError, match=r"the device was lost, and its index now refers to "):
            for _ in range(2):  # the crash may be attributed to the first job
                assert device.pool.run(job).status == "crash"


@pytest.mark.subprocess
@needs_linux
def test_opengl_3_3_uses_desktop_version_header(tmp_path):
    opengl_3_3_environment = {
        "MESA_GL_VERSION_OVERRIDE": "3.3",
        "MESA_EXTENSION_OVERRIDE": "-GL_ARB_ES2_compatibility -GL_ARB_ES3_compatibility",
    }
    op_flags = ["--op=identity", "--op=argmax", "--op=relu"]
    completed = run_nanproof(
        "run", *op_flags, "--target=glsl", "--device=llvmpipe", cwd=tmp_path, **opengl_3_3_environment
    )
    assert completed.returncode == 0, completed.stdout
    report = json.loads((tmp_path / "nanproof-results/mesa-llvmpipe-opengl.json").read_bytes())
    assert report["device"]["details"]["glsl"] == DESKTOP_VERSION


def test_desktop_conversion_strips_sampler_precision_and_keeps_line_numbers():
    lines = ["precision highp float;", "precision highp\nsampler2D;", "uniform highp isampler2D a;", "highp float b;"]
    shader = convert_to_version("\n".join(["#version 300 es", *lines]), DESKTOP_VERSION)
    assert shader.partition("#line 2\n")[2].split("\n") == [lines[0], "", "", "uniform  isampler2D a;", lines[3]]
