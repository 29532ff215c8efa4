// The watcher's own draws: they count a surface's NaNs and infinities, or read it. The app's state is always put back.

const TILE = 16; // one fragment looks at a square of this many texels a side
const MOST_SPARE_TEXELS = 2 ** 24;

const COVERING_SHADER = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0); }`;

const toolShader = (body) => `#version 300 es
precision highp float;
precision highp int;
uniform highp sampler2D source;
uniform uint serial;
out uvec4 result;
void main() { ivec2 at = ivec2(gl_FragCoord.xy); ${body} }`;

// Both work on bits, and draw into integers, so that no driver can drop a NaN on the way.
const TOOL_SHADERS = {
  read: toolShader("result = floatBitsToUint(texelFetch(source, at, 0));"),
  count: toolShader(`
    ivec2 end = min((at + 1) * ${TILE}, textureSize(source, 0));
    uvec4 found = uvec4(0u);
    for (int y = at.y * ${TILE}; y < end.y; y++) {
      for (int x = at.x * ${TILE}; x < end.x; x++) {
        found += uvec4(equal(floatBitsToUint(texelFetch(source, ivec2(x, y), 0)) & 0x7f800000u, uvec4(0x7f800000u)));
      }
    }
    result = uvec4(2u * serial + uint(found != uvec4(0u)));`),
};

// Changes a context's state for a while.
class Borrowed {
  undo = [];

  static during(gl, work) {
    const borrowed = new Borrowed(gl);
    try {
      return work(borrowed);
    } finally {
      for (const step of borrowed.undo.reverse()) step();
    }
  }

  constructor(gl) {
    this.gl = gl;
  }

  set(name, value, apply) {
    const old = this.gl.getParameter(name);
    if (old === value) return;
    apply(value);
    this.undo.push(() => apply(old));
  }

  turnOff(...capabilities) {
    for (const capability of capabilities.filter((one) => this.gl.isEnabled(one))) {
      this.gl.disable(capability);
      this.undo.push(() => this.gl.enable(capability));
    }
  }

  program(program) {
    this.set(GL.CURRENT_PROGRAM, program, (one) => this.gl.useProgram(one));
  }

  drawTo(framebuffer) {
    this.set(GL.DRAW_FRAMEBUFFER_BINDING, framebuffer, (one) => this.gl.bindFramebuffer(GL.DRAW_FRAMEBUFFER, one));
  }

  readFrom(framebuffer) {
    this.set(GL.READ_FRAMEBUFFER_BINDING, framebuffer, (one) => this.gl.bindFramebuffer(GL.READ_FRAMEBUFFER, one));
  }

  unit(unit) {
    this.set(GL.ACTIVE_TEXTURE, GL.TEXTURE0 + unit, (one) => this.gl.activeTexture(one));
  }

  texture(texture) {
    this.set(GL.TEXTURE_BINDING_2D, texture, (one) => this.gl.bindTexture(GL.TEXTURE_2D, one));
  }

  // For a setting that is remembered, as to ask for it would wait for the device.
  reset(name, apply) {
    const settings = settingsOf(this.gl);
    if (!settings.has(name)) return;
    const old = settings.get(name);
    settings.delete(name);
    apply(null);
    this.undo.push(() => {
      settings.set(name, old);
      apply(old);
    });
  }

  allChannels() {
    this.reset(GL.COLOR_WRITEMASK, (mask) => this.gl.colorMask(...(mask ?? [true, true, true, true])));
  }

  // `direction` is PACK or UNPACK.
  plainPixels(direction) {
    const { gl } = this;
    const buffer = GL[`PIXEL_${direction}_BUFFER`];
    this.set(GL[`PIXEL_${direction}_BUFFER_BINDING`], null, (one) => gl.bindBuffer(buffer, one));
    for (const ending of ["ROW_LENGTH", "SKIP_PIXELS", "SKIP_ROWS", "FLIP_Y_WEBGL", "PREMULTIPLY_ALPHA_WEBGL"]) {
      const name = GL[`${direction}_${ending}`];
      this.reset(name, (value) => gl.pixelStorei(name, value ?? 0));
    }
  }

  // Gives an object that is deleted at the end. `kind` is such as Texture.
  temporary(kind, ...args) {
    const object = this.gl[`create${kind}`](...args);
    this.undo.push(() => this.gl[`delete${kind}`](object));
    return object;
  }
}

const glTools = new WeakMap();
const toolsOf = (gl) => entryOf(glTools, gl, () => new GlTools(gl));

class GlTools {
  programs = new Map();
  spares = new Map(); // textures, each with a framebuffer, by format and size
  spareTexels = 0;
  serial = 0;

  constructor(gl) {
    this.gl = gl;
    this.vertexArray = gl.createVertexArray();
    this.sampler = gl.createSampler();
    for (const filter of [GL.TEXTURE_MIN_FILTER, GL.TEXTURE_MAG_FILTER]) gl.samplerParameteri(this.sampler, filter, GL.NEAREST);
    const unmasked = gl.getExtension("WEBGL_debug_renderer_info");
    const [vendor, renderer] = ["VENDOR", "RENDERER"].map((name) => gl.getParameter(unmasked?.[`UNMASKED_${name}_WEBGL`] ?? GL[name]));
    record.devices.set(renderer, { language: "glsl", vendor, renderer });
  }

  isDirty(surface) {
    const size = [surface.width, surface.height].map((side) => Math.ceil(side / TILE));
    this.serial = (this.serial % 2 ** 30) + 1;
    const words = this.run("count", surface, ...size);
    // Without this call's serial, the words are zeros or an earlier result, and say nothing about the surface.
    if (words.some((word) => word >>> 1 !== this.serial)) throw new Unwatchable("drew in a state that blocked the watcher's own draw");
    surface.isClean = !words.some((word) => word & 1);
    return !surface.isClean;
  }

  read(surface, layout = ALL_F32) {
    return new Values(this.run("read", surface, surface.width, surface.height).buffer, layout);
  }

  run(name, surface, width, height) {
    const { gl } = this;
    const { program, source, serial } = entryOf(this.programs, name, () => this.tool(name));
    const words = new Uint32Array(4 * width * height);
    if (this.spareTexels > MOST_SPARE_TEXELS) this.dropSpares();
    Borrowed.during(gl, (state) => {
      state.turnOff(GL.SCISSOR_TEST, GL.RASTERIZER_DISCARD, GL.CULL_FACE, GL.BLEND);
      state.allChannels();
      const texture = surface.isPlain ? surface.image.object : this.plainCopy(surface);
      const { framebuffer } = this.spare(GL.RGBA32UI, width, height);
      const unit = gl.getParameter(GL.ACTIVE_TEXTURE) - GL.TEXTURE0;
      state.drawTo(framebuffer);
      state.readFrom(framebuffer);
      state.program(program);
      state.texture(texture);
      state.set(GL.SAMPLER_BINDING, this.sampler, (one) => gl.bindSampler(unit, one));
      state.set(GL.VERTEX_ARRAY_BINDING, this.vertexArray, (one) => gl.bindVertexArray(one));
      state.set(GL.VIEWPORT, [0, 0, width, height], (one) => gl.viewport(...one));
      state.plainPixels("PACK");
      gl.uniform1i(source, unit);
      gl.uniform1ui(serial, this.serial);
      gl.drawArrays(GL.TRIANGLES, 0, 3);
      gl.readPixels(0, 0, width, height, GL.RGBA_INTEGER, GL.UNSIGNED_INT, words);
    });
    return words;
  }

  tool(name) {
    const program = this.gl.createProgram();
    if (!this.link(program, COVERING_SHADER, TOOL_SHADERS[name])) throw new Unwatchable("were on a context that refused the watcher's shaders");
    return { program, source: this.gl.getUniformLocation(program, "source"), serial: this.gl.getUniformLocation(program, "serial") };
  }

  link(program, vertex, fragment) {
    const { gl } = this;
    for (const [stage, text] of [[GL.VERTEX_SHADER, vertex], [GL.FRAGMENT_SHADER, fragment]]) {
      const shader = gl.createShader(stage);
      gl.shaderSource(shader, text);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      gl.deleteShader(shader); // it lasts as long as the program
    }
    gl.linkProgram(program);
    return gl.getProgramParameter(program, GL.LINK_STATUS);
  }

  // Of a renderbuffer, or of a cube's face, a level or a layer.
  plainCopy(surface) {
    const { gl } = this;
    const { width, height } = surface;
    const copy = this.spare(surface.image.format, width, height);
    Borrowed.during(gl, (state) => {
      state.readFrom(state.temporary("Framebuffer"));
      state.drawTo(copy.framebuffer);
      surface.attachTo(gl, GL.READ_FRAMEBUFFER, GL.COLOR_ATTACHMENT0);
      gl.blitFramebuffer(0, 0, width, height, 0, 0, width, height, GL.COLOR_BUFFER_BIT, GL.NEAREST);
    });
    return copy.texture;
  }

  spare(format, width, height) {
    const { gl } = this;
    const make = (state) => {
      const [texture, framebuffer] = [gl.createTexture(), gl.createFramebuffer()];
      state.texture(texture);
      state.drawTo(framebuffer);
      gl.texStorage2D(GL.TEXTURE_2D, 1, format, width, height);
      gl.framebufferTexture2D(GL.DRAW_FRAMEBUFFER, GL.COLOR_ATTACHMENT0, GL.TEXTURE_2D, texture, 0);
      this.spareTexels += width * height;
      return { texture, framebuffer };
    };
    return entryOf(this.spares, `${format} ${width} ${height}`, () => Borrowed.during(gl, make));
  }

  dropSpares() {
    for (const { texture, framebuffer } of this.spares.values()) {
      this.gl.deleteFramebuffer(framebuffer);
      this.gl.deleteTexture(texture);
    }
    this.spares.clear();
    this.spareTexels = 0;
  }
}
