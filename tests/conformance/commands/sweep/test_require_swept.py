"""A sweep that no device ran is not a pass."""

import pytest

from nanproof.backends.errors import DeviceError
from nanproof.conformance.commands.sweep.results import SweepResult, require_completed_sweeps


def make_sweep(dtype, outcome):
    sweep_id = f"abs/native/wgsl-scalar/{dtype}"
    return SweepResult(id=sweep_id, op="abs", kernel="native", target="wgsl-scalar", dtype=dtype, outcome=outcome)


def test_unsupported_sweep_raises_only_if_named_by_id_or_no_other_sweep_ran():
    unsupported, passed = make_sweep("f16", "unsupported"), make_sweep("f32", "pass")
    require_completed_sweeps([unsupported, passed], ["abs"])
    require_completed_sweeps([unsupported, make_sweep("f16", "pass")], [unsupported.id])
    for results, names in [([unsupported, passed], [f"{unsupported.id}/specials", passed.id]), ([unsupported], [])]:
        with pytest.raises(DeviceError, match=f"no device ran {unsupported.id}"):
            require_completed_sweeps(results, names)
