// Reads just enough of a WGSL module to know which words of each binding are floats, and which bindings are written.

const MOST_WORDS_IN_A_LAYOUT = 2 ** 16;
const WGSL_TOKEN = /\/\/.*|\/\*|[\p{XID_Continue}]+|(?:<<|>>|[-+*/%&|^=!])=|\+\+|--|&&|\S/gu;
const WGSL_ASSIGNMENT = /^((<<|>>|[-+*/%&|^])=|\+\+|--)$/;
// A float type, a builtin that returns floats from integers, or a float literal, in tokens joined by spaces.
const WGSL_FLOAT = /\b(f16|f32|vec\d[fh]|mat\dx\d[fh]?|texture_\w+|unpack\dx\d+(float|[su]norm)|\d+[efh]\w*|0x[\da-f]*p\w*)\b|\b\d\w* \.|\. \d/i;
const CLOSERS = { "(": ")", "[": "]", "{": "}", "<": ">" };

function wgslTokens(code) {
  const tokens = [];
  WGSL_TOKEN.lastIndex = 0;
  for (let match; (match = WGSL_TOKEN.exec(code)); ) {
    if (match[0] === "/*") WGSL_TOKEN.lastIndex = endOfComment(code, WGSL_TOKEN.lastIndex);
    else if (!match[0].startsWith("//")) tokens.push(match[0]);
  }
  return tokens;
}

// Block comments nest.
function endOfComment(code, start) {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = start;
  for (let depth = 1, match; (match = marks.exec(code)); ) {
    depth += match[0] === "/*" ? 1 : -1;
    if (!depth) return marks.lastIndex;
  }
  return code.length;
}

// The index of the bracket that closes the one at `start`.
function closerOf(tokens, start) {
  let depth = 0;
  for (let at = start; at < tokens.length; at++) {
    if (tokens[at] === tokens[start]) depth++;
    if (tokens[at] === CLOSERS[tokens[start]] && !--depth) return at;
  }
  return tokens.length;
}

function splitAtCommas(tokens) {
  const parts = [];
  let start = 0;
  for (let at = 0; at <= tokens.length; at++) {
    if (tokens[at] === "(" || tokens[at] === "<") at = closerOf(tokens, at);
    else if (tokens[at] === "," || at === tokens.length) {
      parts.push(tokens.slice(start, at));
      start = at + 1;
    }
  }
  return parts.filter((part) => part.length);
}

// Gives the attributes that start at an index, each with the tokens in its brackets, and the index after them.
function attributesAt(tokens, start) {
  const attributes = {};
  let at = start;
  while (tokens[at] === "@") {
    const end = tokens[at + 2] === "(" ? closerOf(tokens, at + 2) : at + 1;
    attributes[tokens[at + 1]] = tokens.slice(at + 3, end);
    at = end + 1;
  }
  return [attributes, at];
}

class WgslModule {
  declarations = new Map();

  constructor(code) {
    const tokens = wgslTokens(code);
    this.spellsAllOnes = tokens.some((token) => /^(0xf{8}|4294967295)u?$/i.test(token)); // one way to write NaN
    this.usesFloats = WGSL_FLOAT.test(tokens.join(" "));
    for (let start = 0; start < tokens.length; ) {
      const [attributes, at] = attributesAt(tokens, start);
      const keyword = tokens[at];
      const nameAt = keyword === "var" && tokens[at + 1] === "<" ? closerOf(tokens, at + 1) + 1 : at + 1;
      const hasBlock = keyword === "fn" || keyword === "struct";
      const end = hasBlock ? closerOf(tokens, tokens.indexOf("{", at)) : tokens.indexOf(";", at);
      if (end < 0) break;
      const declaration = { name: tokens[nameAt], keyword, attributes, space: tokens[at + 2] };
      declaration.isWritable = tokens.slice(at, nameAt).includes("read_write");
      declaration.body = tokens.slice(nameAt + 1, end);
      if (/^(var|fn|struct|alias|const)$/.test(keyword)) this.declarations.set(declaration.name, declaration);
      start = end + 1;
    }
  }

  entryPoint(name, stage) {
    const entry = name ?? [...this.declarations.values()].find((one) => one.attributes[stage])?.name;
    if (!this.declarations.has(entry)) throw new Unwatchable("had no such entry point");
    return entry;
  }

  // The buffers and textures that an entry point uses.
  bindingsOf(entry) {
    const bindings = new Map();
    const accesses = new Map(); // for those of integers
    const functions = new Set([this.declarations.get(entry)]);
    for (const { body } of functions) {
      body.forEach((token, at) => {
        const named = this.declarations.get(token);
        if (!named || body[at - 1] === "." || body[at + 1] === ":") return;
        if (named.keyword === "fn") functions.add(named);
        if (!named.attributes.binding && named.space !== "immediate") return;
        const binding = entryOf(bindings, token, () => this.binding(named));
        const { reads, writes } = binding.opaque ? getTextureAccess(binding, body, at) : accessAt(body, at);
        binding.isRead ||= reads;
        binding.isWritten ||= writes && binding.isWritable;
        if (writes && !this.spellsAllOnes) binding.mayHoldIntegers ||= storesBitsAsFloat(body, at);
        if (binding.layout === NO_FLOATS && (reads || writes)) entryOf(accesses, binding, () => []).push({ body, at, writes });
      });
    }
    for (const [binding, own] of accesses) Object.assign(binding, floatsAsIntegers(own, functions));
    return [...bindings.values()];
  }

  binding({ name, attributes, space, isWritable, body }) {
    const type = this.type(body.slice(1));
    if (space === "immediate") return { name, isImmediate: true };
    const binding = { name, group: this.integer(attributes.group), binding: this.integer(attributes.binding) };
    if (type.opaque && !/^(texture_|sampler)/.test(type.opaque)) throw new Unwatchable("had a binding of an unknown type");
    if (type.opaque) {
      const isStorage = type.opaque.startsWith("texture_storage");
      return { ...binding, opaque: type.opaque, isWritable: isStorage && type.access !== "read", isWriteOnly: type.access === "write" };
    }
    const isInVectors = type.element?.lanes === 4;
    return { ...binding, isWritable, isInVectors, layout: this.layout(type, space === "uniform") };
  }

  // A type is {scalar, lanes}, {element, length}, {members} or {opaque}. A matrix is an array of its columns.
  type([name, ...rest]) {
    const declared = this.declarations.get(name);
    if (declared?.keyword === "alias") return this.type(declared.body.slice(1));
    if (declared?.keyword === "struct") return { members: splitAtCommas(declared.body.slice(1)).map((one) => this.member(one)) };
    const [first, second] = splitAtCommas(rest.slice(1, -1));
    if (name === "array") return { element: this.type(first), length: second };
    if (name === "atomic") return this.type(first);
    if (/^[fiu](16|32)$/.test(name)) return { scalar: name, lanes: 1 };
    const [, columns, lanes, suffix] = name.match(/^(?:vec|mat(\d)x)(\d)([fhiu]?)$/) ?? [];
    if (!lanes) return { opaque: name, access: second?.[0] };
    const scalar = suffix ? { f: "f32", h: "f16", i: "i32", u: "u32" }[suffix] : this.type(first).scalar;
    const vector = { scalar, lanes: Number(lanes) };
    return columns ? { element: vector, length: [columns] } : vector;
  }

  member(tokens) {
    const [attributes, at] = attributesAt(tokens, 0);
    return { name: tokens[at], attributes, type: this.type(tokens.slice(at + 2)) };
  }

  // Sums, products and quotients of whole numbers and of constants.
  integer(tokens) {
    for (const operators of [["+", "-"], ["*", "/"]]) {
      let last = -1;
      for (let at = 0; at < tokens.length; at++) {
        if (tokens[at] === "(") at = closerOf(tokens, at);
        else if (operators.includes(tokens[at])) last = at;
      }
      if (last < 1) continue;
      const [a, b] = [this.integer(tokens.slice(0, last)), this.integer(tokens.slice(last + 1))];
      return { "+": a + b, "-": a - b, "*": a * b, "/": Math.trunc(a / b) }[tokens[last]];
    }
    const [first] = tokens;
    if (first === "u32" || first === "i32") return this.integer(tokens.slice(1));
    if (first === "(" && closerOf(tokens, 0) === tokens.length - 1) return this.integer(tokens.slice(1, -1));
    const constant = this.declarations.get(first)?.body;
    if (constant && tokens.length === 1) return this.integer(constant.slice(constant.indexOf("=") + 1));
    const number = Number(tokens.filter((token) => token !== ",").join(" ").replace(/[iu]$/, ""));
    if (!Number.isInteger(number)) throw new Unwatchable("had a binding whose layout could not be worked out");
    return number;
  }

  layout(type, isUniform) {
    const isConstant = (member) => isUniform && NAMES_A_CONSTANT.test(member.name);
    const scalarsOf = (one) => {
      if (one.members) return one.members.flatMap((member) => (isConstant(member) ? "u32" : scalarsOf(member.type)));
      return one.element ? scalarsOf(one.element) : [one.scalar];
    };
    const scalars = scalarsOf(type);
    if (scalars.every((scalar) => scalar === "f32")) return ALL_F32;
    if (scalars.every((scalar) => scalar === "f16")) return ALL_F16;
    if (!scalars.some((scalar) => scalar?.startsWith("f"))) return NO_FLOATS;
    return this.mixedLayout(type, isConstant);
  }

  // An array at the end is the pattern that repeats.
  mixedLayout(type, isConstant) {
    const last = type.members ? this.placed(type).at(-1) : { type, offset: 0 };
    const repeats = last.type.element;
    const head = Math.ceil((repeats ? last.offset : this.measure(type).size) / 4);
    const stride = repeats ? this.stride(repeats) : 4;
    const words = head + (stride % 4 ? stride / 2 : stride / 4);
    if (words > MOST_WORDS_IN_A_LAYOUT) throw new Unwatchable("had a very large struct of both floats and integers");
    const kinds = new Uint8Array(words);
    const paint = (one, offset) => {
      for (const member of one.members ? this.placed(one) : []) {
        if (!isConstant(member)) paint(member.type, offset + member.offset);
      }
      if (one.element) {
        const step = this.stride(one.element);
        const end = Math.min(4 * words, one.length ? offset + step * this.integer(one.length) : Infinity);
        for (let at = offset; at < end; at += step) paint(one.element, at);
      }
      for (let lane = 0; lane < one.lanes; lane++) {
        const half = offset / 2 + lane;
        if (one.scalar === "f32") kinds[offset / 4 + lane] = F32;
        if (one.scalar === "f16") kinds[half >> 1] |= half & 1 ? HIGH_F16 : LOW_F16;
      }
    };
    paint(type, 0);
    return new Layout(kinds, head);
  }

  // WGSL spec, "Alignment and Size".
  measure(type) {
    if (type.members) {
      const members = this.placed(type);
      const align = Math.max(...members.map((member) => member.align));
      return { align, size: roundUp(members.at(-1).end, align) };
    }
    if (type.element) {
      const length = type.length ? this.integer(type.length) : 1;
      return { align: this.measure(type.element).align, size: length * this.stride(type.element) };
    }
    const size = type.scalar.endsWith("16") ? 2 : 4;
    return { align: size * (type.lanes === 3 ? 4 : type.lanes), size: size * type.lanes };
  }

  stride(element) {
    const { align, size } = this.measure(element);
    return roundUp(size, align);
  }

  placed(struct) {
    let end = 0;
    return struct.members.map((member) => {
      const own = this.measure(member.type);
      const align = member.attributes.align ? this.integer(member.attributes.align) : own.align;
      const offset = roundUp(end, align);
      end = offset + (member.attributes.size ? this.integer(member.attributes.size) : own.size);
      return { ...member, align, offset, end };
    });
  }
}

const roundUp = (size, step) => Math.ceil(size / step) * step;

// A texture that is passed to a function or bound by `let` may be used in any way that its access mode allows.
function getTextureAccess({ isWriteOnly }, tokens, at) {
  const callee = tokens[at - 2];
  if (callee === "textureStore") return { reads: false, writes: true };
  if (callee === "textureDimensions") return { reads: false, writes: false };
  return { reads: !isWriteOnly, writes: callee !== "textureLoad" };
}

// What the name at an index does with its memory. Whoever takes a pointer may do anything.
function accessAt(tokens, at) {
  const [third, first] = [tokens[at - 3], tokens[at - 1]];
  if (third === "arrayLength") return { reads: false, writes: false };
  let before = at - 1;
  while (tokens[before] === "(") before--;
  if (tokens[before] === "&") return { reads: true, writes: true };
  let next = at + 1;
  for (let open = at - 1 - before; ; next++) {
    if (tokens[next] === "[") next = closerOf(tokens, next);
    else if (tokens[next] === ".") next++;
    else if (tokens[next] !== ")" || open-- < 1) break;
  }
  if (tokens[next] === "=") return { reads: false, writes: first !== "let" && first !== "var" };
  return { reads: true, writes: WGSL_ASSIGNMENT.test(tokens[next]) };
}
