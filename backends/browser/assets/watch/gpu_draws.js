// WebGPU's draws are not watched. They are counted, and may take a finding to the screen.

const canvasTextures = new WeakSet();

function renderState(recorded, { label = "", colorAttachments }) {
  const views = [...colorAttachments].flatMap((one) => [one?.view, one?.resolveTarget]).filter(Boolean);
  const textures = views.map((view) => viewOf(view)?.texture).filter(Boolean);
  return { recorded, label, textures, groups: [], vertexBuffers: [], draws: [] };
}

function watchRenderPasses() {
  afterMethod(prototypeOf("GPUCanvasContext"), "getCurrentTexture", (_, args, texture) => canvasTextures.add(texture));
  afterMethod(prototypeOf("GPUDevice"), "createRenderPipelineAsync", (_, args, promise) => record.waitFor(promise));
  afterMethod(prototypeOf("GPUDevice"), "createRenderBundleEncoder", (_, args, encoder) => {
    gpuPasses.set(encoder, renderState(null, { colorAttachments: [] }));
  });
  for (const prototype of ["GPURenderPassEncoder", "GPURenderBundleEncoder"].map(prototypeOf)) {
    onPass(prototype, "setBindGroup", (state, args) => (state.groups[args[0]] = boundGroup(args)));
    onPass(prototype, "setVertexBuffer", (state, [slot, buffer]) => (state.vertexBuffers[slot] = buffer));
    for (const name of ["draw", "drawIndexed", "drawIndirect", "drawIndexedIndirect", "multiDrawIndirect", "multiDrawIndexedIndirect"]) {
      onPass(prototype, name, ({ draws, groups, vertexBuffers }) => {
        draws.push({ groups: [...groups], vertexBuffers: [...vertexBuffers] });
      });
    }
  }
  onPass(prototypeOf("GPURenderBundleEncoder"), "finish", (state, args, bundle) => gpuPasses.set(bundle, state));
  onPass(prototypeOf("GPURenderPassEncoder"), "executeBundles", (state, [bundles]) => {
    const unknownDraws = [{ groups: [], vertexBuffers: [] }]; // of a bundle that was made before the watcher started
    for (const bundle of bundles) state.draws = state.draws.concat(gpuPasses.get(bundle)?.draws ?? unknownDraws);
  });
  onPass(prototypeOf("GPURenderPassEncoder"), "end", (state) => {
    state.recorded.events.push(() => state.textures.map(wholeOf).forEach(eraseUploadStains));
    for (const draw of state.draws) state.recorded.events.push(drawnPass(state, draw));
  });
}

function drawnPass({ label, textures }, { groups, vertexBuffers }) {
  const pass = { api: "webgpu", label, isDraw: true, unseenInputs: [], outputs: textures.map(wholeOf) };
  pass.unexaminedReason = "drew with WebGPU";
  pass.isOnScreen = textures.some((texture) => canvasTextures.has(texture));
  pass.inputs = vertexBuffers.filter(Boolean).map(wholeOf);
  unlessRefused(pass, () => {
    for (const bound of groups.filter(Boolean)) {
      for (const { buffer, offset, size, view } of entriesOf(bound)) {
        if (buffer || view) pass.inputs.push(buffer ? bufferRange(buffer, offset, size) : wholeOf(view.texture));
      }
    }
  });
  return pass;
}
