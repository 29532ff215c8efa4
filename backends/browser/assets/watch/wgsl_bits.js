// Shaders also keep floats in buffers of integers: for atomics, for devices without f16, or beside quantised weights.
// And they keep integers among floats, such as an index in a vector's last lane.

const READS_A_FLOAT = /(bitcast < (f32|vec\df|vec\d < f32 >) >|unpack2x16float) \($/;
const GIVES_BITS = /^(vec\d[iu]? (< \w+ > )?\( )?(bitcast < ([iu]32|vec\d[iu]|vec\d < [iu]32 >) >|pack2x16float) \(/;

// For a binding of integers, from each place where the shader uses it. If those all convert in one way that only floats
// can, it has that `layout`. If it is merely given the bits of something, that may be an integer, so it `mayHoldFloats`.
function floatsAsIntegers(accesses, functions) {
  const layoutOf = (conversion) => (conversion.includes("2x16") ? ALL_F16 : ALL_F32);
  const given = accesses.filter(({ writes }) => writes).map(({ body, at }) => bitsGivenAt(body, at, functions));
  const taken = accesses.filter(({ writes }) => !writes).map(({ body, at }) => {
    return body.slice(Math.max(at - 8, 0), at).join(" ").match(READS_A_FLOAT)?.[0];
  });
  const all = [...given, ...taken];
  const isSure = all.every((conversion) => conversion && layoutOf(conversion) === layoutOf(all[0]));
  if (isSure && given.every((conversion) => layoutOf(conversion) === ALL_F16)) return { layout: layoutOf(all[0]) };
  const stored = given.find(Boolean);
  return stored ? { layout: layoutOf(stored), mayHoldFloats: true } : {};
}

// The conversion, if any, whose result the statement stores: after its `=`, or as the last argument of an atomic.
function bitsGivenAt(body, at, functions) {
  const statement = body.slice(at, body.indexOf(";", at));
  const isAtomic = body[at - 1] === "&" && body[at - 3]?.startsWith("atomic");
  const value = isAtomic ? splitAtCommas(body.slice(at, closerOf(body, at - 2))).at(-1) : statement.slice(statement.indexOf("=") + 1);
  return conversionOf(value, body, functions);
}

// It looks through local names and through the shader's own functions, a few steps deep.
function conversionOf(value, body, functions, depth = 0) {
  const direct = value.join(" ").match(GIVES_BITS);
  if (direct || depth > 3) return direct?.[0];
  const called = [...functions].find(({ name }) => name === value[0]);
  if (!called && value.length > 1) return undefined;
  const tokens = called?.body ?? body;
  const startsValue = (at) => (called ? tokens[at - 1] === "return" : isAssignedAt(tokens, at, value[0]));
  const values = [...tokens.keys()].filter(startsValue).map((at) => tokens.slice(at, tokens.indexOf(";", at)));
  return values.map((one) => conversionOf(one, tokens, functions, depth + 1)).find(Boolean);
}

function isAssignedAt(tokens, at, name) {
  return tokens[at - 1] === "=" && (tokens[at - 2] === name || (tokens[at - 3] === ":" && tokens[at - 4] === name));
}

const storesBitsAsFloat = (body, at) => body.slice(at, body.indexOf(";", at)).join(" ").includes("bitcast < f32 >");

// From -1 down to -4,194,303. The next is the NaN that x86 makes.
const isSmallNegativeInteger = (word) => word > 0xffc00000;
