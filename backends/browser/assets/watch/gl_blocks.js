// A program's blocks of uniforms, whose values lie in the buffers that are bound to them.

// A *member* is a uniform, or an element of one. It has the array type of its numbers, and the word of each.
function blocksOf(gl, program) {
  const blocks = Array.from({ length: gl.getProgramParameter(program, GL.ACTIVE_UNIFORM_BLOCKS) }, (_, index) => {
    return { index, name: gl.getActiveUniformBlockName(program, index), members: [] };
  });
  if (!blocks.length) return [];
  const indices = Array.from({ length: gl.getProgramParameter(program, GL.ACTIVE_UNIFORMS) }, (_, index) => index);
  const facts = ["BLOCK_INDEX", "OFFSET", "ARRAY_STRIDE", "MATRIX_STRIDE"].map((name) => gl.getActiveUniforms(program, indices, GL[`UNIFORM_${name}`]));
  for (const index of indices) {
    const [block, offset, arrayStride, matrixStride] = facts.map((list) => list[index]);
    if (block < 0) continue;
    const { name, type, size } = gl.getActiveUniform(program, index);
    const [, matrix, first, second, letters] = GL_SETTERS.get(type).match(/^uniform(Matrix)?(\d)(?:x(\d))?(\w+)v$/);
    const [columns, rows] = matrix ? [Number(first), Number(second ?? first)] : [1, Number(first)];
    const Type = { f: Float32Array, i: Int32Array, ui: Uint32Array }[letters];
    for (let element = 0; element < size; element++) {
      const wordOf = (_, n) => (offset + element * arrayStride + Math.floor(n / rows) * matrixStride) / 4 + (n % rows);
      const words = Array.from({ length: columns * rows }, wordOf);
      blocks[block].members.push({ name: name.replace(/\[0\]$/, `[${element}]`), Type, words });
    }
  }
  for (const block of blocks) {
    const kinds = new Uint8Array(gl.getActiveUniformBlockParameter(program, block.index, GL.UNIFORM_BLOCK_DATA_SIZE) / 4);
    for (const word of block.members.flatMap(({ Type, words }) => (Type === Float32Array ? words : []))) kinds[word] = F32;
    block.layout = new Layout(kinds);
  }
  return blocks;
}

function numbersOfMember({ Type, words }, contents) {
  const all = new Type(contents);
  return Float64Array.from(words, (word) => all[word]);
}

function blockBinding(gl, program, block) {
  const binding = gl.getActiveUniformBlockParameter(program, block, GL.UNIFORM_BLOCK_BINDING);
  const [buffer, start, size] = ["BINDING", "START", "SIZE"].map((name) => gl.getIndexedParameter(GL[`UNIFORM_BUFFER_${name}`], binding));
  return { binding, buffer, start, size };
}

function blockContents(gl, program, block) {
  const { buffer, start } = blockBinding(gl, program, block);
  const bytes = new Uint8Array(gl.getActiveUniformBlockParameter(program, block, GL.UNIFORM_BLOCK_DATA_SIZE));
  Borrowed.during(gl, (state) => {
    state.set(GL.COPY_READ_BUFFER_BINDING, buffer, (one) => gl.bindBuffer(GL.COPY_READ_BUFFER, one));
    gl.getBufferSubData(GL.COPY_READ_BUFFER, start, bytes);
  });
  return bytes.buffer;
}

function substituteBlock(state, program, block, values) {
  const { gl } = state;
  const { binding, buffer, start, size } = blockBinding(gl, program, block);
  const standIn = state.temporary("Buffer");
  state.set(GL.UNIFORM_BUFFER_BINDING, standIn, (one) => gl.bindBuffer(GL.UNIFORM_BUFFER, one));
  gl.bufferData(GL.UNIFORM_BUFFER, values.words, GL.STATIC_DRAW);
  gl.bindBufferBase(GL.UNIFORM_BUFFER, binding, standIn);
  state.undo.push(() => {
    if (size) gl.bindBufferRange(GL.UNIFORM_BUFFER, binding, buffer, start, size);
    else gl.bindBufferBase(GL.UNIFORM_BUFFER, binding, buffer);
  });
}
