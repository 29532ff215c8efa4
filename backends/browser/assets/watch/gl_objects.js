// Remembers what WebGL's objects were made from, where asking would be slow or cannot be done.

const GL = globalThis.WebGL2RenderingContext;
const glImages = new WeakMap(); // by texture or renderbuffer
const glFramebuffers = new WeakMap();
const glPrograms = new WeakMap();
const glLocations = new WeakMap();
const glSettings = new WeakMap(); // by context or texture
let programsMade = 0;

// The formats that hold floats, and whether those are narrower than f32.
const GL_FLOAT_FORMATS = new Map([
  ...["R32F", "RG32F", "RGB32F", "RGBA32F"].map((name) => [GL?.[name], false]),
  ...["R16F", "RG16F", "RGB16F", "RGBA16F", "R11F_G11F_B10F"].map((name) => [GL?.[name], true]),
]);

// Those that have been set, by name: a context's colour mask and pixel storage, or how a texture is sampled.
const settingsOf = (owner) => entryOf(glSettings, owner, () => new Map());

// A texture or a renderbuffer.
class GlImage {
  surfaces = new Map();

  constructor(object, format, width, height, samples = 0) {
    Object.assign(this, { object, format, width, height, samples });
    this.holdsFloats = GL_FLOAT_FORMATS.has(format);
    this.isHalf = Boolean(GL_FLOAT_FORMATS.get(format));
  }

  surface(target = GL.TEXTURE_2D, level = 0, layer = null) {
    return entryOf(this.surfaces, `${target} ${level} ${layer}`, () => new Surface(this, target, level, layer));
  }

  get ranges() {
    return [...this.surfaces.values()].map((surface) => surface.range);
  }
}

// One face, level or layer, which a draw can go to. The watcher holds a texel as four f32s, whatever its format.
class Surface {
  isClean = false; // whether it is known to hold no NaN or Inf

  constructor(image, target, level, layer) {
    Object.assign(this, { image, target, level, layer });
    [this.width, this.height] = [image.width, image.height].map((size) => Math.max(size >> level, 1));
    this.range = { resource: this, start: 0, end: this.width * this.height * 8 };
  }

  get isPlain() {
    const baseLevel = settingsOf(this.image.object).get(GL.TEXTURE_BASE_LEVEL); // texelFetch counts levels from it
    return this.target === GL.TEXTURE_2D && this.level === 0 && this.layer === null && !baseLevel;
  }

  attachTo(gl, framebuffer, attachment) {
    const { image, target, level, layer } = this;
    if (target === GL.RENDERBUFFER) gl.framebufferRenderbuffer(framebuffer, attachment, target, image.object);
    else if (layer === null) gl.framebufferTexture2D(framebuffer, attachment, target, image.object, level);
    else gl.framebufferTextureLayer(framebuffer, attachment, image.object, level, layer);
  }

  texelAt(place) {
    return [(place >>> 3) % this.width, Math.floor((place >>> 3) / this.width)];
  }
}

function boundTexture(gl, target) {
  const bindings = {
    [GL.TEXTURE_2D]: GL.TEXTURE_BINDING_2D,
    [GL.TEXTURE_3D]: GL.TEXTURE_BINDING_3D,
    [GL.TEXTURE_2D_ARRAY]: GL.TEXTURE_BINDING_2D_ARRAY,
  };
  return gl.getParameter(bindings[target] ?? GL.TEXTURE_BINDING_CUBE_MAP);
}

function boundFramebuffer(gl, target) {
  return gl.getParameter(target === GL.READ_FRAMEBUFFER ? GL.READ_FRAMEBUFFER_BINDING : GL.DRAW_FRAMEBUFFER_BINDING);
}

// The surface at one of a framebuffer's attachments, if it has one.
function attachedSurface(framebuffer, attachment) {
  const { object, place } = glFramebuffers.get(framebuffer)?.attached.get(attachment) ?? {};
  return glImages.get(object)?.surface(...place);
}

// By the location of the shader's output. The canvas has none.
function drawnSurfaces(gl) {
  const framebuffer = boundFramebuffer(gl, GL.DRAW_FRAMEBUFFER);
  if (!framebuffer) return [];
  const known = glFramebuffers.get(framebuffer);
  if (!known) throw madeTooEarly();
  return known.drawBuffers.map((attachment) => {
    if (known.attached.get(attachment)?.isMultiview) throw new Unwatchable("drew into a multiview attachment");
    const surface = attachedSurface(framebuffer, attachment);
    const object = known.attached.get(attachment)?.object;
    if (object && !surface && (object instanceof WebGLTexture ? gl.isTexture(object) : gl.isRenderbuffer(object))) throw madeTooEarly();
    return surface;
  });
}

function surfaceToRead(gl) {
  const framebuffer = boundFramebuffer(gl, GL.READ_FRAMEBUFFER);
  return attachedSurface(framebuffer, glFramebuffers.get(framebuffer)?.readBuffer);
}

function forgetImage(object) {
  for (const range of glImages.get(object)?.ranges ?? []) stains.erase(range);
  glImages.delete(object);
}

function defineImage(object, ...facts) {
  if (!object) return;
  forgetImage(object);
  glImages.set(object, new GlImage(object, ...facts));
}

function sizeOfSource(source) {
  const { videoWidth, naturalWidth, displayWidth, width, videoHeight, naturalHeight, displayHeight, height } = source;
  return [videoWidth ?? naturalWidth ?? displayWidth ?? width, videoHeight ?? naturalHeight ?? displayHeight ?? height];
}

// `observe` gets the context and each extension object, once.
function afterExtension(prototype, observe) {
  const observed = new WeakSet();
  afterMethod(prototype, "getExtension", (gl, args, extension) => {
    if (!extension || observed.has(extension)) return;
    observed.add(extension);
    observe(gl, extension);
  });
}

function watchGlObjects() {
  const after = (name, observe) => afterMethod(GL.prototype, name, observe);
  for (const name of ["texImage2D", "texImage3D", "compressedTexImage2D"]) {
    after(name, (gl, [target, level, format, ...rest]) => {
      const [width, height] = rest.length === 3 ? sizeOfSource(rest[2]) : rest;
      if (level === 0) defineImage(boundTexture(gl, target), format, width, height);
    });
  }
  after("copyTexImage2D", (gl, [target, level, format, , , width, height]) => {
    if (level === 0) defineImage(boundTexture(gl, target), format, width, height);
  });
  for (const name of ["texStorage2D", "texStorage3D"]) {
    after(name, (gl, [target, , format, width, height]) => defineImage(boundTexture(gl, target), format, width, height));
  }
  after("renderbufferStorage", (gl, [, ...facts]) => defineImage(gl.getParameter(GL.RENDERBUFFER_BINDING), ...facts));
  after("renderbufferStorageMultisample", (gl, [, samples, ...facts]) => {
    defineImage(gl.getParameter(GL.RENDERBUFFER_BINDING), ...facts, samples);
  });
  for (const name of ["deleteTexture", "deleteRenderbuffer"]) after(name, (_, [object]) => forgetImage(object));

  after("createFramebuffer", (_, args, framebuffer) => {
    const facts = { attached: new Map(), drawBuffers: [GL.COLOR_ATTACHMENT0], readBuffer: GL.COLOR_ATTACHMENT0 };
    if (framebuffer) glFramebuffers.set(framebuffer, facts);
  });
  const bound = (gl, target) => glFramebuffers.get(boundFramebuffer(gl, target));
  const attach = (gl, target, attachment, object, ...place) => bound(gl, target)?.attached.set(attachment, { object, place });
  after("framebufferTexture2D", (gl, [target, attachment, face, texture, level]) => attach(gl, target, attachment, texture, face, level));
  after("framebufferTextureLayer", (gl, [target, attachment, texture, level, layer]) => {
    attach(gl, target, attachment, texture, GL.TEXTURE_3D, level, layer);
  });
  after("framebufferRenderbuffer", (gl, [target, attachment, , object]) => attach(gl, target, attachment, object, GL.RENDERBUFFER));
  afterExtension(GL.prototype, (gl, extension) => {
    afterMethod(extension, "framebufferTextureMultiviewOVR", (_, [target, attachment]) => {
      bound(gl, target)?.attached.set(attachment, { isMultiview: true });
    });
  });
  after("drawBuffers", (gl, [buffers]) => Object.assign(bound(gl, GL.DRAW_FRAMEBUFFER) ?? {}, { drawBuffers: [...buffers] }));
  after("readBuffer", (gl, [readBuffer]) => Object.assign(bound(gl, GL.READ_FRAMEBUFFER) ?? {}, { readBuffer }));
  after("colorMask", (gl, mask) => settingsOf(gl).set(GL.COLOR_WRITEMASK, mask));
  after("pixelStorei", (gl, [name, value]) => settingsOf(gl).set(name, value));
  for (const method of ["texParameteri", "texParameterf"]) {
    after(method, (gl, [target, name, value]) => {
      const texture = boundTexture(gl, target);
      if (texture) settingsOf(texture).set(name, value);
    });
  }

  after("linkProgram", (gl, [program]) => glPrograms.set(program, new GlProgram(gl, program)));
  after("getUniformLocation", (_, [program, name], location) => location && glLocations.set(location, { program, name }));
  after("uniform1i", (_, [location, unit]) => {
    const { program, name } = glLocations.get(location) ?? {};
    glPrograms.get(program)?.units.set(name, Number(unit)).set(`${name}[0]`, Number(unit));
  });
  after("uniform1iv", (_, [location]) => glPrograms.get(glLocations.get(location)?.program)?.units.clear());
  after("useProgram", (gl, [program]) => {
    const isRefused = program && !gl.isContextLost() && gl.getParameter(GL.CURRENT_PROGRAM) !== program;
    if (isRefused) record.problem("used a WebGL program that did not link, or that it had deleted");
  });
  after("deleteProgram", (_, [program]) => Object.assign(glPrograms.get(program) ?? {}, { isDeleted: true }));
}

// Each type of uniform that holds numbers, with the method that sets it.
const GL_SETTERS = new Map();
for (const [scalar, letters] of Object.entries({ FLOAT: "f", INT: "i", BOOL: "i", UNSIGNED_INT: "ui" })) {
  GL_SETTERS.set(GL?.[scalar], `uniform1${letters}v`);
  for (const size of "234") GL_SETTERS.set(GL?.[`${scalar}_VEC${size}`], `uniform${size}${letters}v`);
}
for (const shape of "2 3 4 2x3 2x4 3x2 3x4 4x2 4x3".split(" ")) GL_SETTERS.set(GL?.[`FLOAT_MAT${shape}`], `uniformMatrix${shape}fv`);

function setUniform(gl, location, type, numbers) {
  const setter = GL_SETTERS.get(type) ?? "uniform1iv";
  if (setter.includes("Matrix")) gl[setter](location, false, numbers);
  else gl[setter](location, numbers);
}

class GlProgram {
  units = new Map(); // by name, as asking is slow

  constructor(gl, program) {
    Object.assign(this, { gl, program });
    for (const shader of gl.getAttachedShaders(program) ?? []) {
      const stage = gl.getShaderParameter(shader, GL.SHADER_TYPE) === GL.VERTEX_SHADER ? "vertex" : "fragment";
      this[stage] = gl.getShaderSource(shader);
    }
    const name = this.fragment?.match(/^\s*#define SHADER_NAME +(\S.*)/m) ?? this.fragment?.match(/^\s*#define SHADER_TYPE +(\S.*)/m);
    programsMade++;
    this.label = name?.[1] ?? `program ${programsMade}`;
  }

  get isLinked() {
    return (this.knownLinked ??= this.gl.getProgramParameter(this.program, GL.LINK_STATUS));
  }

  // One for each element of an array. Those in blocks have no location, and are left out.
  get uniforms() {
    if (this.knownUniforms) return this.knownUniforms;
    const { gl, program } = this;
    this.knownUniforms = [];
    for (let index = 0; index < gl.getProgramParameter(program, GL.ACTIVE_UNIFORMS); index++) {
      const { name, type, size } = gl.getActiveUniform(program, index);
      for (let element = 0; element < size; element++) {
        const own = name.replace(/\[0\]$/, `[${element}]`);
        const location = gl.getUniformLocation(program, own);
        if (location) this.knownUniforms.push({ name: own, type, location, isSampler: !GL_SETTERS.has(type) });
      }
    }
    return this.knownUniforms;
  }

  get blocks() {
    return (this.knownBlocks ??= blocksOf(this.gl, this.program));
  }

  // The texture unit of a sampler.
  unitOf(uniform) {
    return entryOf(this.units, uniform.name, () => this.numbersOf(uniform)[0]);
  }

  numbersOf({ location }) {
    const value = this.gl.getUniform(this.program, location);
    return Array.from(value.length ? value : [value], Number);
  }
}
