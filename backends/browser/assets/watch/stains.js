// Where each finding's values are now. A *stain* is some values of one buffer or texture that come of one finding.
// A *range* is {resource, start, end}, in places.

class Stain {
  // With no `places`, the watcher lost sight of single values, and presumes that any in the range may be stained.
  constructor(finding, { resource, start, end }, places = null, bits = null, isFinite = true) {
    Object.assign(this, { finding, resource, start, end, places, bits, isFinite });
  }

  overlaps({ start, end }) {
    return this.start < end && start < this.end;
  }

  // `wanted` gets a place and the bits that the finding left there.
  only(wanted) {
    const isWanted = (_, i) => wanted(this.places[i], this.bits[i]);
    return new Stain(this.finding, this, this.places.filter(isWanted), this.bits.filter(isWanted), this.isFinite);
  }

  within({ start, end }) {
    return this.places ? this.only((place) => place >= start && place < end) : this;
  }

  // As it is after a copy into a range, which takes each place to another.
  movedTo(range, move) {
    return new Stain(this.finding, range, this.places?.map(move), this.bits, this.isFinite);
  }

  // Whether it fills the end of its range, and not the whole.
  get isTail() {
    const step = this.end - this.places.at(-1);
    return step <= 2 && this.places[0] > this.start && this.places[0] === this.end - step * this.places.length;
  }

  get isInLastLanes() {
    return this.finding.isInVectors && this.places.every((place) => (place - this.start) % 8 === 6);
  }

  get isEmpty() {
    return this.places?.length === 0;
  }
}

class Stains {
  byResource = new Map();

  get exist() {
    return this.byResource.size > 0;
  }

  // Whole, and whether or not any of their places are in the range.
  touching(range) {
    return (this.byResource.get(range.resource) ?? []).filter((stain) => stain.overlaps(range));
  }

  within(range) {
    return this.touching(range).map((stain) => stain.within(range)).filter((stain) => !stain.isEmpty);
  }

  add(stain) {
    if (stain.isEmpty || stain.finding.isClosed) return;
    entryOf(this.byResource, stain.resource, () => []).push(stain);
    stain.finding.stains.add(stain);
  }

  // `places` count from the start of the range, whose contents are `values`.
  addValues(finding, range, values, places) {
    for (const isFinite of [false, true]) {
      const own = places.filter((place) => (values.classAt(place) === FINITE) === isFinite);
      const bits = own.map((place) => values.bitsAt(place));
      this.add(new Stain(finding, range, own.map((place) => place + range.start), bits, isFinite));
    }
  }

  remove(stain) {
    const others = this.byResource.get(stain.resource).filter((other) => other !== stain);
    if (others.length) this.byResource.set(stain.resource, others);
    else this.byResource.delete(stain.resource);
    stain.finding.stains.delete(stain);
  }

  // A value stays if `stays` says so, given its place in the range and its bits.
  erase(range, stays = () => false) {
    const { start, end } = range;
    for (const stain of this.touching(range)) {
      this.remove(stain);
      if (stain.places) this.add(stain.only((place, bits) => place < start || place >= end || stays(place - start, bits)));
      else if (stain.start < start || stain.end > end) this.add(stain);
    }
  }

  // Drops the values that something has overwritten since, given what the range holds now.
  check(range, values) {
    const presumed = this.touching(range).filter((stain) => !stain.places);
    this.erase(range, (place, bits) => values.bitsAt(place) === bits);
    for (const stain of presumed) {
      if (!stain.finding.stains.has(stain)) this.add(stain);
    }
  }

  copy(from, to) {
    const moved = this.within(from).map((stain) => stain.movedTo(to, (place) => place - from.start + to.start));
    this.noteIgnored(from);
    this.erase(to);
    for (const stain of moved) this.add(stain);
  }

  // For a reader that takes only this range, and leaves the rest of the resource.
  noteIgnored(range) {
    for (const stain of this.touching(range)) {
      if (stain.within(range).isEmpty) stain.finding.wasIgnored = true;
    }
  }
}

const wholeOf = (resource) => ({ resource, start: 0, end: Infinity });
const stains = new Stains();
