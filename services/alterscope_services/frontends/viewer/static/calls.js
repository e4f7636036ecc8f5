// Calls to the server. While the page is drawn it says what it needs, and gets only the answer to that very question.
import { update } from "./state.js";

const KEPT_RESULTS = 24; // an overlay may take 16 MB
const LOST = { error: "the viewer's server can't be reached, or the file can't be read" };
const calls = new Map(); // by question, the most recently needed last
let needed = [];

const keyOf = ({ route, parameters, images }) => JSON.stringify([route, parameters, images?.map((image) => image.id)]);

// A question is a route, its parameters, and any images to send. Returns its result, if that has come.
export function need(question) {
  const key = keyOf(question), call = calls.get(key) ?? start(question);
  calls.delete(key);
  calls.set(key, call);
  needed.push(call);
  return call.result;
}

export const known = (question) => calls.get(keyOf(question))?.result;

// Draws the page, and drops the calls that it no longer needs. Returns the first one that it still waits for.
export function needing(draw) {
  needed = [];
  draw();
  const large = [...calls.values()].filter((call) => call.question.route !== "classify");
  for (const [key, call] of calls) {
    const isOld = large.includes(call) && large.indexOf(call) < large.length - KEPT_RESULTS;
    if (needed.includes(call) || (call.result && !isOld)) continue;
    call.abort.abort();
    calls.delete(key);
  }
  return needed.find((call) => !call.result);
}

export function cancel() {
  for (const call of needed.filter(({ result, failure }) => !result && !failure)) {
    call.failure = { error: "cancelled", reason: "CANCELLED" };
    call.abort.abort();
  }
}

export function retry(call) {
  calls.delete(keyOf(call.question));
  update();
}

// The call gains a `result` or a `failure`, and the page is drawn again at each change.
export function start(question) {
  const call = { question, abort: new AbortController(), stage: "Working" };
  call.done = run(call).catch((failure) => { call.failure ??= failure?.error ? failure : LOST; }).then(() => update());
  return call;
}

async function run(call) {
  const { route, parameters = {}, images = [] } = call.question;
  const files = await Promise.all(images.map(fileOf));
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  const names = images.map((image) => image.name.toWellFormed());
  // Several files go behind one line that lists them.
  const list = `${JSON.stringify(files.map((file, index) => [names[index], file.size]))}\n`;
  const sent = route === "audit" ? { body: new Blob([list, ...files]) } : { body: files[0], headers: { "Image-Name": encodeURIComponent(names[0] ?? "") } };
  for await (const line of lines(await fetch(`api/${route}?${query}`, { method: "POST", signal: call.abort.signal, ...sent }))) {
    if (line.error) throw line;
    Object.assign(call, line);
    if (line.result) return;
    update();
  }
  throw LOST;
}

async function fileOf(image) {
  if (!image.file) {
    const response = await fetch(image.url);
    if (!response.ok) throw await response.json();
    image.file = await response.blob();
  }
  return image.file;
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const parts = chunk.value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop();
    yield* parts.map((line) => JSON.parse(line));
  }
  if (rest) yield JSON.parse(rest);
}
