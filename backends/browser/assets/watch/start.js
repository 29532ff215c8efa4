// Starts the watcher in a page, a frame or a worker. `workerAddress` is given in a worker alone.

const STARTED = Symbol.for("nanproof watch");
if (globalThis[STARTED]) return;
globalThis[STARTED] = true;

let send;
if (workerAddress) {
  restoreAddress(workerAddress);
  send = connectWorker();
} else if (globalThis === top) {
  const collector = new Collector(SETTINGS.push && ((text) => globalThis[SETTINGS.push](text)));
  if (!SETTINGS.push) showPanel(collector);
  send = (scope) => collector.receive(scope);
} else {
  // Whoever embeds the app must not get its tensors, so a reporter's frame speaks to its own origin alone.
  send = (scope) => top.postMessage({ [MESSAGE_KEY]: scope }, SETTINGS.push ? "*" : "/");
}

watchWorkers(String(nanproofWatch), send);
if (globalThis.GPUDevice) {
  watchGpuObjects();
  watchGpuQueues();
  watchGpuEncoders();
}
if (GL) {
  watchGlObjects();
  watchGlCalls();
  countWebGl1();
}

// An address's query may hold a token or the user's own words.
const address = (workerAddress ?? location.href).replace(/[?#].*|(?<=^data:).*/s, "").slice(0, 300);
if (workerAddress) record.start(`the worker ${address}`, send);
else record.start(`the ${globalThis === top ? "page" : "frame"} ${address}`, send);
