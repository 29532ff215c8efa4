// Runs this page's one job, and holds the values that it gives against the checks.

const element = (id) => document.getElementById(id);

function readJob() {
  const littleEndian = (word) => word.match(/../g).reverse().map((byte) => parseInt(byte, 16));
  const job = JSON.parse(element("job").textContent, (key, value) =>
    key === "data" ? Uint8Array.from(value.split(" ").flatMap(littleEndian)) : value,
  );
  document.querySelectorAll("textarea").forEach((area, number) => (job.passes[number].shader = area.value));
  return job;
}

function valueAt(bytes, offset, dtype) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  if (dtype === "unorm8") return [Math.fround(bytes[offset] / 255), bytes[offset].toString(16).padStart(2, 0)];
  const word = { f32: "getFloat32", i32: "getInt32", u32: "getUint32" }[dtype];
  if (word) return [view[word](offset, true), view.getUint32(offset, true).toString(16).padStart(8, 0)];
  const bits = view.getUint16(offset, true);
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const finite = exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14;
  const size = exponent < 31 ? finite : fraction ? NaN : Infinity;
  return [bits >> 15 ? -size : size, bits.toString(16).padStart(4, 0)];
}

function conclude(verdict, tone, message = "") {
  Object.assign(element("verdict"), { textContent: verdict, className: tone });
  Object.assign(element("message"), { textContent: message, hidden: !message });
}

function showValues(job, outputs) {
  const checks = JSON.parse(element("checks").textContent);
  if (!checks.length) return conclude("No fault here: the shader compiled and ran.", "good");
  let wrong = 0;
  for (const { output, offset, dtype, label, expected, low, high, nan } of checks) {
    const [value, bits] = valueAt(outputs[job.read.indexOf(output)], offset, dtype);
    const isRight = Number.isNaN(value) ? nan : Number(low) <= value && value <= Number(high);
    const row = element("values").tBodies[0].insertRow();
    const actual = `${dtype === "i32" ? value : Number(value.toPrecision(9))} (0x${bits}) ${isRight ? "✓" : "✗"}`;
    for (const text of [label, expected, actual]) row.insertCell().textContent = text;
    row.lastChild.className = isRight ? "good" : "bad";
    wrong += !isRight;
  }
  element("values").hidden = false;
  if (wrong) conclude(`The fault is here: ${wrong} of ${checks.length} wrong.`, "bad");
  else conclude(`No fault here: ${checks.length} of ${checks.length} right.`, "good");
}

const FAULTS = { rejected: "The shader was rejected here.", crash: "The device crashed here.", timeout: "The device hung here." };

async function reproduce() {
  conclude("Running…", "");
  element("values").hidden = true;
  element("values").tBodies[0].replaceChildren();
  const job = readJob();
  const channel = await connect(job.language);
  element("device").textContent = `${API_NAMES[job.language]} on ${deviceName(channel.facts)}`;
  const { status, outputs, message } = await runWithin(Number(element("job").dataset.timeout), channel, job);
  channel.close();
  if (status === "ok") showValues(job, outputs);
  else if (status === "unsupported") conclude(`Not run: it ${message}.`, "warn");
  else conclude(FAULTS[status], "bad", message);
}

async function start() {
  element("again").disabled = true;
  await reproduce().catch((error) => conclude(`Not run: ${error.message}.`, "warn"));
  element("again").disabled = false;
}

element("again").onclick = start;
start();
