// Captures a draw as its fragment shader, its uniforms and textures, and the varyings of one quad that fails.

const VARYING = /(?<=^|[;}])(\s*(?:layout\s*\([^)]*\)\s*)?(?:(?:flat|smooth|centroid|invariant)\s+)*(?:in|varying)\s+(?:(?:highp|mediump|lowp)\s+)?)(float|u?int|[iu]?vec[234]|mat[234](?:x[234])?)\s+([^;(){}#]+);/gm;
const DIRECTIVE = /^[ \t]*#(?:.*\\\r?\n)*.*/gm;
const MOST_TEXELS_TRIED = 4096;

function captureDraw(draw, inputs, output, places, kind) {
  const { gl, shader } = draw;
  const tools = toolsOf(gl);
  const given = (name) => inputs[draw.inputs.findIndex((input) => input.name === name)];
  requireCapturable(draw.textures.reduce((sum, { end = 0 }) => sum + 2 * end, 0));
  const parts = draw.textures.map(({ name, resource }) => {
    if (!resource) return { name, width: 1, height: 1, data: Float32Array.of(0, 0, 0, 1) }; // as an empty unit reads
    return { name, width: resource.width, height: resource.height, data: (given(name) ?? tools.read(resource)).words };
  });
  const uniforms = shader.uniforms.filter(({ isSampler }) => !isSampler).map((uniform) => {
    return { name: uniform.name, data: Float64Array.from(given(uniform.name)?.floats ?? shader.numbersOf(uniform)) };
  });
  for (const { name, index, members } of shader.blocks) {
    const contents = given(name)?.words.buffer ?? blockContents(gl, shader.program, index);
    uniforms.push(...members.map((member) => ({ name: member.name, data: numbersOfMember(member, contents) })));
  }
  const texels = Array.from(places.subarray(0, MOST_TEXELS_TRIED), (place) => output.resource.texelAt(place));
  const quad = Borrowed.during(gl, (state) => new VaryingProbe(draw, state).quadAt(texels));
  // Only a store into halves can make an Inf that the shader does not have.
  const half = kind === INF && output.resource.image.isHalf;
  const bytes = sizeOfCapture(parts);
  return { language: "glsl", shader: shader.fragment, location: output.location, half, parts, uniforms, ...quad, bytes };
}

// The app's vertex shader, with a fragment shader that shows whichever varying it is asked for.
class VaryingProbe {
  constructor(draw, state) {
    const { gl, shader } = draw;
    Object.assign(this, { draw, gl, varyings: [] });
    if (!gl.getExtension("EXT_color_buffer_float")) throw new Unwatchable("this device cannot draw into f32");
    const program = state.temporary("Program");
    for (let index = 0; index < gl.getProgramParameter(shader.program, GL.ACTIVE_ATTRIBUTES); index++) {
      const { name } = gl.getActiveAttrib(shader.program, index);
      if (!name.startsWith("gl_")) gl.bindAttribLocation(program, gl.getAttribLocation(shader.program, name), name);
    }
    if (!toolsOf(gl).link(program, shader.vertex, this.fragmentShader(shader.fragment))) {
      throw new Unwatchable("its varyings could not be read");
    }
    state.program(program);
    for (const uniform of shader.uniforms) {
      setUniform(gl, gl.getUniformLocation(program, uniform.name), uniform.type, shader.numbersOf(uniform));
    }
    for (let block = 0; block < gl.getProgramParameter(program, GL.ACTIVE_UNIFORM_BLOCKS); block++) {
      const original = gl.getUniformBlockIndex(shader.program, gl.getActiveUniformBlockName(program, block));
      gl.uniformBlockBinding(program, block, gl.getActiveUniformBlockParameter(shader.program, original, GL.UNIFORM_BLOCK_BINDING));
    }
    this.request = gl.getUniformLocation(program, "nanproof_request");
    state.turnOff(GL.BLEND);
    state.allChannels();
  }

  // It keeps the original's directives, so that the compiler decides which varyings there are. Each one that is there
  // defines a macro. The request is a varying's number, an element, a column, and 0 for its value or 1 or 2 for a slope.
  fragmentShader(original) {
    const text = original.replace(/\/\/.*|\/\*[^]*?\*\//g, " ");
    const isModern = /^\s*#version 300/.test(text);
    const pieces = [...text.matchAll(DIRECTIVE)].map((match) => [match.index, match[0].trim()]);
    const branches = [];
    for (const match of text.matchAll(VARYING)) {
      const [, head, type, declarators] = match;
      const marks = declarators.split(",").map((declarator) => {
        const number = this.varyings.length;
        branches.push(this.branch(number, type, declarator));
        return `#define NANPROOF_${number}`;
      });
      const declaration = `${head.replace(/\b(in|varying)\s+(?!\s*(highp|mediump|lowp))/, "$1 highp ")}${type} ${declarators};`;
      pieces.push([match.index + match[0].length, [declaration, ...marks].join("\n")]);
    }
    const slopes = "if (r.w == 1) value = dFdx(value); if (r.w == 2) value = dFdy(value);";
    return `${pieces.sort((a, b) => a[0] - b[0]).map(([, piece]) => piece).join("\n")}
      uniform highp ivec4 nanproof_request;
      ${isModern ? "out highp vec4 nanproof_color;" : ""}
      void main() {
        highp ivec4 r = nanproof_request;
        highp vec4 value = vec4(0.0);
        if (r.x == -1) value = vec4(gl_FragCoord.zw, float(gl_FrontFacing), 1.0);
        if (r.x == -2) value.xy = gl_PointCoord;
        ${branches.join("\n")}
        ${isModern ? `${slopes} nanproof_color` : "gl_FragColor"} = value;
      }`;
  }

  // Element -1 gives the number of elements.
  branch(number, type, declarator) {
    const [, name, length = "1"] = declarator.match(/(\w+)\s*(?:\[([^\]]*)\])?/);
    const [, first = 1, second] = type.match(/(\d)?(?:x(\d))?$/);
    const isMatrix = type.startsWith("mat");
    const [columns, rows] = isMatrix ? [Number(first), Number(second ?? first)] : [1, Number(first)];
    this.varyings.push({ name, columns, rows });
    const part = `${name}${declarator.includes("[") ? "[nanproof_e]" : ""}${isMatrix ? "[nanproof_c]" : ""}`;
    return `
      #ifdef NANPROOF_${number}
      if (r.x == ${number} && r.y < 0) value.x = float(${length});
      for (int nanproof_e = 0; nanproof_e < int(${length}); nanproof_e++) {
        for (int nanproof_c = 0; nanproof_c < ${columns}; nanproof_c++) {
          if (r.xyz == ivec3(${number}, nanproof_e, nanproof_c)) value = vec4(${part}${", 0.0".repeat(4 - rows)});
        }
      }
      #endif`;
  }

  // Gives a function from a texel to its four numbers.
  show(...request) {
    const { gl, draw } = this;
    return Borrowed.during(gl, (state) => {
      const [surface] = draw.drawAside(state, [[0, GL.RGBA32F]], 0);
      if (this.texel) {
        state.set(GL.SCISSOR_BOX, [...this.texel, 1, 1], (box) => gl.scissor(...box));
        if (!gl.isEnabled(GL.SCISSOR_TEST)) state.undo.push(() => gl.disable(GL.SCISSOR_TEST));
        gl.enable(GL.SCISSOR_TEST);
      }
      gl.uniform4i(this.request, ...request);
      draw.repeat();
      const [x, y, width, height] = this.texel ? [...this.texel, 1, 1] : [0, 0, surface.width, surface.height];
      const floats = new Float32Array(4 * width * height);
      state.readFrom(boundFramebuffer(gl, GL.DRAW_FRAMEBUFFER));
      state.plainPixels("PACK");
      gl.readPixels(x, y, width, height, GL.RGBA, GL.FLOAT, floats);
      return (column, row) => {
        const start = 4 * ((row - y) * width + column - x);
        return [...floats.subarray(start, start + 4)];
      };
    });
  }

  // The other three fragments may lie outside the triangle, so their varyings come from the slopes, as a GPU's do.
  quadAt(texels) {
    const coverage = this.show(-1, 0, 0, 0);
    this.texel = texels.find((texel) => coverage(...texel)[3] === 1);
    if (!this.texel) throw new Unwatchable("it failed only at the edge of a triangle, or in blending");
    const [x, y] = this.texel;
    const at = (...request) => this.show(...request)(x, y);
    const [depth, inverseW, isFront] = coverage(x, y);
    const hasSlopes = /\b(dFd[xy]|fwidth)\b/.test(this.draw.shader.fragment);
    const varyings = this.varyings.flatMap(({ name, columns, rows }, number) => {
      const [length] = at(number, -1, 0, 0);
      const all = (which) => Array.from({ length: length * columns }, (_, n) => at(number, Math.floor(n / columns), n % columns, which).slice(0, rows)).flat();
      const values = all(0);
      const [across, up] = hasSlopes ? [all(1), all(2)] : [[], []];
      const step = (slope, distance) => (distance && slope ? slope * distance : 0);
      const fragment = (n) => values.map((value, i) => value + step(across[i], (n & 1) - (x & 1)) + step(up[i], (n >> 1) - (y & 1)));
      return length ? [{ name, data: Float64Array.from([0, 1, 2, 3].flatMap(fragment)) }] : [];
    });
    const finite = (number) => (Number.isFinite(number) ? number : 0);
    const point = at(-2, 0, 0, 0).slice(0, 2).map(finite);
    return { varyings, texel: [x, y], depth: [depth, inverseW].map(finite), front: isFront === 1, point };
  }
}
