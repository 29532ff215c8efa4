// Starts the watcher in each worker before the worker's own script, and carries summaries up to the top page.
// They travel as ordinary messages, which the watcher takes out before any listener of the app's sees them.

const MESSAGE_KEY = "nanproofWatchScope";

function takeScopesFrom(source, receive) {
  const listener = (event) => {
    if (!event.data?.[MESSAGE_KEY]) return;
    event.stopImmediatePropagation();
    receive(event.data[MESSAGE_KEY], event.source);
  };
  source.addEventListener("message", listener, true);
}

// `watcherSource` is the text of a function that starts the watcher, given the worker's real address.
function watchWorkers(watcherSource, send) {
  const scriptAt = (text) => URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  const starters = new Map(); // one for each script, so that a shared worker is still shared within a page
  const inUse = new Set();
  const scopesOf = new WeakMap(); // by worker: the latest summaries of it and of its own workers
  const starterFor = (address, isModule) => {
    inUse.add(address);
    const scripts = [scriptAt(`(${watcherSource})(${JSON.stringify(address)});`), address].map((one) => JSON.stringify(one));
    return scriptAt(scripts.map((one) => (isModule ? `import ${one};` : `importScripts(${one});`)).join("\n"));
  };
  for (const type of ["Worker", "SharedWorker"].filter((name) => globalThis[name])) {
    const construct = (target, [given, options, ...rest], newTarget) => {
      const address = new URL(given, globalThis.document?.baseURI ?? location.href);
      // The browser refuses a worker from another origin, and apps count on that.
      const isAllowed = /^(blob|data):/.test(address.protocol) || address.origin === location.origin;
      const isModule = options?.type === "module";
      const script = isAllowed ? entryOf(starters, `${isModule} ${address}`, () => starterFor(address.href, isModule)) : given;
      const worker = Reflect.construct(target, [script, options, ...rest], newTarget);
      const latest = new Map();
      scopesOf.set(worker, latest);
      takeScopesFrom(worker.port ?? worker, (scope) => {
        latest.set(scope.id, { ...latest.get(scope.id), ...scope });
        send(scope);
      });
      worker.port?.start();
      return worker;
    };
    globalThis[type] = new Proxy(globalThis[type], { construct });
  }
  afterMethod(prototypeOf("Worker"), "terminate", (worker) => {
    for (const scope of scopesOf.get(worker)?.values() ?? []) send({ ...scope, pending: 0 });
  });
  // An app may revoke a worker's address as soon as it has made the worker, which now loads it a little later.
  replaceMethod(URL, "revokeObjectURL", (_, args, call) => (inUse.has(args[0]) ? undefined : call(args)));
}

// The worker was started from a blob, so its relative addresses must be told where it came from.
function restoreAddress(address) {
  if (!/^https?:|^file:/.test(address)) return;
  const resolved = (given) => (given instanceof Request ? given : new URL(given, address).href);
  Object.defineProperty(globalThis, "location", { value: new URL(address), configurable: true });
  replaceMethod(globalThis, "fetch", (_, [given, ...rest], call) => call([resolved(given), ...rest]));
  replaceMethod(globalThis, "importScripts", (_, args, call) => call(args.map(resolved)));
  replaceMethod(prototypeOf("XMLHttpRequest"), "open", (_, [method, given, ...rest], call) => call([method, resolved(given), ...rest]));
  for (const name of ["match", "put", "add", "delete"]) {
    replaceMethod(prototypeOf("Cache"), name, (_, [given, ...rest], call) => call([resolved(given), ...rest]));
  }
  for (const type of ["Request", "WebSocket", "EventSource"].filter((name) => globalThis[name])) {
    const construct = (target, [given, ...rest], newTarget) => Reflect.construct(target, [resolved(given), ...rest], newTarget);
    globalThis[type] = new Proxy(globalThis[type], { construct });
  }
}

// Gives the function that sends a summary up from a worker.
function connectWorker() {
  let port = globalThis.postMessage ? globalThis : null;
  addEventListener("connect", (event) => {
    port ??= event.ports[0];
    record.publish();
  });
  // Once the page has its answer it may end the worker, so the summary goes first.
  const publishFirst = (_, args, call) => {
    guarded(() => record.publishIfStale());
    return call(args);
  };
  replaceMethod(globalThis, "postMessage", publishFirst);
  afterMethod(globalThis, "close", () => record.end());
  replaceMethod(MessagePort.prototype, "postMessage", publishFirst);
  return (scope) => unseen(() => port?.postMessage({ [MESSAGE_KEY]: scope }));
}
