// The open images: their list, and the chosen one with its frame, its region and the model's answer.
import { known, need } from "./calls.js";
import { $, children, element, press, put, score } from "./dom.js";
import { Pane } from "./pane.js";
import { drawRegion, outline } from "./region.js";
import { state, update } from "./state.js";

const thumbnail = new Pane(), seen = element("div", { className: "region" });
let opened = 0;

// Each has a `name`, and a `file` or a `url`. It is chosen at once, so a file that arrives late replaces nothing.
export function open(images, tab) {
  const added = images.map((image) => ({ id: opened++, frame: 0, region: null, allowed: null, ...image }));
  if (!added.length) return;
  state.images = [...state.images, ...added];
  select(added[0], tab);
}

function select(image, tab = ["slides", "atlas"].includes(state.tab) ? null : state.tab) {
  update({ image, tab, choices: {} });
}

export function change(image, fields) {
  Object.assign(image, fields);
  update({ choices: {} });
}

function about(image, model) {
  const frame = image.frames > 1 ? image.frame : null;
  return (route, parameters) => ({ route, images: [image], parameters: { model: model.name, frame, ...image.region, allow: image.allowed === model.name, ...parameters } });
}

// What is known of the chosen image so far. `ask` makes further questions about it.
export function subjectOf(model) {
  const { image } = state, source = need({ route: "open", images: [image], parameters: { frame: image.frame } });
  if (source) image.frames = source.frames;
  const ask = about(image, model);
  return { image, source, ask, answer: source && need(ask("classify")) };
}

// The model's classes, the one that it favours first.
export function ranked(model, { scores }) {
  return model.task === "regression" ? model.classes : model.classes.toSorted((a, b) => scores[b] - scores[a]);
}

function step(by) {
  const next = state.images[state.images.indexOf(state.image) + by];
  if (next) select(next);
}

function showFrame(frame) {
  if (Number.isInteger(frame) && frame >= 0 && frame < state.image?.frames) change(state.image, { frame });
  else $("frame").value = state.image?.frame;
}

export const imageKeys = { n: () => step(1), p: () => step(-1), "]": () => showFrame(state.image?.frame + 1), "[": () => showFrame(state.image?.frame - 1) };

function drawSamples(model) {
  const button = (name, image) => element("button", { onclick: () => open([image()]) }, name);
  const drawn = (label) => {
    let seed = 0;
    return button(`Synthetic ${label}`, () => ({ name: `Synthetic ${label} ${seed + 1}`, url: `api/samples/drawn?${new URLSearchParams({ model: model.name, label, seed: seed++ })}` }));
  };
  const photograph = button("Sample photograph", () => ({ name: "Sample photograph", url: "api/samples/photograph" }));
  return [...(model.locator ? [photograph] : []), ...(model.generates ? model.classes.map(drawn) : [])];
}

function drawList(model) {
  $("list").hidden = state.images.length < 2;
  $("count").textContent = `Image ${state.images.indexOf(state.image) + 1} of ${state.images.length}`;
  children($("images"), [state.images], () => state.images.map((image) =>
    element("button", { onclick: () => select(image), title: image.name }, element("span", {}, image.name), element("small"))));
  state.images.forEach((image, index) => {
    const row = $("images").children[index], words = known(about(image, model)("classify"))?.prediction.words ?? "";
    if (row.lastChild.textContent !== words) row.lastChild.textContent = words;
    if (image === state.image && row.getAttribute("aria-pressed") !== "true") row.scrollIntoView({ block: "nearest" });
  });
  press($("images"), (_, index) => state.images[index] === state.image);
}

function drawScores(model, { scores, labels }) {
  return model.classes.map((label) => {
    const name = element(labels.includes(label) ? "strong" : "span", {}, label);
    const bar = model.task === "regression" ? "" : element("progress", { value: scores[label], max: 1, ariaLabel: label });
    return element("div", {}, name, score(model, scores[label]), bar);
  });
}

export function drawImages(model, subject) {
  children($("samples"), [model], () => drawSamples(model));
  drawList(model);
  $("case").hidden = !subject;
  if (!subject) return;
  const { image, source, answer } = subject, region = answer?.region ?? image.region;
  $("name").textContent = answer?.title ?? image.name;
  $("frames").hidden = !(image.frames > 1);
  $("frame").max = image.frames - 1;
  $("last-frame").textContent = `of 0 to ${image.frames - 1}`;
  put($("frame"), image.frame);
  $("thumbnail").hidden = $("draw-region").hidden = !source;
  $("whole").hidden = !image.region;
  if (source) {
    thumbnail.show(source.picture, "", source.isSynthetic);
    outline(seen, region, source);
    $("draw-region").onclick = () => drawRegion(source, region, model, (drawn) => change(image, { region: drawn }));
  }
  children($("probabilities"), [answer], () => (answer ? drawScores(model, answer.prediction) : []));
  $("independent").hidden = !answer || model.task !== "multilabel";
  $("outside").hidden = !answer?.isOutside;
}

const openFiles = (files) => open([...files].map((file) => ({ file, name: file.name })));

thumbnail.sheet.append(seen);
$("thumbnail").append(thumbnail.figure);
$("file").onchange = () => {
  openFiles($("file").files);
  $("file").value = "";
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") openFiles(event.dataTransfer.files);
};
$("clear").onclick = () => update({ images: [], image: null, audit: null });
$("previous-frame").onclick = imageKeys["["];
$("next-frame").onclick = imageKeys["]"];
$("frame").onchange = () => showFrame($("frame").valueAsNumber);
$("whole").onclick = () => change(state.image, { region: null });
