"""Tests of device selection and GPU counting. An inventory may combine devices from several real machines."""

import platform

import pytest
from support import device_samples

from nanproof.backends.browser.chromium import select_driver_flags
from nanproof.backends.drivers.base import DeviceEnumeration
from nanproof.backends.drivers.gpu_count import count_gpus, find_gpu_count_mismatches
from nanproof.backends.drivers.selection import (
    DeviceInventory,
    list_devices,
    needs_wgpu_opengl_fallback,
    select_devices,
)
from nanproof.backends.drivers.system_gpus import find_gpus_in_nodes, find_gpus_in_pci_devices
from nanproof.backends.errors import DeviceError

DRIVER_BY_API = {"opengl": "opengl", "wgpu-opengl": "wgpu-opengl", "webgpu": "chromium", "webgl2": "chromium"}
RTX_DEVICES = [
    device_samples.RTX_VULKAN,
    device_samples.RTX_D3D12,
    device_samples.WARP,
    device_samples.RTX_WGL,
    device_samples.RTX_WGPU_OPENGL,
]
RENDER_NODES = ["/dev/dri/renderD128", "/dev/dri/renderD129"]


def make_inventory(platform, infos, gpus=()):
    enumerations = {}
    for index, info in enumerate(infos):
        enumerations.setdefault(DRIVER_BY_API.get(info.api, "wgpu"), DeviceEnumeration()).devices[index] = info
    return DeviceInventory(platform, gpus, list_devices(enumerations))


def select_device_ids(inventory, languages=("wgsl", "glsl"), device_filters=(), browser=None):
    return [device.info.id for device in select_devices(inventory, languages, device_filters, browser)]


def get_selection_error(inventory, **options):
    with pytest.raises(DeviceError) as error_info:
        select_device_ids(inventory, **options)
    return str(error_info.value)


def test_windows_selects_gpu_on_each_api_and_excludes_warp():
    ids = select_device_ids(make_inventory("win32", RTX_DEVICES, ["NVIDIA 10de:2704"]))
    assert ids == [f"nvidia-geforce-rtx-4080-{api}" for api in ("vulkan", "d3d12", "opengl")]


@pytest.mark.parametrize(
    "warp_infos", [[device_samples.WARP], [device_samples.WARP_REPORTED_AS_GPU, device_samples.WARP]]
)
def test_warp_is_selected_by_default_only_without_gpu(warp_infos):
    assert select_device_ids(make_inventory("win32", warp_infos), ["wgsl"]) == ["microsoft-basic-render-driver-d3d12"]
    driverless_inventory = make_inventory("win32", warp_infos, find_gpus_in_pci_devices([device_samples.GTX_1070_IDS]))
    message = get_selection_error(driverless_inventory, languages=["wgsl"])
    assert "has a GPU (NVIDIA 10de:1b81), but no driver opens it" in message and "--device software" in message
    assert select_device_ids(driverless_inventory, ["wgsl"], ["software"]) == ["microsoft-basic-render-driver-d3d12"]


def test_pci_scan_counts_only_display_devices_of_gpu_vendors():
    audio = device_samples.GTX_1070_IDS.replace("CC_0300", "CC_0403")
    hyper_v = device_samples.GTX_1070_IDS.replace("10DE", "1414")
    headless = device_samples.GTX_1070_IDS.replace("CC_0300", "CC_0302")
    assert len(find_gpus_in_pci_devices([audio, hyper_v, headless, device_samples.GTX_1070_IDS, ""])) == 2


def test_nvidia_gpu_with_two_device_nodes_is_counted_once():
    assert find_gpus_in_nodes([RENDER_NODES[0], "/dev/nvidia0"]) == ["/dev/nvidia0"]
    assert find_gpus_in_nodes([*RENDER_NODES, "/dev/nvidia0"]) == RENDER_NODES


@pytest.mark.parametrize("platform", ["win32", "darwin"])
@pytest.mark.parametrize("gpus", [[], ["a GPU"]])
@pytest.mark.parametrize("language", ["wgsl", "glsl"])
def test_debian_advice_appears_only_on_linux(platform, gpus, language):
    assert "Debian" not in get_selection_error(make_inventory(platform, [], gpus), languages=[language])
    assert "Debian" in get_selection_error(make_inventory("linux", [], gpus), languages=[language])


def test_windows_without_opengl_suggests_wgsl_or_browser():
    message = get_selection_error(make_inventory("win32", [device_samples.WARP]))
    assert "--target wgsl" in message and "--browser chromium" in message


def test_virtual_mac_selects_a_device_for_each_language():
    inventory = make_inventory("darwin", [device_samples.PARAVIRTUAL, device_samples.APPLE_SOFTWARE])
    assert select_device_ids(inventory) == ["apple-paravirtual-metal", "apple-software-renderer-opengl"]


@pytest.mark.parametrize("languages", [["glsl"], ["wgsl", "glsl"]])
def test_mac_with_gpu_rejects_software_opengl(languages):
    assert "Apple M1 Pro" in get_selection_error(
        make_inventory("darwin", [device_samples.M1_PRO, device_samples.APPLE_SOFTWARE]), languages=languages
    )


def test_metal_driver_version_is_macos_version():
    assert device_samples.M1_PRO.driver == f"macOS {platform.mac_ver()[0]}"


def test_two_gpus_on_windows_require_opengl_on_only_one():
    gpus = ["NVIDIA 10de:2704", "Intel 8086:56a1"]
    inventory = make_inventory("win32", [*RTX_DEVICES, device_samples.ARC_VULKAN, device_samples.ARC_D3D12], gpus)
    infos = [device.info for device in select_devices(inventory, ["wgsl", "glsl"], [], None)]
    assert list(find_gpu_count_mismatches(infos, 2)) == []
    assert list(find_gpu_count_mismatches(infos, 1)) == [("wgsl", 2)]
    assert list(find_gpu_count_mismatches(infos, 3)) == [("wgsl", 2), ("glsl", 1)]
    assert list(find_gpu_count_mismatches([device_samples.RTX_WGL], 2)) == [("glsl", 1)]
    assert "has 2 GPUs" in get_selection_error(make_inventory("win32", RTX_DEVICES, gpus))


def test_two_gpus_on_linux_require_opengl_on_both():
    infos = [
        device_samples.NAVI48_RADV,
        device_samples.RAPHAEL_RADV,
        device_samples.make_opengl_device_info("EGL", "AMD", "AMD Radeon Graphics (radeonsi, gfx1201)", ""),
    ]
    assert list(find_gpu_count_mismatches(infos, 2)) == [("glsl", 1)]
    assert "only 1 for GLSL" in get_selection_error(make_inventory("linux", infos, RENDER_NODES))


def test_gpu_with_two_vulkan_drivers_is_counted_once():
    infos = [device_samples.RAPHAEL_AMDVLK, device_samples.RAPHAEL_RADV, device_samples.LAVAPIPE]
    assert (count_gpus(infos), count_gpus([*infos, device_samples.NAVI48_RADV])) == (1, 2)
    assert "only 1 for WGSL" in get_selection_error(make_inventory("linux", infos, RENDER_NODES), languages=["wgsl"])
    assert needs_wgpu_opengl_fallback(make_inventory("linux", infos, RENDER_NODES))


def test_zink_and_native_opengl_on_same_gpu_are_counted_once():
    native = device_samples.make_opengl_device_info(
        "EGL", "NVIDIA Corporation", "NVIDIA GeForce RTX 4080/PCIe/SSE2", ""
    )
    zink = device_samples.make_opengl_device_info(
        "EGL", "Mesa", "zink Vulkan 1.4(NVIDIA GeForce RTX 4080 (NVIDIA_PROPRIETARY))", ""
    )
    intel = device_samples.make_opengl_device_info("EGL", "Intel", "Mesa Intel(R) Graphics (ADL GT2)", "")
    assert (count_gpus([native, zink]), count_gpus([intel, zink]), count_gpus([native, native, zink])) == (1, 2, 2)


def test_browser_warp_is_software_without_fallback_flag():
    assert device_samples.make_chromium_device_info("wgsl", vendor="microsoft", architecture="warp").software


@pytest.mark.parametrize("order", [1, -1])
def test_each_vulkan_driver_of_a_gpu_has_a_distinct_id(order):
    devices = make_inventory("linux", [device_samples.RX6600_AMD, device_samples.RX6600_RADV][::order]).devices[::order]
    assert [(device.info.id, device.info.ordinal) for device in devices] == [
        ("amd-radeon-rx-6600-xt-proprietary-vulkan", 1),
        ("amd-radeon-rx-6600-xt-vulkan", 1),
    ]
    assert select_device_ids(make_inventory("linux", [device_samples.RX6600_AMD]), ["wgsl"]) == [
        "amd-radeon-rx-6600-xt-vulkan"
    ]


def test_identical_gpus_are_counted_separately():
    infos = [
        device.info
        for device in make_inventory("win32", [device_samples.RTX_VULKAN, device_samples.RTX_D3D12] * 2).devices
    ]
    assert ([info.ordinal for info in infos], count_gpus(infos)) == ([1, 1, 2, 2], 2)


def test_browser_selects_software_devices_only_without_gpu():
    software = [device_samples.SWIFTSHADER_WEBGPU, device_samples.LLVMPIPE_WEBGL2]
    assert select_device_ids(make_inventory("linux", software), browser="chromium") == [info.id for info in software]
    assert "chromium does not open it" in get_selection_error(
        make_inventory("linux", software, ["/dev/nvidia0"]), browser="chromium"
    )
    assert "chromium does not open it" in get_selection_error(
        make_inventory("darwin", [*software, device_samples.M1_PRO]), browser="chromium"
    )
    glsl_only_inventory = make_inventory(
        "win32",
        [
            device_samples.SWIFTSHADER_WEBGPU,
            device_samples.make_chromium_device_info("glsl", renderer="NVIDIA GeForce RTX 4080"),
        ],
    )
    assert "--target glsl" in get_selection_error(glsl_only_inventory, browser="chromium")


def test_device_filter_that_excludes_a_language_suggests_a_device():
    assert "add --device mesa-llvmpipe-opengl" in get_selection_error(
        make_inventory("linux", [device_samples.NAVI48_RADV, device_samples.LLVMPIPE]), device_filters=["amd"]
    )


def test_chromium_flags_enable_vulkan_only_with_gpu():
    nvidia_flags = select_driver_flags("linux", [RENDER_NODES[0], "/dev/nvidia0"])
    assert {"--enable-features=Vulkan", "--disable-vulkan-surface", "--use-angle=vulkan"} < set(nvidia_flags)
    assert "--enable-dawn-features=vulkan_enable_f16_on_nvidia" in nvidia_flags
    assert {"--enable-features=Vulkan", "--use-angle=gl-egl"} < set(select_driver_flags("linux", RENDER_NODES))
    assert select_driver_flags("linux", []) == ["--use-angle=gl-egl"]
