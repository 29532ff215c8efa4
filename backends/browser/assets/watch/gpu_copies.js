// Takes stains along with WebGPU's copies. A *box* is the texels that one copy reads or writes, in a texture or a buffer.
// It turns a place into a column, a row, a layer and a channel, and back.

function watchGpuCopies() {
  onEncoder("clearBuffer", ({ events }, [buffer, offset = 0, size = buffer.size - offset]) => {
    events.push(() => stains.erase(bufferRange(buffer, offset, size)));
  });
  onEncoder("copyBufferToBuffer", ({ events, queue }, args) => {
    const hasOffsets = typeof args[1] === "number";
    const [from, fromOffset, to, toOffset, size = from.size - fromOffset] = hasOffsets ? args : [args[0], 0, args[1], 0, args[2]];
    queue.ownCounter?.noteCopy(from, to);
    events.push(() => stains.copy(bufferRange(from, fromOffset, size), bufferRange(to, toOffset, size)));
  });
  for (const name of ["copyBufferToTexture", "copyTextureToBuffer", "copyTextureToTexture"]) {
    onEncoder(name, ({ events, queue }, [from, to, size]) => {
      const [source, target] = [from, to].map((side) => side.buffer ?? side.texture);
      const format = floatFormat((from.texture ?? to.texture).format);
      queue.ownCounter?.noteCopy(source, target);
      if (!format) events.push(() => eraseUploadStains(wholeOf(target)));
      if (!format) return events.push(() => addPresumed({ outputs: [wholeOf(target)] }, findingsIn([wholeOf(source)])));
      const boxes = [from, to].map((side) => (side.buffer ? new BufferBox(side, size, format) : new TextureBox(side, size)));
      events.push(() => stains.exist && copyTexels(...boxes));
    });
  }
}

function copyTexels(from, to) {
  const taken = stains.within(from.range).map((stain) => (stain.places ? stain.only((place) => from.holds(place)) : stain));
  for (const { finding } of taken.filter((stain) => stain.isEmpty)) finding.wasIgnored = true;
  to.erase();
  for (const stain of taken) stains.add(stain.movedTo(to.range, (place) => to.placeOf(from.texelAt(place))));
}

// WebGPU takes a size or an origin as a list or as an object.
function threeOf(given, names, usual) {
  const list = given[Symbol.iterator] ? [...given] : names.map((name) => given[name]);
  return [0, 1, 2].map((axis) => list[axis] ?? usual);
}

class Box {
  constructor(size) {
    this.size = threeOf(size, ["width", "height", "depthOrArrayLayers"], 1);
  }

  holds(place) {
    const texel = this.texelAt(place);
    return this.size.every((length, axis) => texel[axis] >= 0 && texel[axis] < length);
  }

  erase() {
    stains.erase(this.range, (place) => !this.holds(this.range.start + place));
  }
}

class TextureBox extends Box {
  constructor({ texture, mipLevel = 0, origin = [] }, size) {
    super(size);
    this.origin = threeOf(origin, ["x", "y", "z"], 0);
    const layer = (number) => textureRange({ texture, baseMipLevel: mipLevel, baseArrayLayer: this.origin[2] + number });
    this.range = { ...layer(0), end: layer(this.size[2] - 1).end };
    this.layerStep = layer(1).start - this.range.start;
  }

  texelAt(place) {
    const { start, width } = this.range;
    const index = ((place - start) % this.layerStep) >>> 3;
    const [x, y] = this.origin;
    return [(index % width) - x, Math.floor(index / width) - y, Math.floor((place - start) / this.layerStep), (place >>> 1) % 4];
  }

  placeOf([column, row, layer, channel]) {
    const [x, y] = this.origin;
    return this.range.start + layer * this.layerStep + 8 * ((y + row) * this.range.width + x + column) + 2 * channel;
  }
}

class BufferBox extends Box {
  constructor({ buffer, offset = 0, bytesPerRow, rowsPerImage }, size, { channels, isHalf }) {
    super(size);
    const [width, height, layers] = this.size;
    this.channelStep = isHalf ? 1 : 2;
    this.columnStep = channels * this.channelStep;
    this.rowStep = bytesPerRow ? bytesPerRow / 2 : width * this.columnStep;
    this.layerStep = (rowsPerImage ?? height) * this.rowStep;
    this.range = { resource: buffer, start: offset / 2 };
    this.range.end = this.placeOf([width, height - 1, layers - 1, 0]);
  }

  texelAt(place) {
    let rest = place - this.range.start;
    const [layer, row, column, channel] = [this.layerStep, this.rowStep, this.columnStep, this.channelStep].map((step) => {
      const count = Math.floor(rest / step);
      rest -= count * step;
      return count;
    });
    return [column, row, layer, channel];
  }

  placeOf([column, row, layer, channel]) {
    return this.range.start + layer * this.layerStep + row * this.rowStep + column * this.columnStep + channel * this.channelStep;
  }
}
