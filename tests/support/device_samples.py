"""Device properties that drivers reported on real machines, from public bug reports and this project's runs.

Where a bug report lacks a field or a driver's entry, a comment says which values were filled in.
"""

from nanproof.backends.browser.devices import BrowserProperties, DeviceProperties, build_device_info
from nanproof.backends.drivers.base import GL_INTERFACE, is_software
from nanproof.backends.drivers.ids import build_device_id
from nanproof.backends.drivers.wgpu_adapters import convert_adapter_info
from nanproof.reports.device import Device


def make_wgpu_device_info(backend, vendor, device, description, vendor_id, device_id, type="DiscreteGPU"):
    info = {"vendor": vendor, "device": device, "description": description, "adapter_type": type}
    return convert_adapter_info(
        info | {"backend_type": backend, "vendor_id": vendor_id, "device_id": device_id}, [], {}, ""
    )


def make_opengl_device_info(interface, vendor, renderer, version):
    return Device(
        id=build_device_id(vendor, renderer, "opengl"),
        name=renderer,
        api="opengl",
        driver=version,
        software=is_software(renderer),
        language="glsl",
        features=[],
        limits={},
        details={GL_INTERFACE: interface},
    )


def make_chromium_device_info(language, **properties):
    return build_device_info(DeviceProperties(language, **properties), BrowserProperties("", {"Chromium": "156"}))


# This project's runs on Debian 12.
LAVAPIPE = make_wgpu_device_info(
    "Vulkan", "llvmpipe", "llvmpipe (LLVM 15.0.6, 256 bits)", "Mesa 22.3.6", 0x10005, 0, "CPU"
)
LLVMPIPE = make_opengl_device_info(
    "EGL", "Mesa/X.org", "llvmpipe (LLVM 15.0.6, 256 bits)", "4.5 (Core Profile) Mesa 22.3.6"
)
SWIFTSHADER_WEBGPU = make_chromium_device_info("wgsl", vendor="google", architecture="swiftshader", fallback=True)
LLVMPIPE_WEBGL2 = make_chromium_device_info(
    "glsl", renderer="ANGLE (Mesa/X.org, llvmpipe (LLVM 15.0.6 256 bits), OpenGL ES 3.2)"
)

# Windows: github.com/gfx-rs/wgpu-native/issues/444. The WGL strings come from its wgpu OpenGL adapter.
RTX_VULKAN = make_wgpu_device_info("Vulkan", "NVIDIA", "NVIDIA GeForce RTX 4080", "565.90", 4318, 9988)
RTX_D3D12 = make_wgpu_device_info("D3D12", "32.0.15.6590", "NVIDIA GeForce RTX 4080", "", 4318, 9988)
WARP = make_wgpu_device_info("D3D12", "10.0.26100.1301", "Microsoft Basic Render Driver", "", 5140, 140, "CPU")
RTX_WGPU_OPENGL = make_wgpu_device_info(
    "OpenGL", "", "NVIDIA GeForce RTX 4080/PCIe/SSE2", "4.6.0 NVIDIA 565.90", 4318, 0, "Unknown"
)
RTX_WGL = make_opengl_device_info(
    "WGL", "NVIDIA Corporation", "NVIDIA GeForce RTX 4080/PCIe/SSE2", "4.6.0 NVIDIA 565.90"
)
# Windows with no driver for its GPU, where WARP is reported as a GPU: github.com/gfx-rs/wgpu/issues/3485.
WARP_REPORTED_AS_GPU = make_wgpu_device_info(
    "D3D12", "", "Microsoft Basic Render Driver", "", 0x1414, 0x8C, "IntegratedGPU"
)
# Windows: github.com/pygfx/wgpu-py/issues/482.
ARC_VULKAN = make_wgpu_device_info(
    "Vulkan", "Intel Corporation", "Intel(R) Arc(TM) A750 Graphics", "Intel driver", 32902, 22177
)
ARC_D3D12 = make_wgpu_device_info("D3D12", "", "Intel(R) Arc(TM) A750 Graphics", "", 32902, 22177)

# Linux, with two GPUs and two Vulkan drivers: github.com/GPUOpen-Drivers/AMDVLK/issues/401. The drivers' names are
# from issue 81 there, and their versions are filled in.
NAVI48_RADV = make_wgpu_device_info("Vulkan", "radv", "AMD Radeon Graphics (RADV GFX1201)", "Mesa 25", 0x1002, 0x7550)
RAPHAEL_RADV = make_wgpu_device_info(
    "Vulkan", "radv", "AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)", "Mesa 25", 0x1002, 0x164E
)
RAPHAEL_AMDVLK = make_wgpu_device_info(
    "Vulkan", "AMD open-source driver", "AMD Radeon Graphics", "2025.Q1", 0x1002, 0x164E
)
# Linux: github.com/nix-community/nixGL/issues/153. RADV's entry for that card is filled in, in RADV's usual form.
RX6600_AMD = make_wgpu_device_info(
    "Vulkan", "AMD proprietary driver", "AMD Radeon RX 6600 XT", "(AMD proprietary shader compiler)", 0x1002, 0x73FF
)
RX6600_RADV = make_wgpu_device_info("Vulkan", "radv", "AMD Radeon RX 6600 XT (RADV NAVI23)", "Mesa 23", 0x1002, 0x73FF)

# A Mac: github.com/pygfx/pygfx/pull/446. GitHub's hosted Macs: github.com/glfw/glfw/issues/2570 for OpenGL, with
# the name that Metal gives Apple's virtual GPU.
M1_PRO = make_wgpu_device_info("Metal", "", "Apple M1 Pro", "", 0, 0, "IntegratedGPU")
PARAVIRTUAL = make_wgpu_device_info("Metal", "", "Apple Paravirtual device", "", 0, 0, "IntegratedGPU")
APPLE_SOFTWARE = make_opengl_device_info("CGL", "Apple Inc.", "Apple Software Renderer", "4.1 APPLE-21")

# A GPU's hardware ids on Windows: github.com/MultiPoolMiner/MultiPoolMiner/issues/2448.
GTX_1070_IDS = (
    r"PCI\VEN_10DE&DEV_1B81&SUBSYS_33021462&REV_A1 PCI\VEN_10DE&DEV_1B81&SUBSYS_33021462 "
    r"PCI\VEN_10DE&DEV_1B81&CC_030000 PCI\VEN_10DE&DEV_1B81&CC_0300"
)
