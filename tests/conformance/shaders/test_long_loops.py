"""Some driver versions exit long loops early. The verdict must be correct with or without that loop limit."""

import pytest
from support.commands import run_nanproof

from nanproof.conformance.api import DeviceError, assert_agrees, check

pytestmark = pytest.mark.device

# Each loop generates an Inf at iteration 90,000 if `a` is 0, or at iteration 0 if `a` is -90000.
WGSL_LOOP = "var y = 1.0; for (var i = 0; i < n; i++) { y += 1.0 / (a + f32(90000 - i)); }"
GLSL_LOOP = "float y = 1.0; int i = 0; do { y += 1.0 / (a + float(90000 - i)); } while (++i < n);"
WGSL_FUNCTION = {"wgsl": f"fn f(a: f32, n: i32) -> f32 {{ {WGSL_LOOP} return y; }}"}
KERNELS = [
    WGSL_FUNCTION,
    {"glsl": f"float f(float a, int n) {{ {GLSL_LOOP} return y; }}"},
    {
        "wgsl": f"""@group(0) @binding(0) var<uniform> a: f32;
            @group(0) @binding(1) var<uniform> n: i32;
            @group(0) @binding(2) var<storage, read_write> out: array<f32>;
            @compute @workgroup_size(1) fn main() {{ {WGSL_LOOP} out[0] = y; }}""",
        "shapes": [[1]],
    },
    {
        "wgsl": f"""@group(0) @binding(0) var<uniform> a: f32;
            @group(0) @binding(1) var<uniform> n: i32;
            @group(0) @binding(2) var out: texture_storage_2d<rgba16float, write>;
            @compute @workgroup_size(1) fn main() {{ {WGSL_LOOP} textureStore(out, vec2(0), vec4(y)); }}""",
        "shapes": [[1, 1]],
    },
    {"glsl": f"uniform float a; uniform int n; void main() {{ {GLSL_LOOP} gl_FragColor = vec4(y); }}", "shapes": [[1]]},
]


@pytest.mark.parametrize("kernel", KERNELS)
def test_inf_at_iteration_90000_never_passes_check(kernel):
    assert check(**kernel, set={"a": 0, "n": 60_000})
    with pytest.raises((AssertionError, DeviceError), match=r"is not finite|more loop turns"):
        assert_agrees(**kernel, set={"a": 0, "n": [100_000, 5]})


def test_inf_at_iteration_90000_never_passes_sweep(tmp_path):
    text = f"fn f(x: f32) -> f32 {{ let a = 0.0; let n = select(1, 100000, x == 1.0); {WGSL_LOOP} return x + y; }}"
    process = run_nanproof("sweep", "identity", "--wgsl", text, "--dtype", "f16", cwd=tmp_path)
    assert process.returncode == 1 or "more loop turns" in process.stderr


def test_inf_in_a_short_loop_is_diagnosed_when_another_input_loops_long():
    checked = check(**WGSL_FUNCTION, set={"a": -90_000, "n": [5, 100_000]})
    assert checked.failures[0][1].sites[0].event == "inf-born"


def test_correct_kernel_over_the_loop_limit_neither_fails_nor_passes():
    loop = "var y = 0.0; for (var i = 0; i < select(1, 100000, a == 12.25); i++) { y += 1.0; }"
    checked = check(
        wgsl=f"fn f(a: f32) -> f32 {{ {loop} return select(a, 0.0, y > 1.0 && y < 1e5); }}", op="identity", dtype="f32"
    )
    assert not checked.failures
    assert checked.ok != any(result.outcome == "unsupported" for result in checked.reports[0].results)
