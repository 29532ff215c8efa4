"""Builds device ids from vendor, model and API. An id has no version, so a baseline survives a driver upgrade."""

import re

_VENDOR_PATTERNS = {
    "mesa": r"llvmpipe|softpipe",
    "google": r"swiftshader",
    "nvidia": r"nvidia|geforce|nouveau",
    "amd": r"\bamd\b|\bati\b|radeon|\bradv\b",
    "intel": r"intel",
    "apple": r"apple",
    "qualcomm": r"qualcomm|adreno",
    "arm": r"\barm\b|mali",
    "microsoft": r"microsoft",
}
_VERSION = r"\d+(\.\d+)+"
_IGNORED_TEXT = re.compile(rf"\(.*?\)+|/pcie.*|/sse2|{_VERSION}|\bmesa\b|\bdevice\b|opengl engine")
# A layered driver names the underlying device in parentheses, as in "D3D12 (NVIDIA GeForce RTX 3060)".
_LAYERED_DRIVER = re.compile(r"((?:zink|virgl|d3d12|microsoft direct3d12|virtio-gpu venus)[^(]*)\((.*)\)")
# Mesa puts the chip first in parentheses: "(RADV RENOIR)", "(radeonsi, renoir, LLVM 15.0.7)" or "(ADL GT2)".
_CHIP = re.compile(r" \((?!tm\)|r\))(?:radv |radeonsi,? )?(.*?)(?:[,)]| llvm| aco| drm)")
_SINGLE_CHIP_MODELS = re.compile("iris plus|iris xe max|vega m g[hl]")  # one chip each, despite no model number


def build_device_id(vendor: str, model: str, api: str, pci_device: int = 0) -> str:
    vendor, model = vendor.lower(), model.lower()
    matching_vendors = (name for name, pattern in _VENDOR_PATTERNS.items() if re.search(pattern, f"{model} {vendor}"))
    # On Direct3D, wgpu reports the driver's version as the vendor.
    vendor_name = next(matching_vendors, re.sub(_VERSION, "", vendor))
    layer = ""
    if layered := _LAYERED_DRIVER.fullmatch(model):
        layer, model = layered.groups()
    words = split_words(_IGNORED_TEXT.sub(" ", model))
    if _is_generic_model_name(words):
        if chip := _CHIP.search(model):
            words += split_words(chip[1])
        elif pci_device:
            words.append(f"{pci_device:04x}")
    words = [*split_words(vendor_name), *split_words(_IGNORED_TEXT.sub(" ", layer)), *words]
    return "-".join([*words[:1], *(word for word in words[1:] if word != vendor_name), api])


def split_words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _is_generic_model_name(words: list[str]) -> bool:
    """Return whether `words` name several chips, as "AMD Radeon Graphics" and "Intel UHD Graphics" do."""
    if _SINGLE_CHIP_MODELS.search(" ".join(words)):
        return False
    return words[-1:] in (["graphics"], ["unknown"]) and all(word.isalpha() for word in words)
