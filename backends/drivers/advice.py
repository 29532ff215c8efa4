"""Installation advice for a missing driver, by platform and language."""

from ..job import Language

_WINDOWS_GPU_ADVICE = "install the GPU's driver from its vendor"
_MACOS_ADVICE = "run on a Mac, or in a virtual machine that has Apple's paravirtual GPU"

_SOFTWARE_ADVICE = {
    ("linux", "wgsl"): "install a Vulkan driver and its loader (on Debian or Ubuntu: libvulkan1 mesa-vulkan-drivers)",
    ("linux", "glsl"): "install an OpenGL driver with EGL (on Debian or Ubuntu: libegl1 libgl1 libgl1-mesa-dri)",
    ("win32", "wgsl"): "use Windows 10 or later, which has Direct3D 12 in software",
    ("win32", "glsl"): "Windows has no OpenGL 3.3 without a GPU, so use --browser chromium",
    ("darwin", "wgsl"): _MACOS_ADVICE,
    ("darwin", "glsl"): _MACOS_ADVICE,
}
_CONTAINER_ADVICE = "in a container with an NVIDIA GPU, set NVIDIA_DRIVER_CAPABILITIES=all"
_GPU_ADVICE = {
    ("linux", "wgsl"): f"install the GPU's Vulkan driver and its loader (libvulkan1 on Debian); {_CONTAINER_ADVICE}",
    ("linux", "glsl"): f"install the GPU's OpenGL driver with EGL (libegl1 libgl1 on Debian); {_CONTAINER_ADVICE}",
    ("win32", "wgsl"): _WINDOWS_GPU_ADVICE,
    ("win32", "glsl"): f"{_WINDOWS_GPU_ADVICE}, and run in a desktop session, as a service may get no OpenGL",
    ("darwin", "wgsl"): "run as a user who is logged in to the desktop",
    ("darwin", "glsl"): "run as a user who is logged in to the desktop",
}


def get_driver_advice(platform: str, language: Language, *, has_gpu: bool) -> str:
    advice = _GPU_ADVICE if has_gpu else _SOFTWARE_ADVICE
    return advice.get((platform, language), advice["linux", language])
