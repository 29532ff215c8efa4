// The contents of a buffer or texture. A value's *place* is its offset in units of two bytes.

const FINITE = 0;
const NAN = 1;
const INF = 2;

const NOT_FINITE_BITS = 0x7fffffff;

// What a word of four bytes holds. It may have both halves; an integer has none of these.
const F32 = 1;
const LOW_F16 = 2;
const HIGH_F16 = 4;

// A uniform of such a name is how a shader spells the constant, which WGSL does not let it write. It is no input.
const NAMES_A_CONSTANT = /^(nan|inf|infinity)$/i;

// What each word holds: `kinds` has the first `head` words, and then a pattern that repeats.
class Layout {
  constructor(kinds, head = 0) {
    this.kinds = kinds;
    this.head = head;
    this.period = kinds.length - head;
    this.hasFloats = kinds.some(Boolean);
    this.hasHalves = kinds.some((kind) => kind > F32);
  }

  kindAt(word) {
    return this.kinds[word < this.head ? word : this.head + ((word - this.head) % this.period)];
  }
}

const ALL_F32 = new Layout([F32]);
const ALL_F16 = new Layout([LOW_F16 | HIGH_F16]);
const NO_FLOATS = new Layout([0]);

class Values {
  constructor(buffer, layout) {
    this.layout = layout;
    this.words = new Uint32Array(buffer);
    this.halves = new Uint16Array(buffer);
    this.floats = new Float32Array(buffer);
  }

  copy() {
    return new Values(this.words.slice().buffer, this.layout);
  }

  // In bytes, of the float that starts at a place. It is 0 where none does.
  sizeAt(place) {
    const kind = this.layout.kindAt(place >>> 1);
    if (kind === F32) return place & 1 ? 0 : 4;
    return kind & (place & 1 ? HIGH_F16 : LOW_F16) ? 2 : 0;
  }

  // All that is not finite is alike, as blending or a copy may change its bits.
  bitsAt(place) {
    if (this.classAt(place)) return NOT_FINITE_BITS;
    return this.sizeAt(place) === 4 ? this.words[place >>> 1] : this.halves[place];
  }

  numberAt(place) {
    return this.sizeAt(place) === 4 ? this.floats[place >>> 1] : numberOfHalf(this.halves[place]);
  }

  classAt(place) {
    if (!this.sizeAt(place)) return FINITE;
    const number = this.numberAt(place);
    if (Number.isNaN(number)) return NAN;
    return Number.isFinite(number) ? FINITE : INF;
  }

  set(place, number) {
    const size = this.sizeAt(place);
    if (size === 4) this.floats[place >>> 1] = number;
    if (size === 2) this.halves[place] = halfOfNumber(number);
  }

  // The places of its NaNs and infinities.
  nonFinite() {
    if (this.knownNonFinite) return this.knownNonFinite;
    const places = [];
    for (let word = 0; word < this.words.length; word++) {
      const bits = this.words[word];
      if ((bits & 0x7c00) === 0x7c00 && this.classAt(2 * word)) places.push(2 * word);
      else if ((bits & 0x7f800000) === 0x7f800000 && this.classAt(2 * word)) places.push(2 * word);
      if ((bits & 0x7c000000) === 0x7c000000 && this.classAt(2 * word + 1)) places.push(2 * word + 1);
    }
    return (this.knownNonFinite = Uint32Array.from(places));
  }

  // Sets `marks` at the place of each float that differs in `other`, and says whether any integer does.
  markDifferences(other, marks) {
    let integersDiffer = false;
    for (let word = 0; word < this.words.length; word++) {
      if (this.words[word] === other.words[word]) continue;
      if (!this.layout.kindAt(word)) integersDiffer = true;
      for (let place = 2 * word; place < 2 * word + 2; place++) {
        if (this.sizeAt(place) && !Object.is(this.numberAt(place), other.numberAt(place))) marks[place] = 1;
      }
    }
    return integersDiffer;
  }

  summary() {
    const summary = { floats: 0, nan: 0, inf: 0, low: null, high: null };
    for (let place = 0; this.layout.hasFloats && place < this.halves.length; place++) {
      if (!this.sizeAt(place)) continue;
      const number = this.numberAt(place);
      summary.floats++;
      if (Number.isNaN(number)) summary.nan++;
      else if (!Number.isFinite(number)) summary.inf++;
      else {
        summary.low = Math.min(summary.low ?? number, number);
        summary.high = Math.max(summary.high ?? number, number);
      }
    }
    return summary;
  }
}

function numberOfHalf(bits) {
  const sign = bits & 0x8000 ? -1 : 1;
  const exponent = (bits >> 10) & 0x1f;
  const mantissa = bits & 0x3ff;
  if (exponent === 0x1f) return mantissa ? NaN : sign * Infinity;
  return exponent ? sign * (1024 + mantissa) * 2 ** (exponent - 25) : sign * mantissa * 2 ** -24;
}

// It rounds toward zero, so it is exact for a number that was an f16.
function halfOfNumber(number) {
  if (Number.isNaN(number)) return 0x7e00;
  const sign = number < 0 || Object.is(number, -0) ? 0x8000 : 0;
  const size = Math.abs(number);
  if (size >= 65536) return sign | 0x7c00;
  const exponent = Math.max(Math.floor(Math.log2(size)), -14);
  return sign | (((exponent + 14) << 10) + Math.floor(size * 2 ** (10 - exponent)));
}
