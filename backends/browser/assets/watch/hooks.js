// Wraps the browser's own methods. A fault in the watcher is reported, and never reaches the app.

let isOwnWork = false;

// The watcher's own calls pass through its hooks untouched.
function unseen(work) {
  const wasOwnWork = isOwnWork;
  isOwnWork = true;
  try {
    return work();
  } finally {
    isOwnWork = wasOwnWork;
  }
}

function guarded(work) {
  try {
    return unseen(work);
  } catch (error) {
    record.watcherFailed(error);
  }
}

// `replacement` gets the object, the arguments, and a function that calls the browser's method with any arguments.
function replaceMethod(owner, name, replacement) {
  const original = owner?.[name];
  if (!original) return;
  owner[name] = function (...args) {
    if (isOwnWork) return original.apply(this, args);
    return replacement(this, args, (given) => original.apply(this, given));
  };
}

// `observe` gets the object, the arguments and the result of each call that did not throw.
function afterMethod(owner, name, observe) {
  replaceMethod(owner, name, (self, args, call) => {
    const result = call(args);
    guarded(() => observe(self, args, result));
    return result;
  });
}

const prototypeOf = (name) => globalThis[name]?.prototype;

function entryOf(map, key, make) {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}

// Thrown for a pass that cannot be watched. The message completes "3 passes …".
class Unwatchable extends Error {}

// WebGL answers at once and WebGPU later. So the work that they share is a generator, which yields each answer.
function runNow(steps) {
  let step = steps.next();
  while (!step.done) step = steps.next(step.value);
  return step.value;
}

async function runLater(steps) {
  let step = steps.next();
  while (!step.done) {
    step = await Promise.resolve(step.value).then((answer) => steps.next(answer), (error) => steps.throw(error));
  }
  return step.value;
}
