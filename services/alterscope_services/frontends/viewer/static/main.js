// The case, the tabs and the keyboard.
import { atlas } from "./atlas.js";
import { attribution } from "./attribution.js";
import { abandon, call, cancel } from "./calls.js";
import { counterfactual } from "./counterfactual.js";
import { $, download, element, fill, percent } from "./dom.js";
import { Pane } from "./pane.js";

const TABS = { counterfactual, attribution, atlas };
const models = await (await fetch("api/models")).json();
const atlases = new Map();
let model, tab = "counterfactual", current = null, shown = null;

function fail({ error, reason }, again) {
  const frames = /choose a frame|^frame is/.test(error), outside = reason === "OUT_OF_DOMAIN";
  const plain = outside ? `this image is unlike those that ${model.name} was trained on, so it gets no prediction. Check the model` : error;
  $("message").textContent = `${plain[0].toUpperCase()}${plain.slice(1)}.`;
  $("frame-choice").hidden = !frames;
  $("again").textContent = outside ? "Go on anyway" : frames ? "Open" : "Try again";
  $("again").onclick = () => {
    if (outside) current.subject.allow = true;
    if (frames) current.subject.frame = $("frame").value;
    again();
  };
  $("error").hidden = false;
}

function open(file, name) {
  current = { file, name, subject: { model: model.name }, classified: null, choices: {}, results: new Map() };
  $("case").hidden = true;
  if (tab === "atlas") tab = "attribution";
  refresh();
}

async function classify() {
  const result = await call("classify", current.subject, current.file, (failure) => fail(failure, refresh));
  if (!result) return false;
  current.classified = result;
  $("name").textContent = current.name;
  $("thumbnail").replaceChildren(new Pane().show(result.picture, "", result.isSynthetic));
  $("probabilities").replaceChildren(...model.classes.map((label) => {
    const value = result.prediction.probabilities[label], name = element(label === result.prediction.label ? "strong" : "span", {}, label);
    return element("div", {}, name, percent(value), element("progress", { value, max: 1, ariaLabel: label }));
  }));
  $("outside").hidden = !current.subject.allow;
  $("case").hidden = false;
  return true;
}

function parameters() {
  const view = TABS[tab];
  return view.needsImage ? { ...current.subject, ...view.defaults?.(model), ...current.choices[tab] } : { model: model.name };
}

// Bring the page in line with the model, the image, the tab and its choices. With `keep`, the old result stays meanwhile.
async function refresh(keep = false) {
  abandon();
  if (!TABS[tab].worksWith(model)) tab = "attribution";
  const view = TABS[tab];
  for (const button of document.querySelectorAll("[role=tab]")) {
    button.disabled = !TABS[button.dataset.tab].worksWith(model);
    button.ariaSelected = button.dataset.tab === tab;
    if (!keep) $(button.dataset.tab).hidden = true;
  }
  if (!keep) [shown, $("summary").textContent, $("downloads").hidden] = [null, "", true];
  $("empty").hidden = !view.needsImage || current !== null;
  if (view.needsImage && (!current || !(current.classified || (await classify())))) return;

  const asked = parameters(), results = view.needsImage ? current.results : atlases, key = JSON.stringify([tab, asked]);
  const result = results.get(key) ?? (await call(view.call, asked, view.needsImage ? current.file : null, (failure) => fail(failure, () => refresh(keep))));
  if (!result) return;
  results.set(key, result);
  shown = { result, asked };
  view.show(result, { model, classified: current?.classified });
  $("summary").textContent = result.summary;
  $("dicom").hidden = !(view.needsImage && current.classified.isDicom);
  $(tab).hidden = $("downloads").hidden = false;
}

async function openSample(url, name) {
  const response = await fetch(url);
  if (response.ok) open(await response.blob(), name);
  else fail(await response.json(), () => openSample(url, name));
}

function chooseModel(name) {
  model = models.find((candidate) => candidate.name === name);
  fill($("model"), models.map((candidate) => candidate.name), name);
  const drawn = (model.generates ? model.classes : []).map((label) => {
    let seed = 0;
    const url = () => `api/samples/drawn?${new URLSearchParams({ model: name, label, seed: seed++ })}`;
    return element("button", { onclick: () => openSample(url(), `Synthetic ${label}`) }, `Synthetic ${label}`);
  });
  const photograph = element("button", { onclick: () => openSample("api/samples/photograph", "Sample photograph") }, "Sample photograph");
  $("samples").replaceChildren(...(model.locator ? [photograph] : []), ...drawn);
  if (current) open(current.file, current.name);
  else refresh();
}

for (const [name, view] of Object.entries(TABS)) {
  view.connect((choice) => {
    current.choices[name] = { ...current.choices[name], ...choice };
    refresh(true);
  });
}
for (const button of document.querySelectorAll("[role=tab]")) button.onclick = () => { tab = button.dataset.tab; refresh(); };
$("model").onchange = () => chooseModel($("model").value);
$("file").onchange = () => {
  const [file] = $("file").files;
  if (file) open(file, file.name);
  $("file").value = "";
};
$("cancel").onclick = cancel;
$("report").onclick = () => download(`${tab}.html`, shown.result.report, "text/html");
$("dicom").onclick = async () => {
  const result = await call(TABS[tab].call, { ...shown.asked, dicom: true }, current.file, (failure) => fail(failure, $("dicom").onclick));
  if (result) download(`${tab}-dicom.zip`, Uint8Array.from(atob(result.dicom), (c) => c.charCodeAt(0)), "application/zip");
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  const file = event.type === "drop" && event.dataTransfer.files[0];
  if (file) open(file, file.name);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") return cancel();
  const ownKey = event.target.matches(event.key.startsWith("Arrow") ? "input:not([type=file]), select" : event.key === " " ? "button:focus-visible, input, select" : "input[type=number], select");
  const action = shown && !ownKey && !event.ctrlKey && !event.metaKey && !event.altKey && TABS[tab].keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action) return;
  event.preventDefault();
  action();
};

if (models.error) fail(models, () => location.reload());
else chooseModel(models[0].name);
