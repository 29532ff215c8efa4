// One of the app's draws, as the pass that follow.js asks for. It is examined at once, while its state is still bound.

const MARKER_TEXEL = [0.3, 0.3, 0.3, 0.3];
const SAMPLING = ["MIN_FILTER", "MAG_FILTER", "WRAP_S", "WRAP_T"].map((name) => GL?.[`TEXTURE_${name}`]);
const SAMPLER_TARGETS = new Map([
  [GL?.SAMPLER_2D, GL?.TEXTURE_2D],
  [GL?.SAMPLER_3D, GL?.TEXTURE_3D],
  [GL?.SAMPLER_2D_ARRAY, GL?.TEXTURE_2D_ARRAY],
  [GL?.SAMPLER_CUBE, GL?.TEXTURE_CUBE_MAP],
]);

function hasOcclusionQuery(gl) {
  return [GL.ANY_SAMPLES_PASSED, GL.ANY_SAMPLES_PASSED_CONSERVATIVE].some((query) => gl.getQuery(query, GL.CURRENT_QUERY));
}

class Draw {
  api = "webgl2";
  inputs = [];
  outputs = [];
  textures = []; // every 2-D one that it samples, floats or not
  unseenInputs = [];

  // `repeat` makes the app's call again.
  constructor(gl, repeat) {
    Object.assign(this, { gl, repeat, number: record.nextNumber() });
    this.program = gl.getParameter(GL.CURRENT_PROGRAM);
    this.shader = glPrograms.get(this.program);
    this.label = this.shader?.label ?? "";
  }

  findOutputs() {
    const { gl } = this;
    this.surfaces = drawnSurfaces(gl);
    this.isOnScreen = !boundFramebuffer(gl, GL.DRAW_FRAMEBUFFER);
    if (this.isOnScreen && gl.drawingBufferFormat === GL.RGBA16F) throw new Unwatchable("drew into a canvas of floats");
    this.surfaces.forEach((surface, location) => {
      const name = this.surfaces.length > 1 ? `output ${location}` : "its target";
      if (surface) this.outputs.push({ ...surface.range, name, location, holdsFloats: surface.image.holdsFloats });
    });
    this.writesFloats = this.outputs.some((output) => output.holdsFloats) && !gl.isEnabled(GL.RASTERIZER_DISCARD);
  }

  // NaN and Inf do not survive conversion to any other format, so only float targets can be examined.
  findUnexaminedReason() {
    if (this.gl.isEnabled(GL.RASTERIZER_DISCARD)) return "drew with WebGL2's RASTERIZER_DISCARD";
    if (this.isOnScreen) return "drew to a WebGL2 canvas";
    if (!this.outputs.length) return "drew with WebGL2 and no colour target";
    if (!this.outputs.every((output) => output.holdsFloats)) return "drew into a normalized or integer WebGL2 target";
    return undefined;
  }

  // The watcher's own draws would be seen by a query, and cannot be made during transform feedback.
  requireWatchable() {
    const { gl, shader } = this;
    if (!shader) throw madeTooEarly();
    if (!shader.isLinked) throw new Unwatchable("used a program that did not link");
    if (shader.isDeleted) throw new Unwatchable("used a program that had been deleted");
    if (hasOcclusionQuery(gl)) throw new Unwatchable("were inside an occlusion query");
  }

  // It is asked once for each surface, as the answer is slow.
  requireComplete() {
    const surfaces = this.outputs.map((output) => output.resource);
    if (surfaces.every((surface) => surface.wasDrawnTo)) return;
    const isComplete = this.gl.checkFramebufferStatus(GL.DRAW_FRAMEBUFFER) === GL.FRAMEBUFFER_COMPLETE;
    if (!isComplete) throw new Unwatchable("were refused by the device, as their framebuffer was not complete");
    for (const surface of surfaces) surface.wasDrawnTo = true;
  }

  // Blending can overflow where the shader does not. That shows only against a target that was clean.
  countBefore() {
    const isBlended = this.gl.isEnabled(GL.BLEND);
    for (const output of this.outputs.filter((one) => one.holdsFloats)) {
      output.wasClean = output.resource.isClean || (isBlended && !toolsOf(this.gl).isDirty(output.resource));
    }
  }

  countAfter() {
    for (const output of this.outputs) output.isDirty = output.holdsFloats && toolsOf(this.gl).isDirty(output.resource);
  }

  findInputs() {
    const { gl, shader } = this;
    for (const uniform of shader.uniforms.filter(({ type }) => SAMPLER_TARGETS.has(type))) {
      const unit = shader.unitOf(uniform);
      const image = Borrowed.during(gl, (state) => {
        state.unit(unit);
        return glImages.get(boundTexture(gl, SAMPLER_TARGETS.get(uniform.type)));
      });
      if (uniform.type !== GL.SAMPLER_2D) this.unseenInputs.push(...(image?.ranges ?? []));
      else this.textures.push({ ...image?.surface().range, name: uniform.name, unit, image });
      this.hasUnseenExcuse ||= givenNonFinite.has(image);
    }
    this.inputs = this.textures.filter(({ image }) => image?.holdsFloats);
    for (const { image, resource } of this.inputs) this.unseenInputs.push(...image.ranges.filter((range) => range.resource !== resource));
  }

  // A uniform or a block of them is an input too, if it is not finite.
  load() {
    const tools = toolsOf(this.gl);
    const inputs = this.inputs.map((input) => (input.loaded = tools.read(input.resource)));
    for (const uniform of this.shader.uniforms.filter(({ isSampler, name }) => !isSampler && !NAMES_A_CONSTANT.test(name))) {
      const numbers = this.shader.numbersOf(uniform);
      if (numbers.every(Number.isFinite)) continue;
      inputs.push(new Values(Float32Array.from(numbers).buffer, ALL_F32));
      this.inputs.push({ ...wholeOf(uniform), name: uniform.name, uniform, loaded: inputs.at(-1) });
    }
    for (const block of this.shader.blocks) {
      const loaded = new Values(blockContents(this.gl, this.program, block.index), block.layout);
      if (!loaded.nonFinite().length) continue;
      inputs.push(loaded);
      this.inputs.push({ ...wholeOf(block), name: block.name, block, loaded });
    }
    if (this.writesFloats) this.outputs = this.outputs.filter((output) => output.holdsFloats);
    else this.outputs = [{ ...wholeOf(this.outputs[0]?.resource), name: "its target", location: 0 }];
    const outputs = this.writesFloats ? this.outputs.map((output) => tools.read(output.resource)) : this.rerun(inputs);
    return { inputs, outputs };
  }

  wrote(output, again, place) {
    return this.outputs[output].wasClean || again.classAt(place) !== FINITE;
  }

  rerun(inputs) {
    const { gl } = this;
    return Borrowed.during(gl, (state) => {
      const targets = this.outputs.map(({ location, resource }) => [location, this.writesFloats ? resource.image.format : GL.RGBA8]);
      const surfaces = this.drawAside(state, targets, this.outputs[0].resource?.image.samples ?? 0);
      Borrowed.during(gl, (bound) => {
        this.inputs.forEach((input, i) => inputs[i] !== input.loaded && this.substitute(bound, input, inputs[i]));
        this.repeat();
      });
      return surfaces.map((surface) => toolsOf(gl).read(surface, this.writesFloats ? ALL_F32 : NO_FLOATS));
    });
  }

  // Sends draws to new targets of the same size, each given as a location and a format. They have a depth buffer of
  // their own, since the app's has changed. So they also get the fragments that other meshes hid.
  drawAside(state, targets, samples) {
    const { gl } = this;
    const { width = gl.drawingBufferWidth, height = gl.drawingBufferHeight } = this.surfaces.find(Boolean) ?? {};
    state.drawTo(state.temporary("Framebuffer"));
    const attach = (attachment, format) => {
      const object = state.temporary("Renderbuffer");
      state.set(GL.RENDERBUFFER_BINDING, object, (one) => gl.bindRenderbuffer(GL.RENDERBUFFER, one));
      gl.renderbufferStorageMultisample(GL.RENDERBUFFER, samples, format, width, height);
      const surface = new GlImage(object, format, width, height, samples).surface(GL.RENDERBUFFER);
      surface.attachTo(gl, GL.DRAW_FRAMEBUFFER, attachment);
      return surface;
    };
    const buffers = [];
    for (const [location] of targets) buffers[location] = GL.COLOR_ATTACHMENT0 + location;
    gl.drawBuffers(Array.from(buffers, (buffer) => buffer ?? GL.NONE));
    const surfaces = targets.map(([location, format]) => attach(buffers[location], format));
    const depthTest = gl.isEnabled(GL.DEPTH_TEST) && gl.getParameter(GL.DEPTH_FUNC);
    if (depthTest) attach(GL.DEPTH_ATTACHMENT, GL.DEPTH_COMPONENT24);
    if (depthTest === GL.EQUAL) state.set(GL.DEPTH_FUNC, GL.LEQUAL, (one) => gl.depthFunc(one));
    Borrowed.during(gl, (clearing) => {
      clearing.turnOff(GL.SCISSOR_TEST);
      clearing.allChannels();
      for (const [location] of targets) gl.clearBufferfv(GL.COLOR, location, MARKER_TEXEL);
      if (!depthTest) return;
      clearing.set(GL.DEPTH_WRITEMASK, true, (one) => gl.depthMask(one));
      gl.clearBufferfv(GL.DEPTH, 0, [depthTest === GL.GREATER || depthTest === GL.GEQUAL ? 0 : 1]);
    });
    return surfaces;
  }

  substitute(state, { uniform, block, unit, resource, loaded }, values) {
    const { gl } = this;
    if (block) return substituteBlock(state, this.program, block.index, values);
    if (uniform) {
      setUniform(gl, uniform.location, uniform.type, values.floats);
      state.undo.push(() => setUniform(gl, uniform.location, uniform.type, loaded.floats));
      return;
    }
    state.unit(unit);
    state.texture(state.temporary("Texture"));
    state.plainPixels("UNPACK");
    const { image, width, height } = resource;
    gl.texImage2D(GL.TEXTURE_2D, 0, image.isHalf ? GL.RGBA16F : GL.RGBA32F, width, height, 0, GL.RGBA, GL.FLOAT, values.floats);
    const sampling = settingsOf(image.object);
    for (const name of SAMPLING.filter((one) => sampling.has(one))) gl.texParameteri(GL.TEXTURE_2D, name, sampling.get(name));
    const sampler = gl.getParameter(GL.SAMPLER_BINDING); // which overrides those
    const filter = sampler ? gl.getSamplerParameter(sampler, GL.TEXTURE_MIN_FILTER) : sampling.get(GL.TEXTURE_MIN_FILTER);
    if (filter !== GL.NEAREST && filter !== GL.LINEAR) gl.generateMipmap(GL.TEXTURE_2D);
  }

  capture(inputs, output, places, kind) {
    return captureDraw(this, inputs, this.outputs[output], places, kind);
  }
}

// `call` makes the app's own draw.
function watchDraw(gl, call) {
  if (gl.isContextLost()) {
    guarded(() => record.countUnexaminedPass("drew on a lost WebGL context"));
    return call();
  }
  const draw = guarded(() => beforeDraw(gl, call));
  call();
  if (draw) guarded(() => afterDraw(draw));
}

function beforeDraw(gl, call) {
  const draw = new Draw(gl, call);
  watchForLoss(gl);
  unlessRefused(draw, () => {
    if (glFeedback.get(gl)) throw new Unwatchable("used transform feedback");
    draw.findOutputs();
    draw.unexaminedReason = draw.findUnexaminedReason();
    if (draw.writesFloats || !draw.shader?.isLinked) draw.requireWatchable();
    if (!draw.writesFloats) return;
    draw.requireComplete();
    draw.countBefore();
  });
  return draw;
}

function afterDraw(draw) {
  unlessRefused(draw, () => {
    if (draw.refusal) return;
    if (draw.writesFloats) draw.countAfter();
    if (stains.exist || draw.outputs.some((output) => output.isDirty)) draw.findInputs();
  });
  if (draw.refusal) {
    for (const { resource } of draw.outputs) resource.isClean = false;
    return record.countPass(draw);
  }
  if (draw.writesFloats) {
    runNow(follow(draw));
  } else if (canDrawAside(draw)) {
    if (stains.exist) checkDrawnUploads(draw);
    runNow(follow(draw));
  } else {
    presumeDrawn(draw, draw.inputs);
  }
  presumeDrawn(draw, draw.unseenInputs);
  if (draw.gl.isContextLost()) draw.unexaminedReason = "drew on a lost WebGL context";
  record.countPass(draw);
}

// For a draw with no floats to write, which is run again into one target of bytes.
function canDrawAside(draw) {
  if (!stains.exist) return true;
  const formats = [GL.RGBA, GL.RGB, GL.RGBA8, GL.RGB8, GL.SRGB8_ALPHA8, GL.R8, GL.RG8, GL.RGB10_A2];
  const isPlain = draw.outputs.length === 1 && !draw.outputs[0].location && formats.includes(draw.outputs[0].resource.image.format);
  unlessRefused(draw, () => draw.requireWatchable());
  return (draw.isOnScreen || isPlain) && !draw.refusal && !draw.gl.isEnabled(GL.RASTERIZER_DISCARD);
}
