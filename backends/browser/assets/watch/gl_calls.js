// The WebGL calls that draw, or that move or overwrite what was drawn.

const GL_DRAWS = ["drawArrays", "drawElements", "drawArraysInstanced", "drawElementsInstanced", "drawRangeElements"];
const glFeedback = new WeakMap(); // by context, whether transform feedback is on
const contextsInUse = new WeakSet();

function watchGlCalls() {
  const after = (name, observe) => afterMethod(GL.prototype, name, observe);
  watchDraws(GL.prototype, watchDraw);
  for (const verb of ["begin", "resume"]) after(`${verb}TransformFeedback`, (gl) => glFeedback.set(gl, true));
  for (const verb of ["end", "pause"]) after(`${verb}TransformFeedback`, (gl) => glFeedback.set(gl, false));

  after("clear", (gl, [mask]) => mask & GL.COLOR_BUFFER_BIT && overwritten(gl, knownTargets(gl)));
  after("clearBufferfv", (gl, [buffer, location]) => buffer === GL.COLOR && overwritten(gl, [knownTargets(gl)[location]]));
  for (const name of ["texSubImage2D", "texSubImage3D", "generateMipmap"]) {
    after(name, (gl, [target]) => overwritten(gl, glImages.get(boundTexture(gl, target))?.surfaces.values() ?? []));
  }
  after("texSubImage2D", (gl, [target, level, x, y, ...rest]) => {
    const surface = stains.exist && glImages.get(boundTexture(gl, target))?.surface(target, level);
    const [width, height] = rest.length === 3 ? sizeOfSource(rest[2]) : rest;
    const isOutside = ([column, row]) => column < x || column >= x + width || row < y || row >= y + height;
    if (surface) stains.erase(surface.range, (place) => isOutside(surface.texelAt(place)));
  });
  for (const name of ["texImage2D", "texSubImage2D", "texImage3D", "texSubImage3D"]) {
    after(name, (gl, [target, ...rest]) => {
      const image = glImages.get(boundTexture(gl, target));
      const data = image?.holdsFloats && rest.find(ArrayBuffer.isView);
      if (!data) return;
      if (target === GL.TEXTURE_2D) checkGlUpload(gl, name, image.surface(target, rest[0]), data, rest[rest.indexOf(data) + 1] ?? 0);
      else if (copyValues(data, data.BYTES_PER_ELEMENT === 2 ? ALL_F16 : ALL_F32).nonFinite().length) givenNonFinite.add(image);
    });
  }
  after("blitFramebuffer", (gl, args) => args[8] & GL.COLOR_BUFFER_BIT && copied(gl, knownTargets(gl), !boundFramebuffer(gl, GL.DRAW_FRAMEBUFFER)));
  for (const name of ["copyTexImage2D", "copyTexSubImage2D"]) {
    after(name, (gl, [target, level]) => copied(gl, [glImages.get(boundTexture(gl, target))?.surface(target, level)]));
  }
  after("copyTexSubImage3D", (gl, [target, level, , , layer]) => {
    copied(gl, [glImages.get(boundTexture(gl, target))?.surface(GL.TEXTURE_3D, level, layer)]);
  });
  after("readPixels", (gl, args) => {
    record.changed();
    if (stains.exist) pixelsRead(gl, args);
  });
  after("getBufferSubData", (gl, [target, offset, array, start = 0, length]) => {
    const buffer = stains.exist && getBoundBuffer(gl, target);
    if (!buffer) return;
    const unit = array.BYTES_PER_ELEMENT ?? 1;
    const range = bufferRange(buffer, offset, length ? length * unit : array.byteLength - start * unit);
    stains.noteIgnored(range);
    findings.reachAll(stains.within(range), "read");
  });
  after("copyBufferSubData", (gl, [readTarget, writeTarget, readOffset, writeOffset, size]) => {
    if (!stains.exist) return;
    const [source, destination] = [readTarget, writeTarget].map((target) => getBoundBuffer(gl, target));
    if (source && destination) stains.copy(bufferRange(source, readOffset, size), bufferRange(destination, writeOffset, size));
  });
  after("deleteBuffer", (_, [buffer]) => stains.erase(wholeOf(buffer)));
}

function getBoundBuffer(gl, target) {
  const names = ["ARRAY", "ELEMENT_ARRAY", "COPY_READ", "COPY_WRITE", "PIXEL_PACK", "PIXEL_UNPACK", "TRANSFORM_FEEDBACK", "UNIFORM"];
  const name = names.find((one) => GL[`${one}_BUFFER`] === target);
  return name && gl.getParameter(GL[`${name}_BUFFER_BINDING`]);
}

// Extensions have draws of their own, such as multiDrawArraysWEBGL.
function watchDraws(prototype, watch) {
  for (const name of GL_DRAWS) replaceMethod(prototype, name, (gl, args, call) => watch(gl, () => call(args)));
  afterExtension(prototype, (gl, extension) => {
    for (const name in extension) {
      if (/^(multiDraw|draw)(Arrays|Elements)/.test(name)) replaceMethod(extension, name, (_, own, call) => watch(gl, () => call(own)));
    }
  });
}

function watchForLoss(gl) {
  if (contextsInUse.has(gl)) return;
  contextsInUse.add(gl);
  gl.canvas.addEventListener("webglcontextlost", () => {
    glTools.delete(gl);
    glSettings.delete(gl);
    record.problem("lost its WebGL context");
  });
}

function knownTargets(gl) {
  return glFramebuffers.has(boundFramebuffer(gl, GL.DRAW_FRAMEBUFFER)) ? orNone(() => drawnSurfaces(gl)) : [];
}

function orNone(find) {
  try {
    return find();
  } catch (error) {
    if (!(error instanceof Unwatchable)) throw error;
    return [];
  }
}

// The app may have put anything there. A stain is checked against the surface whenever it is read, so here it is enough
// to drop those that are surely gone.
function overwritten(gl, surfaces) {
  for (const surface of [...surfaces].filter(Boolean)) {
    surface.isClean = false;
    if (!stains.touching(surface.range).length || glFeedback.get(gl)) continue;
    if (!surface.image.holdsFloats || !toolsOf(gl).isDirty(surface)) stains.erase(surface.range);
  }
}

// The stains that a surface still has.
function checkedStains(gl, surface) {
  if (!surface || !stains.touching(surface.range).length) return [];
  if (surface.image.holdsFloats) stains.check(surface.range, toolsOf(gl).read(surface));
  return stains.within(surface.range);
}

// A copy may shift, scale or resolve. So the NaN and Inf that it leaves are taken to be those that it was given.
function copied(gl, targets, isOnScreen = false) {
  const carried = checkedStains(gl, surfaceToRead(gl));
  overwritten(gl, targets);
  if (isOnScreen) findings.reachAll(carried, "drawn");
  for (const target of targets.filter(Boolean)) {
    const values = carried.length && target.image.holdsFloats && toolsOf(gl).read(target);
    if (values) stains.check(target.range, values);
    for (const { finding, isFinite } of carried) {
      if (values && !isFinite) stains.addValues(finding, target.range, values, values.nonFinite());
      else addPresumed({ outputs: [target.range] }, [finding]);
    }
  }
}

function pixelsRead(gl, [x, y, width, height, format, type, destination, start = 0]) {
  const surface = surfaceToRead(gl);
  const channels = { [GL.RED]: 1, [GL.RG]: 2, [GL.RGB]: 3 }[format] ?? 4;
  const rowLength = settingsOf(gl).get(GL.PACK_ROW_LENGTH) || width;
  const indexOf = (place) => {
    const [column, row] = surface.texelAt(place);
    const isInside = column >= x && column < x + width && row >= y && row < y + height && (place >>> 1) % 4 < channels;
    return isInside ? ((row - y) * rowLength + column - x) * channels + ((place >>> 1) % 4) : -1;
  };
  const read = checkedStains(gl, surface).flatMap((stain) => {
    const inside = stain.places ? stain.only((place) => indexOf(place) >= 0) : stain;
    if (inside.isEmpty) stain.finding.wasIgnored = true;
    return inside.isEmpty ? [] : [inside];
  });
  if (typeof destination !== "number") return readIntoArray(read, indexOf, destination, start, rowLength * channels);
  const size = type === GL.FLOAT ? 4 : 2;
  const range = bufferRange(gl.getParameter(GL.PIXEL_PACK_BUFFER_BINDING), destination, height * rowLength * channels * size);
  stains.erase(range);
  for (const stain of read) stains.add(stain.movedTo(range, (place) => range.start + (indexOf(place) * size) / 2));
}

// A tensor seldom fills its texture's last row, so libraries read it whole and at once cut the array short. If the
// findings lie in that row, they have reached the app only if it does not cut them off.
function readIntoArray(read, indexOf, array, start, rowLength) {
  const indicesOf = (stain) => Array.from(stain.places ?? [0], (place) => start + indexOf(place));
  const isInLastRow = (stain) => stain.places && indicesOf(stain).every((index) => index >= array.length - rowLength);
  findings.reachAll(read.filter((stain) => !isInLastRow(stain)), "read");
  const last = read.filter((stain) => isInLastRow(stain) && !stain.finding.isClosed);
  if (!last.length) return;
  let kept = array.length;
  const cutters = ["subarray", "slice"];
  for (const name of cutters) {
    const value = (from, to, ...rest) => {
      const isCut = from === 0 && to > array.length - rowLength && to < array.length;
      if (isCut) kept = to;
      return Object.getPrototypeOf(array)[name].call(array, from, to, ...rest);
    };
    Object.defineProperty(array, name, { value, configurable: true });
  }
  // The array no longer depends on the texture, whose stains may be gone by then.
  const held = last.map((stain) => stain.movedTo(wholeOf(array), (place) => start + indexOf(place)));
  for (const stain of held) stains.add(stain);
  record.beforePublishing(() => {
    for (const name of cutters) delete array[name];
    const range = { resource: array, start: 0, end: kept };
    stains.noteIgnored(range);
    findings.reachAll(stains.within(range), "read");
    stains.erase(wholeOf(array));
  });
}

// WebGL 1 is not watched. Its draws are only counted.
function countWebGl1() {
  watchDraws(prototypeOf("WebGLRenderingContext"), (gl, call) => {
    guarded(() => record.countUnexaminedPass("drew with WebGL 1"));
    call();
  });
}
