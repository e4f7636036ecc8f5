// Downloads. One that needs a call has its own, so it goes on whatever the page shows meanwhile.
import { start } from "./calls.js";
import { $, children, element } from "./dom.js";
import { state, update } from "./state.js";

const LONGEST_TITLE = 100; // characters, so that a name stays within a file system's limit
const KEEP_MILLISECONDS = 10000; // for the browser to read the link

function save(name, content, type) {
  const link = element("a", { href: URL.createObjectURL(new Blob([content], { type })), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEEP_MILLISECONDS);
}

// It says whose result it is. The file's digest keeps apart two images that have the same name.
function fileName(model, subject, what) {
  const title = subject?.answer.title ?? "", words = [title.slice(0, LONGEST_TITLE), subject?.source.digest, model.name, what];
  return words.join(" ").replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
}

async function saveDicom(question, name) {
  const call = Object.assign(start({ ...question, parameters: { ...question.parameters, dicom: true } }), { name });
  update({ downloads: [...state.downloads, call] });
  await call.done;
  if (!call.result) return;
  save(name, Uint8Array.from(atob(call.result), (character) => character.charCodeAt(0)), "application/zip");
  dismiss(call);
}

function dismiss(call) {
  call.abort.abort();
  update({ downloads: state.downloads.filter((other) => other !== call) });
}

export function drawDownloads(model, subject, { question, result, what }) {
  $("report").hidden = !result;
  $("report").onclick = () => save(`${fileName(model, subject, what)}.html`, result.report, "text/html");
  $("dicom").hidden = !(question && subject.source.isDicom);
  $("dicom").onclick = () => saveDicom(question, `${fileName(model, subject, what)}-dicom.zip`);
  children($("downloading"), state.downloads.flatMap((call) => [call, call.failure]), () => state.downloads.map((call) => {
    const words = call.failure ? `${call.name} wasn't made: ${call.failure.error}.` : `Making ${call.name}…`;
    return element("div", { className: call.failure ? "bar failed" : "bar" }, element("span", {}, words), element("button", { onclick: () => dismiss(call) }, call.failure ? "Close" : "Stop"));
  }));
}
