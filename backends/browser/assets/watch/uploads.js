// NaN that no examined pass generated. Apps upload NaN as a sentinel and leave it in pooled memory, so it is a finding
// only if it is still NaN when the app reads it back or draws it.

const MAX_UPLOAD_CHECKS_PER_PROGRAM = 16; // each check reads the whole target, and the draw stays unexamined anyway
const uploadCheckCounts = new WeakMap();

class UploadFinding extends Finding {
  isUpload = true;

  // `source` is the first pass that propagated the NaN, or an upload call, whose `number` is 0.
  constructor(source, outputName, values, places, inputs = []) {
    const facts = { ...nameOf(source), origin: "upload", output: outputName, count: places.length, inputs };
    super(source, NAN, { ...facts, floats: values.summary().floats });
    this.shader ??= source.label;
  }

  get isUsed() {
    return Boolean(this.end);
  }

  get isReported() {
    return this.isUsed || Boolean(this.doubt);
  }
}

const findNaNs = (values, places = values.nonFinite()) => places.filter((place) => values.classAt(place) === NAN);

// Returns the NaN among `places` of `values`, the contents of `range`, that belong to no finding.
function findUnattributedNaNs(range, values, places) {
  const rangeStains = stains.within(range);
  // A closed finding leaves its NaN unstained, and a presumed stain has no places.
  if (findings.isRed || rangeStains.some((stain) => !stain.places)) return [];
  const stainedPlaces = new Set(rangeStains.flatMap((stain) => Array.from(stain.places)));
  return findNaNs(values, places).filter((place) => !stainedPlaces.has(place + range.start));
}

// Records the NaN that an examined pass wrote, did not generate, and took from no finding. Returns whether there is any.
function recordPropagatedNaNs({ pass, inputs, outputs, fresh }) {
  const placesByOutput = pass.outputs.map((output, o) => findUnattributedNaNs(output, outputs[o], fresh[o]));
  const index = placesByOutput.findIndex((places) => places.length);
  if (index < 0) return false;
  const { name, isInVectors } = pass.outputs[index];
  const finding = new UploadFinding(pass, name, outputs[index], placesByOutput[index], inputSummaries(pass, inputs));
  finding.isInVectors = isInVectors;
  findings.add(finding);
  pass.outputs.forEach((output, o) => stains.addValues(finding, output, outputs[o], placesByOutput[o]));
  return true;
}

// `method` of `api` has just filled `range` with `values`.
function recordUploadedNaNs(api, method, range, values) {
  // Apps also put integers into a Float32Array, through another view.
  const isFloat = (place) => values.sizeAt(place) !== 4 || !isSmallNegativeInteger(values.words[place >>> 1]);
  const places = findUnattributedNaNs(range, values, values.nonFinite().filter(isFloat));
  if (!places.length) return;
  const finding = new UploadFinding({ api, number: 0, label: method }, "the destination", values, places);
  findings.add(finding);
  stains.addValues(finding, range, values, places);
}

// For a write that cannot be examined, after which the NaN in `range` may be gone.
function eraseUploadStains(range) {
  for (const stain of stains.touching(range).filter(({ finding }) => finding.isUpload)) stains.remove(stain);
}

// `method` has just uploaded the typed array `data`, from index `start`, to `surface`.
function checkGlUpload(gl, method, surface, data, start) {
  const texels = data.subarray(start, start + 4 * surface.width * surface.height); // `data` may be a whole wasm heap
  const hasNaN = data.BYTES_PER_ELEMENT === 2 ? findNaNs(copyValues(texels, ALL_F16)).length : texels.includes(NaN);
  if (!hasNaN || !surface.isPlain || glFeedback.get(gl) || hasOcclusionQuery(gl)) return;
  if (glPrograms.get(gl.getParameter(GL.CURRENT_PROGRAM))?.isDeleted) return; // it could not be made current again
  recordUploadedNaNs("webgl2", method, surface.range, toolsOf(gl).read(surface));
}

// Returns a copy of `size` bytes of `data` from `byteOffset`, as Values.
function copyValues(data, layout, byteOffset = 0, size = data.byteLength - byteOffset) {
  const bytes = new Uint8Array(roundUp(size, 4));
  bytes.set(new Uint8Array(data.buffer ?? data, (data.byteOffset ?? 0) + byteOffset, size));
  return new Values(bytes.buffer, layout);
}

// A buffer has no type, so the type of the array decides whether its bits are floats.
function getFloatLayout(array) {
  return { Float32Array: ALL_F32, Float16Array: ALL_F16 }[array[Symbol.toStringTag]];
}

// For a WebGL draw into 8-bit colours. It has drawn an uploaded NaN if its fragment outputs, before conversion, hold
// fewer NaN once that one is replaced.
function checkDrawnUploads(draw) {
  const checkCount = uploadCheckCounts.get(draw.shader) ?? 0;
  const uploads = findingsIn(draw.inputs, (stain) => stain.finding.isUpload);
  if (!uploads.length || checkCount >= MAX_UPLOAD_CHECKS_PER_PROGRAM) return;
  if (!draw.gl.getExtension("EXT_color_buffer_float")) return;
  uploadCheckCounts.set(draw.shader, checkCount + 1);
  const nanCount = countFragmentNaNs(draw, []);
  if (!nanCount) return;
  const inputs = draw.inputs.map((input) => toolsOf(draw.gl).read(input.resource));
  for (const finding of uploads) {
    const getStains = (i) => stains.within(draw.inputs[i]).filter((stain) => stain.finding === finding);
    const getPlaces = (values, i) => findNaNs(values, getStains(i).flatMap((stain) => Array.from(stain.places)));
    const replaced = withStandIns(inputs, getPlaces, SMALL_STAND_IN).map((values, i) => values !== inputs[i] && values);
    if (countFragmentNaNs(draw, replaced) < nanCount) findings.reach(new Stain(finding, wholeOf(null), [], [], false), "drawn");
  }
}

// `replacements` has Values at the index of each input to replace.
function countFragmentNaNs(draw, replacements) {
  return Borrowed.during(draw.gl, (state) => {
    const [surface] = draw.drawAside(state, [[0, GL.RGBA32F]], 0);
    state.turnOff(GL.BLEND);
    Borrowed.during(draw.gl, (bound) => {
      replacements.forEach((values, i) => values && draw.substitute(bound, draw.inputs[i], values));
      draw.repeat();
    });
    return findNaNs(toolsOf(draw.gl).read(surface)).length;
  });
}
