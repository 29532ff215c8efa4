// A softmax with one workgroup for each row. It is wrong for a row whose values are all very low.
struct Params { columns: u32 }

@group(0) @binding(0) var<storage> logits: array<f32>;
@group(0) @binding(1) var<storage, read_write> weights: array<f32>;
@group(0) @binding(2) var<uniform> params: Params;
var<workgroup> partial: array<f32, THREADS>;

fn across_threads(thread: u32, mine: f32, is_sum: bool) -> f32 {
  workgroupBarrier();
  partial[thread] = mine;
  workgroupBarrier();
  var all = partial[0];
  for (var i = 1u; i < THREADS; i++) {
    if (is_sum) { all += partial[i]; } else { all = max(all, partial[i]); }
  }
  return all;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = group.x * params.columns;
  var top = -1e30;
  for (var i = thread; i < params.columns; i += THREADS) { top = max(top, logits[row + i]); }
  top = across_threads(thread, top, false);
  var total = 0.0;
  for (var i = thread; i < params.columns; i += THREADS) { total += exp(logits[row + i] - top); }
  let inverse = 1.0 / across_threads(thread, total, true);
  for (var i = thread; i < params.columns; i += THREADS) {
    weights[row + i] = exp(logits[row + i] - top) * inverse;
  }
}
