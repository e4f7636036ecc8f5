// One call to the server at a time, with its progress, cancelling and errors.
import { $ } from "./dom.js";

let running = null;

export function cancel() {
  running?.abort();
}

// Drop what is under way, without a word.
export function abandon() {
  const call = running;
  running = null;
  call?.abort();
  $("working").hidden = $("error").hidden = true;
}

// Resolves to the result. After a failure, which `onFailure` is told, or when it is abandoned, to null.
export async function call(name, parameters, body, onFailure) {
  abandon();
  const mine = (running = new AbortController());
  $("working").hidden = false;
  $("stage").textContent = "Working";
  $("progress").removeAttribute("value");
  try {
    const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
    const response = await fetch(`api/${name}?${query}`, { method: "POST", body, signal: mine.signal });
    for await (const update of lines(response)) {
      if (update.error) throw update;
      if (update.result) return running === mine ? update.result : null;
      $("stage").textContent = update.stage;
      $("progress").value = update.fraction;
    }
    throw new Error();
  } catch (failure) {
    const lost = mine.signal.aborted ? "cancelled" : "the server can't be reached, or the file can't be read";
    if (running === mine) onFailure(failure.error ? failure : { error: lost });
    return null;
  } finally {
    if (running === mine) $("working").hidden = true;
  }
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
