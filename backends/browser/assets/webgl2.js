// Runs GLSL jobs through WebGL2. The job format is described in job.py.
// Values stay in typed arrays, since a JavaScript number does not keep a NaN's bits.

const GL_FORMATS = {
  r32f: ["R32F", "RED", "FLOAT"],
  rgba32f: ["RGBA32F", "RGBA", "FLOAT"],
  r16f: ["R16F", "RED", "HALF_FLOAT"],
  rgba16f: ["RGBA16F", "RGBA", "HALF_FLOAT"],
  r32i: ["R32I", "RED_INTEGER", "INT"],
  rgba32i: ["RGBA32I", "RGBA_INTEGER", "INT"],
  rgba8: ["RGBA8", "RGBA", "UNSIGNED_BYTE"],
};
const GL_ARRAYS = { FLOAT: Float32Array, HALF_FLOAT: Uint16Array, INT: Int32Array, UNSIGNED_BYTE: Uint8Array };
const CANARY = { format: "rgba8", width: 1, height: 1, data: Uint8Array.of(1, 2, 3, 4) };

function describeContext(gl) {
  const unmasked = gl.getExtension("WEBGL_debug_renderer_info");
  return {
    language: "glsl",
    vendor: gl.getParameter(unmasked?.UNMASKED_VENDOR_WEBGL ?? gl.VENDOR),
    renderer: gl.getParameter(unmasked?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER),
  };
}

class WebGl2 {
  static async open() {
    const canvas = globalThis.document?.createElement("canvas") ?? new OffscreenCanvas(1, 1);
    const gl = canvas.getContext("webgl2", { antialias: false, depth: false, powerPreference: "high-performance" });
    if (!gl) throw new Error("this browser offers no WebGL2");
    return new WebGl2(gl);
  }

  constructor(gl) {
    this.gl = gl;
    this.programs = new RecentCache((compiled) => gl.deleteProgram(compiled.program));
    gl.getExtension("EXT_color_buffer_float");
    gl.getExtension("EXT_color_buffer_half_float");
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
    gl.pixelStorei(gl.PACK_ALIGNMENT, 1);
    gl.disable(gl.DITHER);
    gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
    this.canary = this.texture(CANARY);
    this.facts = {
      ...describeContext(gl),
      features: ["pack-half"], // part of GLSL ES 3.00
      limits: {
        "max-texture-size": gl.getParameter(gl.MAX_TEXTURE_SIZE),
        "max-texture-image-units": gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS),
      },
    };
  }

  close() {
    this.gl.getExtension("WEBGL_lose_context")?.loseContext();
  }

  // A context is told late that it is lost, and until then it reads back zeros with no error.
  isAlive() {
    const { gl } = this;
    const pixel = new Uint8Array(4);
    this.attach(this.canary);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, pixel);
    return pixel.every((byte, i) => byte === CANARY.data[i]);
  }

  execute(job) {
    const { gl } = this;
    const passes = [...job.setup, ...job.passes];
    const programs = passes.map((pass) => this.programs.get(pass.vertex_shader + pass.shader, () => this.compile(pass)));
    const textures = new Map(job.resources.map((resource) => [resource.name, this.texture(resource)]));
    try {
      passes.forEach((pass, number) => this.draw(pass, programs[number], textures));
      const outputs = job.read.map((name) => this.read(textures.get(name)));
      const errors = [];
      for (let code; errors.length < 8 && (code = gl.getError()); ) errors.push(code);
      if (errors.includes(gl.OUT_OF_MEMORY)) throw noMemoryFor(job);
      if (errors.length) throw new Error(`WebGL reported the error 0x${errors[0].toString(16)}`);
      if (!this.isAlive()) throw new Error("WebGL read back nothing");
      return outputs;
    } finally {
      for (const { handle } of textures.values()) gl.deleteTexture(handle);
    }
  }

  compile(pass) {
    const { gl } = this;
    const program = gl.createProgram();
    const shaders = [[gl.VERTEX_SHADER, pass.vertex_shader], [gl.FRAGMENT_SHADER, pass.shader]].map(([stage, text]) => {
      const shader = gl.createShader(stage);
      gl.shaderSource(shader, text.replace(/^#version \d+ core/, "#version 300 es")); // the only one that WebGL2 has
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      gl.deleteShader(shader); // it lasts as long as the program
      return shader;
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const failed = shaders.filter((shader) => !gl.getShaderParameter(shader, gl.COMPILE_STATUS));
      const log = failed.map((shader) => gl.getShaderInfoLog(shader)).join("") || gl.getProgramInfoLog(program);
      gl.deleteProgram(program);
      throw new Refusal("rejected", String(log).replaceAll("\0", "").trim());
    }
    const locations = new RecentCache();
    return { program, locate: (name) => locations.get(name, () => gl.getUniformLocation(program, name)) };
  }

  texture(resource) {
    const { gl } = this;
    const { width, height } = resource;
    const [storage, channels, type] = GL_FORMATS[resource.format];
    const handle = gl.createTexture();
    const contents = viewAs(GL_ARRAYS[type], contentsOf(resource));
    gl.bindTexture(gl.TEXTURE_2D, handle);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl[storage], width, height, 0, gl[channels], gl[type], contents);
    // The default, LINEAR, smears NaN.
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return { ...resource, handle };
  }

  attach({ handle }) {
    const { gl } = this;
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, handle, 0);
  }

  draw(pass, { program, locate }, textures) {
    const { gl } = this;
    const output = textures.get(pass.output);
    this.attach(output);
    if (gl.checkFramebufferStatus(gl.FRAMEBUFFER) !== gl.FRAMEBUFFER_COMPLETE) {
      const size = `${output.width}×${output.height}`;
      throw new Refusal("unsupported", `needs to draw into a ${size} ${output.format} texture, which the device refused`);
    }
    gl.useProgram(program);
    pass.inputs.forEach((name, unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, textures.get(name).handle);
      gl.uniform1i(locate(`in${unit}`), unit);
    });
    for (const uniform of pass.uniforms) setUniform(gl, locate(uniform.name), uniform);
    gl.viewport(0, 0, output.width, output.height);
    gl.drawArrays(pass.primitive === "points" ? gl.POINTS : gl.TRIANGLES, 0, pass.grid[0]);
  }

  read(texture) {
    const { gl } = this;
    const { format, width, height } = texture;
    const [, channels, type] = GL_FORMATS[format];
    const bytes = new Uint8Array(sizeOf(texture));
    this.attach(texture);
    const readsAsStored =
      format.match(/rgba(8|32)/) ||
      (gl.getParameter(gl.IMPLEMENTATION_COLOR_READ_FORMAT) === gl[channels] &&
        gl.getParameter(gl.IMPLEMENTATION_COLOR_READ_TYPE) === gl[type]);
    if (readsAsStored) {
      gl.readPixels(0, 0, width, height, gl[channels], gl[type], viewAs(GL_ARRAYS[type], bytes));
      return bytes;
    }
    // Four 32-bit values a texel is the one form that every device must offer.
    const wide = new Uint32Array(4 * width * height);
    const [, wideChannels, wideType] = GL_FORMATS[type === "INT" ? "rgba32i" : "rgba32f"];
    gl.readPixels(0, 0, width, height, gl[wideChannels], gl[wideType], new GL_ARRAYS[wideType](wide.buffer));
    const isHalf = type === "HALF_FLOAT";
    const stored = viewAs(isHalf ? Uint16Array : Uint32Array, bytes);
    const stride = channels.startsWith("RED") ? 4 : 1;
    for (let i = 0; i < stored.length; i++) stored[i] = isHalf ? halfBits(wide[i * stride]) : wide[i * stride];
    return bytes;
  }
}

function setUniform(gl, location, { type, data }) {
  if (type.startsWith("mat")) return gl[`uniformMatrix${type.slice(3)}fv`](location, false, viewAs(Float32Array, data));
  const width = type.match(/vec(\d)/)?.[1] ?? 1;
  if (type.startsWith("u")) return gl[`uniform${width}uiv`](location, viewAs(Uint32Array, data));
  if (type.match(/^[ib]/)) return gl[`uniform${width}iv`](location, viewAs(Int32Array, data));
  return gl[`uniform${width}fv`](location, viewAs(Float32Array, data));
}

// Undoes the widening of an f16 to f32, which is exact.
function halfBits(bits) {
  const sign = (bits >>> 16) & 0x8000;
  const exponent = (bits >>> 23) & 0xff;
  const mantissa = bits & 0x7fffff;
  if (exponent === 0xff) return sign | 0x7c00 | (mantissa && (mantissa >>> 13 || 0x200));
  if (exponent > 112) return sign | ((exponent - 112) << 10) | (mantissa >>> 13);
  return exponent > 102 ? sign | ((mantissa | 0x800000) >>> (126 - exponent)) : sign;
}
