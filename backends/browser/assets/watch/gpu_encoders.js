// Notes what the app encodes, and puts the watcher's own dispatches around each of the app's.

const gpuEncoders = new WeakMap(); // by command encoder, and then by its command buffer
const gpuPasses = new WeakMap(); // the state of each compute pass, render pass and bundle

// The events of one command encoder, which count only once it is submitted.
class Recorded {
  events = [];
  pages = [];

  constructor(queue) {
    this.queue = queue;
  }

  pageWithRoom() {
    if (!(this.pages.at(-1)?.used <= PAGE_BYTES - NOTE_BYTES)) this.pages.push(this.queue.counter.takePage());
    return this.pages.at(-1);
  }
}

function onEncoder(name, observe) {
  afterMethod(prototypeOf("GPUCommandEncoder"), name, (encoder, args, result) => {
    if (gpuEncoders.has(encoder)) observe(gpuEncoders.get(encoder), args, result);
  });
}

function watchGpuEncoders() {
  onEncoder("finish", (recorded, args, buffer) => gpuEncoders.set(buffer, recorded));
  onEncoder("beginComputePass", (recorded, [descriptor], pass) => {
    gpuPasses.set(pass, { recorded, label: descriptor?.label, groups: [], hasOurGroup: [] });
  });
  onEncoder("beginRenderPass", (recorded, [descriptor], pass) => gpuPasses.set(pass, renderState(recorded, descriptor)));
  watchGpuCopies();
  watchComputePasses();
  watchRenderPasses();
}

function onPass(prototype, name, observe) {
  afterMethod(prototype, name, (pass, args, result) => gpuPasses.has(pass) && observe(gpuPasses.get(pass), args, result));
}

function boundGroup([, group, offsets = [], start, length]) {
  return group && { group, offsets: start === undefined ? [...offsets] : [...offsets.subarray(start, start + length)] };
}

function watchComputePasses() {
  const prototype = prototypeOf("GPUComputePassEncoder");
  onPass(prototype, "setPipeline", (state, [pipeline]) => Object.assign(state, { pipeline, hasOurPipeline: false }));
  onPass(prototype, "setBindGroup", (state, args) => {
    state.groups[args[0]] = boundGroup(args);
    state.hasOurGroup[args[0]] = false;
  });
  onPass(prototype, "setImmediates", (state, [offset, data, start = 0, length]) => {
    const unit = data.BYTES_PER_ELEMENT ?? 1;
    const size = length === undefined ? data.byteLength - start * unit : length * unit;
    const all = new Uint8Array(Math.max(offset + size, state.immediates?.length ?? 0));
    all.set(state.immediates ?? []);
    all.set(new Uint8Array(data.buffer ?? data, (data.byteOffset ?? 0) + start * unit, size), offset);
    state.immediates = all;
  });
  const grids = { dispatchWorkgroups: ([x, y = 1, z = 1]) => [x, y, z], dispatchWorkgroupsIndirect: (args) => args };
  for (const [name, gridOf] of Object.entries(grids)) {
    replaceMethod(prototype, name, (pass, args, call) => {
      const state = gpuPasses.get(pass);
      if (!state) return call(args);
      const dispatch = guarded(() => beforeDispatch(pass, state, gridOf(args)));
      guarded(() => restoreComputeState(pass, state));
      call(args);
      if (dispatch) guarded(() => afterDispatch(pass, state, dispatch));
    });
  }
}

function beforeDispatch(pass, state, grid) {
  const dispatch = new Dispatch(state, grid);
  state.recorded.events.push(dispatch);
  unlessRefused(dispatch, () => {
    dispatch.findBindings();
    if (!dispatch.outputs.length || !dispatch.hasWorkBefore) return;
    state.hasOurPipeline = state.hasOurGroup[0] = true;
    dispatch.encodeBefore(state.recorded.queue.counter, pass);
  });
  return dispatch;
}

function afterDispatch(pass, state, dispatch) {
  if (dispatch.refusal || !dispatch.outputs.length) return;
  state.hasOurPipeline = true;
  state.hasOurGroup = Array(SOURCES_AT_ONCE).fill(true);
  unlessRefused(dispatch, () => dispatch.encodeAfter(state.recorded.queue.counter, pass, state.recorded.pageWithRoom()));
}

function unlessRefused(pass, work) {
  try {
    work();
  } catch (error) {
    if (!(error instanceof Unwatchable)) throw error;
    pass.refusal = error;
  }
}

// Most apps set both anew for each dispatch, so they are put back only when needed.
function restoreComputeState(pass, state) {
  if (state.hasOurPipeline) pass.setPipeline(state.pipeline);
  state.groups.forEach((bound, number) => {
    if (bound && state.hasOurGroup[number]) pass.setBindGroup(number, bound.group, bound.offsets);
  });
  state.hasOurPipeline = false;
  state.hasOurGroup = [];
}
