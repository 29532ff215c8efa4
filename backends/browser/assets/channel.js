// Gives jobs to a device that may never answer.

const OPEN_SECONDS = 30;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const deviceName = ({ renderer, vendor, architecture }) => renderer || `${vendor} ${architecture}`;

// An opening is the name of a language, or a library's setup.
function openAny(opening) {
  return opening.library ? openLibrary(opening) : openDevice(opening);
}

function serveJobs() {
  let device;
  onmessage = async ({ data: { opening, job } }) => {
    try {
      if (opening) postMessage((device = await openAny(opening)).facts);
      else if (job) postMessage(await runJob(device, job));
      else postMessage(await device.isAlive());
    } catch (error) {
      postMessage({ failure: error.message });
    }
  };
}

// A worker keeps the page alive while a shader compiles, and can be ended when one hangs.
async function openInWorker(opening) {
  const source = `${document.getElementById("executor").textContent}\n${openAny}\n(${serveJobs})();`;
  const worker = new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
  const ask = (request) =>
    new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => (data.failure ? reject(new Error(data.failure)) : resolve(data));
      worker.onerror = () => reject(new Error("the worker failed"));
      worker.postMessage(request);
    });
  const close = () => worker.terminate();
  try {
    return { facts: await ask({ opening }), run: (job) => ask({ job }), isAlive: () => ask({}), close };
  } catch (error) {
    close();
    throw error;
  }
}

// Some browsers offer an API to the page alone.
async function openInPage(opening) {
  const device = await openAny(opening);
  return {
    facts: device.facts,
    run: (job) => sleep(0).then(() => runJob(device, job)),
    isAlive: async () => device.isAlive(),
    close: () => device.close(),
  };
}

function within(seconds, work, giveUp) {
  let timer;
  const late = new Promise((resolve) => (timer = setTimeout(() => resolve(giveUp()), seconds * 1000)));
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

function connect(opening) {
  const opened = openInWorker(opening).catch(() => openInPage(opening));
  const late = new Error(`${opening.library ?? API_NAMES[opening]} did not start in ${OPEN_SECONDS} s`);
  return within(OPEN_SECONDS, opened, () => Promise.reject(late));
}

function runWithin(seconds, channel, job) {
  const died = (status, message) => ({ status, message, outputs: [] });
  const work = channel.run(job).catch((error) => died("crash", error.message));
  return within(seconds, work, () => died("timeout", `the browser gave no answer in ${seconds} s`));
}
