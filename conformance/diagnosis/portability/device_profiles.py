"""The causes and models of each known device. To update them from a report of the full built-in suite, run:

python -m nanproof.conformance.diagnosis.portability.device_profiles NAME REPORT_DIRECTORY
"""

import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from ....backends.codegen.layout import TARGETS
from ....backends.ir.model import DeviceModel
from ....backends.ir.tree import Expr
from ....backends.job import Language
from ....reports.device import Device
from ....reports.files import read_reports
from ....reports.records import DEVICE_INDEPENDENT_CAUSES, NATIVE, UNEXPLAINED, Report
from ...ops.op import trace_kernel
from ...ops.table import OPS
from ..causes import CAUSE_TEXTS, MODELS, NAME_BY_MODEL
from .emulation import DeviceQuirk

PROFILES_PATH = Path(__file__).with_name("assets") / "devices.json"

_MODEL_BY_NAME = {name: model for model, name in NAME_BY_MODEL.items()}


class DeviceProfile(Struct, frozen=True, omit_defaults=True):
    """The known behavior of one device. Model names are the same as in reports."""

    name: str
    language: Language
    causes: list[str]
    # Model names by built-in. An empty list means that it matches numpy; an omitted built-in is unknown.
    built_ins: dict[str, list[str]]
    compiler: list[str] = []
    id: str = ""
    driver: str = ""
    reported_in: str = ""  # a public source, for a device that was not measured

    @property
    def quirks(self) -> list[DeviceQuirk]:
        builtin_quirks = (
            DeviceQuirk(tuple(_MODEL_BY_NAME[model_name] for model_name in models), name)
            for name, models in self.built_ins.items()
        )
        return [*builtin_quirks, *(DeviceQuirk((_MODEL_BY_NAME[name],)) for name in self.compiler)]

    @property
    def label(self) -> str:
        return f"{self.name} (reported, not measured)" if self.reported_in else self.name

    def matches_device(self, device: Device) -> bool:
        return (self.id, self.driver) == (device.id, device.driver)


@cache
def load_device_profiles() -> list[DeviceProfile]:
    return msgspec.json.decode(PROFILES_PATH.read_bytes(), type=list[DeviceProfile])


@cache
def map_builtins_to_ops(language: Language) -> Mapping[str, str]:
    """Map each built-in that a model affects to the op whose native kernel is a single call of that built-in."""
    modeled_builtins = {name for model in MODELS if model.builtins for name in model.affected_ops}
    op_by_builtin: dict[str, str] = {}
    for op in OPS.values():
        kernel = op.kernels[NATIVE]
        if op.elementwise and language in kernel.languages:
            body = trace_kernel(op, NATIVE, kernel, language, op.get_indexing(((1,),) * len(op.operands), {})).body
            if body.op in modeled_builtins and _has_distinct_parameter_args(body):
                op_by_builtin.setdefault(body.op, op.name)
    return op_by_builtin


def _has_distinct_parameter_args(node: Expr) -> bool:
    return all(arg.op == "parameter" for arg in node.args) and len(set(node.args)) == len(node.args)


def build_device_profile(name: str, report: Report) -> DeviceProfile:
    """Build the profile of the device in `report`.

    A built-in's models come from the case that calls only that built-in, since several models may fit a larger kernel.
    """
    device, results = report.device, {result.id: result for result in report.results}
    target = next(
        candidate for candidate in TARGETS.values() if candidate.language == device.language and not candidate.is_vec4
    )
    models_by_builtin = {}
    for builtin, op in map_builtins_to_ops(target.language).items():
        result = results[f"{op}/{NATIVE}/{target.name}/f32/specials"]
        if UNEXPLAINED not in result.causes:
            models_by_builtin[builtin] = [
                model_name for model_name in result.models if _is_builtin_model(_MODEL_BY_NAME[model_name])
            ]
    fitted_models = {model_name for result in report.results for model_name in result.models}
    compiler_models = [
        NAME_BY_MODEL[model]
        for model in MODELS
        if NAME_BY_MODEL[model] in fitted_models and (model.rewrite or model.uses_f16)
    ]
    observed_causes = {cause for result in report.results for cause in result.causes} - set(DEVICE_INDEPENDENT_CAUSES)
    causes = [cause for cause in CAUSE_TEXTS if cause in observed_causes]
    return DeviceProfile(name, target.language, causes, models_by_builtin, compiler_models, device.id, device.driver)


def _is_builtin_model(model: DeviceModel) -> bool:
    return bool(model.builtins or model.rounding)


def _update_device_profiles(name: str, report_directory: Path) -> None:
    new_profiles = [build_device_profile(name, report) for report in read_reports([report_directory])]
    new_keys = {(profile.name, profile.language) for profile in new_profiles}
    kept_profiles = [profile for profile in load_device_profiles() if (profile.name, profile.language) not in new_keys]
    profiles = sorted([*kept_profiles, *new_profiles], key=lambda profile: (profile.name, profile.language))
    PROFILES_PATH.write_bytes(b"[\n" + b",\n".join(map(msgspec.json.encode, profiles)) + b"\n]\n")


if __name__ == "__main__":
    _update_device_profiles(sys.argv[1], Path(sys.argv[2]))
