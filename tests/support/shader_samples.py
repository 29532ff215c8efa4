"""Shaders in the styles of real projects, with bugs at known lines."""

SOFTMAX_WGSL = """\
#ifdef HALF
enable f16;
#define T f16
#else
#define T f32
#endif
struct Params { columns: u32, scale: f32, unused: vec3f }
@group(0) @binding(0) var<storage, read_write> src: array<T>;
@group(0) @binding(1) var<storage, read_write> dst: array<T>;
@group(1) @binding(0) var<uniform> params: Params;
var<workgroup> shared_values: array<f32, THREADS>;

fn across_threads(thread: u32, mine: f32, is_sum: bool) -> f32 {
  workgroupBarrier();
  shared_values[thread] = mine;
  workgroupBarrier();
  var all = shared_values[0];
  for (var i = 1u; i < THREADS; i++) {
    if (is_sum) { all += shared_values[i]; } else { all = max(all, shared_values[i]); }
  }
  return all;
}

@compute @workgroup_size(THREADS)
fn rows(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let start = group.x * params.columns;
  var top = LOWEST;
  for (var i = thread; i < params.columns; i += THREADS) { top = max(top, f32(src[start + i]) * params.scale); }
  top = across_threads(thread, top, false);
  var total = 0.0;
  for (var i = thread; i < params.columns; i += THREADS) { total += exp(f32(src[start + i]) * params.scale - top); }
  let inverse = 1.0 / across_threads(thread, total, true);
  for (var i = thread; i < params.columns; i += THREADS) {
    dst[start + i] = T(exp(f32(src[start + i]) * params.scale - top) * inverse);
  }
}
"""
SOFTMAX_LAUNCH = {
    "op": "softmax",
    "shapes": [[4, 11]],
    "workgroups": 4,
    "set": {"params.columns": 11, "params.*": 1, "src": "-3e38..3e38"},
}
LOWEST_F32 = "-0x1.fffffep+127"

COMMON_GLSL = """\
#define INVERSE_PI 0.3183099
#define unit(x) clamp(x, 0.0, 1.0)
float squared(const in float x) { return x * x; }
vec3 squared(const in vec3 x) { return x * x; }
"""
LIGHTS_GLSL = """\
#include <common>
struct Surface { vec3 normal; vec3 colour; float roughness; sampler2D unread; };
float lobe(const in float roughness, const in float cosine) {
  float spread = squared(roughness);
  float below = squared(cosine) * (spread - 1.0) + 1.0;
  return INVERSE_PI * spread / squared(below);
}
float highlight(vec3 light, vec3 eye, vec3 normal) {
  vec3 between = normalize(light + eye);
  return unit(dot(normal, between));
}
#ifdef BUMPS
vec3 flat_normal(vec3 position) {
#else
vec3 flat_normal(vec3 position, float unused) {
#endif
  return normalize(cross(dFdx(position), dFdy(position)));
}
"""

BLUR_GLSL = """\
precision highp float;
varying vec2 place;
uniform sampler2D image, weights;
uniform struct Grade { vec3 tint; float gain; } grade;
void main() {
  vec3 colour = texture2D(image, place).rgb * grade.tint;
  gl_FragColor = vec4(colour * grade.gain / texture2D(weights, place).r, 1.0);
}
"""
