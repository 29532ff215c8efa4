"""Lists the GPUs that the operating system reports, whether or not a driver can open them."""

import glob
import re
import sys
from collections.abc import Iterable, Sequence

GPU_NODE_PATTERNS = ("/dev/dri/renderD*", "/dev/nvidia[0-9]*")

# By PCI vendor id. Other vendors make display adapters without shader support, for servers and virtual machines.
_GPU_VENDORS = {"10DE": "NVIDIA", "1002": "AMD", "8086": "Intel"}
_VGA_OR_3D = re.compile(r"PCI\\VEN_(\w{4})&DEV_(\w{4})&CC_030[02]")


def list_system_gpus() -> list[str]:
    """Return a name for each GPU. The list is empty on macOS, whose drivers ship with the system."""
    if sys.platform == "win32":
        from .windows import iter_pci_hardware_ids

        return find_gpus_in_pci_devices(iter_pci_hardware_ids())
    return find_gpus_in_nodes(list_gpu_nodes())


def list_gpu_nodes() -> list[str]:
    return sorted(node for pattern in GPU_NODE_PATTERNS for node in glob.glob(pattern))


def find_gpus_in_nodes(nodes: Sequence[str]) -> list[str]:
    """Return one of the Linux device `nodes` per GPU, as a lower bound: an NVIDIA card may have a node of each kind."""
    nvidia_nodes = [node for node in nodes if "nvidia" in node]
    other_nodes = [node for node in nodes if node not in nvidia_nodes]
    return max(nvidia_nodes, other_nodes, key=len)


def find_gpus_in_pci_devices(devices: Iterable[str]) -> list[str]:
    """Return the GPUs among `devices`, given as hardware ids, which Windows reports even without a driver."""
    gpus = []
    for hardware_ids in devices:
        match = _VGA_OR_3D.search(hardware_ids.upper())
        if match and match[1] in _GPU_VENDORS:
            gpus.append(f"{_GPU_VENDORS[match[1]]} {match[1].lower()}:{match[2].lower()}")
    return gpus
