// Decides what one pass did with NaN and Inf, in the same way for both APIs.
//
// Counts cannot tell a stale value from a fresh one, or padding from data. So a pass that has NaN or Inf about it is
// *examined*: its own shader runs again, on copies of its inputs in which some values have finite stand-ins.
//
// A pass has:
//   number, label, api    for the report
//   shader                any object that stands for its shader
//   inputs, outputs       ranges with names. An output has `isDirty` if it holds NaN or Inf, and `input` if it is read.
//   hasUnseenExcuse       whether the app put NaN or Inf in an input that the watcher cannot copy
//   signature             the same for passes that have NaN and Inf at the same places, if that is known
//   load()                gives the Values of its inputs and of its outputs
//   rerun(inputs)         gives the Values of its outputs, which start full of a finite marker
//   wrote(output, again, place)   whether it wrote a float there, given that output of a rerun
//   capture(inputs, output, places, kind)   gives what a case file needs
// The last four may throw Unwatchable.

const MOST_FINDINGS_IN_A_PASS = 8;
const MOST_PASSES_FOLLOWED = 200; // for a finding that is known to be used
const MOST_EXAMINED_ONCE_RED = 16; // for each shader, as an app whose state is NaN would crawl
const MOST_HARMLESS_SIGNATURES = 4096;
const SMALL_STAND_IN = 0.5;
const LARGE_STAND_IN = 900;

const harmlessSignatures = new Set();
const givenNonFinite = new WeakSet(); // textures that are not plain 2-D, if the app uploaded NaN or Inf to them
const examinedOnceRed = new WeakMap();

function* follow(pass) {
  const isCarrier = stains.exist && findingsIn(pass.inputs, (stain) => !stain.finding.isUpload).length > 0;
  if (isCarrier || pass.outputs.some((output) => output.isDirty)) {
    try {
      if (isCarrier || needsExamining(pass)) yield* examine(pass);
    } catch (error) {
      if (!(error instanceof Unwatchable)) throw error;
      if (pass.outputs.some((output) => output.isDirty)) pass.unexaminedReason = error.message;
      presume(pass, findingsIn(pass.inputs));
    }
  } else {
    for (const output of pass.outputs) stains.erase(output);
  }
  findings.closeSpent();
}

function needsExamining(pass) {
  if (pass.outputs.some((output) => stains.within(output).length)) return true;
  if (harmlessSignatures.has(pass.signature)) return false;
  if (!findings.isRed) return true;
  const times = examinedOnceRed.get(pass.shader) ?? 0;
  examinedOnceRed.set(pass.shader, times + 1);
  if (times >= MOST_EXAMINED_ONCE_RED) throw new Unwatchable("held NaN or Inf long after the first finding");
  return true;
}

function findingsIn(ranges, wanted = () => true) {
  return [...new Set(ranges.flatMap((range) => stains.within(range).filter(wanted).map((stain) => stain.finding)))];
}

// With no way to examine a pass, all that it wrote may depend on all that it read.
function presume(pass, carried) {
  for (const output of pass.outputs) {
    if (output.isDirty) eraseUploadStains(output);
    else stains.erase(output);
  }
  addPresumed(pass, carried);
}

// For a pass that makes a picture, and cannot be run again. It is taken to use what it binds, unless that may be padding.
function presumeDrawn(pass, ranges) {
  for (const stain of ranges.flatMap((range) => stains.within(range))) {
    if (stain.places && !stain.isFinite && !stain.isTail && !stain.isInLastLanes) stain.finding.wasTaken = true;
  }
  addPresumed(pass, findingsIn(ranges));
}

function addPresumed(pass, carried) {
  for (const finding of carried.filter((one) => !one.isUpload)) {
    finding.doubt = "unfollowed";
    for (const output of pass.outputs) {
      const isKnown = stains.touching(output).some((stain) => stain.finding === finding && !stain.places);
      if (!isKnown) stains.add(new Stain(finding, output));
    }
    if (pass.isOnScreen) findings.reach(new Stain(finding, wholeOf(null)), "drawn");
  }
}

function* examine(pass) {
  // NaN straight from an upload call is reported at the first pass that propagates it, whose inputs have names.
  const isExact = (stain) => stain.places && stain.finding.facts.number > 0;
  if (!findingsIn(pass.inputs, isExact).length && !pass.outputs.some((output) => output.isDirty)) {
    return presume(pass, findingsIn(pass.inputs));
  }
  const { inputs, outputs } = yield pass.load();
  pass.inputs.forEach((input, i) => stains.check(input, inputs[i]));
  const carried = findingsIn(pass.inputs, isExact);
  const presumed = [...findingsIn(pass.inputs, (stain) => !stain.places), ...carried.splice(MOST_FINDINGS_IN_A_PASS)];
  const again = yield pass.rerun(inputs);
  const fresh = outputs.map((values, o) => values.nonFinite().filter((place) => pass.wrote(o, again[o], place)));
  const run = { pass, inputs, outputs, again, fresh };

  const births = [];
  for (const kind of [NAN, INF]) births.push(...(yield* findBirth(run, kind)));
  if (births.length && pass.hasUnseenExcuse) throw new Unwatchable("took NaN or Inf from a texture that is not plain 2-D");
  if (births.some(({ born }) => born.every((places, o) => !places.length || pass.outputs[o].mayHoldFloats))) {
    throw new Unwatchable("stored as integers what may be NaN or Inf");
  }
  const effects = [];
  for (const finding of carried) effects.push(yield* findEffect(run, finding, carried, births));

  pass.outputs.forEach((output, o) => {
    stains.erase(output, (place, bits) => outputs[o].bitsAt(place) === bits && again[o].bitsAt(place) !== bits);
  });
  for (const effect of effects) noteEffect(run, effect);
  for (const birth of births) yield* noteBirth(run, birth);
  addPresumed(pass, presumed);
  const hasUploadedNaN = recordPropagatedNaNs(run);
  if (!births.length && !carried.length && !presumed.length) noteHarmless(run, hasUploadedNaN);
}

// They differ from place to place and from input to input, so that no shader makes 0 / 0 of them.
function withStandIns(inputs, placesOf, size) {
  return inputs.map((values, i) => {
    const places = placesOf(values, i);
    if (!places.length) return values;
    const changed = values.copy();
    for (const place of places) changed.set(place, size * (1 + ((place * 37 + i * 11) % 101) / 256));
    return changed;
  });
}

// A value is born here if it is still there once the inputs that could excuse it are gone. Gives one birth or none.
function* findBirth({ pass, inputs, outputs, fresh }, kind) {
  let born = fresh.map((places, o) => places.filter((place) => outputs[o].classAt(place) === kind));
  const excuses = (values) => values.nonFinite().filter((place) => kind === INF || values.classAt(place) === NAN);
  let cleaned = inputs;
  if (inputs.some((values) => excuses(values).length)) {
    for (const size of [-SMALL_STAND_IN, SMALL_STAND_IN]) {
      if (!born.some((places) => places.length)) break;
      cleaned = withStandIns(inputs, excuses, size);
      const results = yield pass.rerun(cleaned);
      born = born.map((places, o) => places.filter((place) => results[o].classAt(place) === kind));
    }
  }
  return born.some((places) => places.length) ? [{ kind, born, cleaned }] : [];
}

function* noteBirth({ pass, inputs, outputs }, { kind, born, cleaned }) {
  const first = born.findIndex((places) => places.length);
  const finding = new Finding(pass, kind, {
    ...nameOf(pass),
    output: pass.outputs[first].name,
    count: born[first].length,
    floats: outputs[first].summary().floats,
    inputs: inputSummaries(pass, inputs),
  });
  finding.isInVectors = pass.outputs[first].isInVectors;
  if (findings.hasRoomForCapture) finding.capture = yield* captureOf(pass, cleaned, first, born[first], kind);
  if (finding.capture) finding.capture.cleaned = cleaned !== inputs;
  findings.add(finding);
  pass.outputs.forEach((output, o) => stains.addValues(finding, output, outputs[o], born[o]));
}

function* captureOf(pass, ...what) {
  try {
    return yield pass.capture(...what);
  } catch (error) {
    if (!(error instanceof Unwatchable)) throw error;
    return { language: "none", reason: error.message };
  }
}

const nameOf = ({ api, number, label }) => ({ api, number, label: label.slice(0, 200) });

function inputSummaries(pass, inputs) {
  const summaries = inputs.map((values, i) => ({ name: pass.inputs[i].name.slice(0, 200), ...values.summary() }));
  return summaries.filter((summary) => summary.floats).slice(0, 64);
}

// The results that depend on a finding are those that change when its values do.
function* findEffect({ pass, inputs, outputs, again }, finding, carried, births) {
  const stained = (i, wanted) => {
    const found = stains.within(pass.inputs[i]).filter((stain) => stain.places && wanted(stain));
    return found.flatMap((stain) => Array.from(stain.places, (place) => place - pass.inputs[i].start));
  };
  const own = inputs.map((_, i) => stained(i, (stain) => stain.finding === finding));
  // Another finding's NaN would hide the change.
  let [base, results] = [inputs, again];
  if (carried.length > 1) {
    const others = (_, i) => {
      const isOwn = new Set(own[i]);
      return stained(i, (stain) => !stain.isFinite).filter((place) => !isOwn.has(place));
    };
    base = withStandIns(inputs, others, SMALL_STAND_IN);
    results = yield pass.rerun(base);
  }
  const changed = outputs.map((values) => new Uint8Array(values.halves.length));
  let changesIntegers = false;
  let isWritten = false;
  for (const size of [LARGE_STAND_IN, -LARGE_STAND_IN]) {
    const tried = withStandIns(base, (_, i) => own[i], size);
    const others = yield pass.rerun(tried);
    pass.outputs.forEach(({ input }, o) => {
      if (results[o].markDifferences(others[o], changed[o])) changesIntegers = true;
      // In a buffer that is both read and written, a value that was left alone differs too.
      const isLeftAlone = (place) => input !== undefined && others[o].bitsAt(place) === tried[input].bitsAt(place);
      isWritten ||= changed[o].some((isChanged, place) => isChanged && !isLeftAlone(place));
    });
  }
  // A NaN that is born here anyway, as of Inf - Inf, hides it too. Then the earlier NaN is to blame as well.
  const hiding = births.find(({ kind }) => kind === NAN);
  if (hiding && own.some((places, i) => places.some((place) => inputs[i].classAt(place) === NAN))) {
    const others = (values, i) => values.nonFinite().filter((place) => values.classAt(place) === INF);
    const tried = withStandIns(inputs, others, SMALL_STAND_IN);
    const [withIt, withoutIt] = [yield pass.rerun(tried), yield pass.rerun(withStandIns(tried, (_, i) => own[i], SMALL_STAND_IN))];
    hiding.born.forEach((places, o) => {
      for (const place of places.filter((one) => withIt[o].classAt(one) && !withoutIt[o].classAt(one))) {
        changed[o][place] = 1;
        isWritten = true;
      }
    });
  }
  const wasNonFinite = own.some((places, i) => places.some((place) => inputs[i].classAt(place)));
  return { finding, places: changed.map(markedPlaces), changesIntegers, isWritten, wasNonFinite };
}

function markedPlaces(marks) {
  const places = [];
  for (let place = 0; place < marks.length; place++) {
    if (marks[place]) places.push(place);
  }
  return Uint32Array.from(places);
}

function noteEffect({ pass, outputs }, { finding, places, changesIntegers, isWritten, wasNonFinite }) {
  if (finding.isUpload) {
    places = places.map((own, o) => findNaNs(outputs[o], own));
    [isWritten, changesIntegers] = [places.some((own) => own.length), false];
  }
  if (isWritten || changesIntegers) {
    finding.spread.passes++;
    finding.spread.most = Math.max(finding.spread.most, ...places.map((own) => own.length));
    const isNonFinite = places.some((own, o) => own.some((place) => outputs[o].classAt(place)));
    if (wasNonFinite && !isNonFinite && !pass.isOnScreen) finding.lost ??= nameOf(pass);
  } else {
    finding.wasIgnored = true;
  }
  if (changesIntegers && pass.isOnScreen) {
    return findings.reach(new Stain(finding, wholeOf(null), [], [], !wasNonFinite), "drawn");
  }
  // Integers are not followed one by one, as a stand-in for one could send a loop on for ever.
  if (changesIntegers) {
    finding.wasTaken = true;
    addPresumed(pass, [finding]);
  }
  if (finding.isUsed && finding.spread.passes >= MOST_PASSES_FOLLOWED) return addPresumed(pass, [finding]);
  pass.outputs.forEach((output, o) => {
    if (!isStainedAlike(finding, output, places[o])) stains.addValues(finding, output, outputs[o], places[o]);
  });
}

// A loop that adds the same padding to its state each turn would otherwise pile up findings there.
function isStainedAlike(finding, output, places) {
  const alike = stains.within(output).filter((stain) => stain.places && stain.finding.isLike(finding));
  const taken = new Set(alike.flatMap((stain) => Array.from(stain.places)));
  const isStained = taken.size > 0 && places.every((place) => taken.has(place + output.start));
  if (isStained) finding.wasIgnored = true;
  return isStained;
}

// Its NaN or Inf is stale, or came from an input that no finding stains.
function noteHarmless({ pass, inputs, outputs, fresh }, hasUploadedNaN) {
  const isNew = (o, place) => inputs[pass.outputs[o].input]?.classAt(place) !== outputs[o].classAt(place);
  if (fresh.some((places, o) => places.some((place) => isNew(o, place)))) {
    record.supplied ??= { ...nameOf(pass), inputs: inputSummaries(pass, inputs) };
  }
  if (harmlessSignatures.size >= MOST_HARMLESS_SIGNATURES) harmlessSignatures.clear();
  if (pass.signature && !hasUploadedNaN) harmlessSignatures.add(pass.signature);
}
