// Draws the page from its state: the model, the tabs, and the call that is waited for. Also the keyboard.
import { atlas } from "./atlas.js";
import { attribution } from "./attribution.js";
import { audit } from "./audit.js";
import { cancel, need, needing, retry } from "./calls.js";
import { counterfactual } from "./counterfactual.js";
import { $, capital, fill, source } from "./dom.js";
import { drawDownloads } from "./downloads.js";
import { change, drawImages, imageKeys, subjectOf } from "./images.js";
import { slides } from "./slides.js";
import { drawWith, state, update } from "./state.js";

// A tab's `draw` returns its `result` or a `hint`, `what` that result is, and the `question` if it is about an image.
const TABS = { counterfactual, attribution, slides, audit, atlas };
const CARD_STYLE = "<base target=_blank><style>body { margin: 8px 20px; font: 15px/1.45 system-ui, sans-serif } th, td { padding: 3px 14px 3px 0; text-align: left } pre { white-space: pre-wrap }</style>";
let keys = {}; // of the tab that is shown
let settled = null; // the last choices that gave a result, which Cancel goes back to

function drawModel(model, { models, slides: slideNames }) {
  fill($("model"), models.map(({ name }) => name), models.indexOf(model));
  $("caution").textContent = model.caution;
  $("about").onclick = () => {
    source($("card-page"), "srcdoc", CARD_STYLE + (model.card || "<p>This model has no card.</p>"));
    $("card").showModal();
  };
  for (const button of document.querySelectorAll("[role=tab]")) {
    button.ariaSelected = button.dataset.tab === state.tab;
    button.hidden = button.dataset.tab === "slides" && !slideNames.length;
  }
  const address = `#${new URLSearchParams({ model: model.name, tab: state.tab })}`;
  if (location.hash !== address) history.replaceState(null, "", address);
}

function drawTab() {
  const served = need({ route: "start" });
  if (!served) return;
  const model = served.models.find(({ name }) => name === state.model) ?? served.models[0];
  state.model = model.name;
  if (!Object.hasOwn(TABS, state.tab) || (state.tab === "slides" && !served.slides.length)) {
    state.tab = model.counterfactuals ? "counterfactual" : "attribution";
  }
  drawModel(model, served);

  const tab = TABS[state.tab], subject = tab.needsImage && state.image ? subjectOf(model) : null;
  const isReady = !tab.needsImage || Boolean(subject?.answer);
  for (const name of Object.keys(TABS)) $(name).hidden = name !== state.tab || !isReady;
  const shown = isReady ? tab.draw(model, subject, served.slides) : { hint: state.image ? "" : "Choose an image or a sample to begin." };
  drawImages(model, subject ?? shown.subject);
  drawDownloads(model, subject, shown);
  $("summary").textContent = shown.result?.summary ?? "";
  $("empty").textContent = shown.hint ?? "";
  keys = { ...imageKeys, ...(shown.result || tab === slides ? tab.keys : {}) };
  if (settled?.tab !== tab || settled.answer !== subject?.answer) settled = null;
  if (shown.result && subject) settled = { tab, answer: subject.answer, state: { method: state.method, choices: state.choices } };
}

function drawFailure(call) {
  const { error, reason } = call.failure, { images, name = images?.length === 1 && images[0].name } = call.question;
  const isOutside = reason === "OUT_OF_DOMAIN", needsRegion = isOutside || reason === "NOT_LOCATED";
  const words = isOutside ? `this image is unlike those that ${state.model} was trained on, so it gets no prediction. Check the model` : error.replace(/\.$/, "");
  $("message").textContent = `${name && reason !== "CANCELLED" ? `${name}: ${words}` : capital(words)}.`;
  $("again").textContent = isOutside ? "Go on anyway" : "Try again";
  $("again").onclick = () => (isOutside ? change(state.image, { allowed: state.model }) : retry(call));
  $("mend").hidden = !needsRegion;
}

function draw() {
  const call = needing(drawTab);
  $("working").hidden = !call || Boolean(call.failure);
  $("error").hidden = !call?.failure;
  $("preview").hidden = !call?.preview || Boolean(call.failure);
  if (!call) return;
  if (call.preview) $("preview").querySelector("img").src = call.preview;
  $("empty").textContent = "";
  if (call.failure) return drawFailure(call);
  $("stage").textContent = call.stage;
  if (call.fraction) $("progress").value = call.fraction;
  else $("progress").removeAttribute("value");
}

function stop() {
  cancel();
  update(settled?.state);
}

function fromAddress() {
  const { model = null, tab = null } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { model, tab, choices: {} };
}

// Whether the focused control has a use of its own for the key.
function isTaken({ key, target }) {
  if (key.startsWith("Arrow")) return target.matches("input:not([type=file]), select");
  return target.matches(key === " " ? "button:focus-visible, input, select" : "input[type=number], select");
}

for (const button of document.querySelectorAll("[role=tab]")) button.onclick = () => update({ tab: button.dataset.tab });
$("model").onchange = () => update({ model: $("model").value, choices: {}, audit: null });
$("cancel").onclick = stop;
$("mend").onclick = () => $("draw-region").click();
window.onhashchange = () => update(fromAddress());
document.onkeydown = (event) => {
  if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") return stop();
  const action = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || isTaken(event)) return;
  event.preventDefault();
  action();
};

Object.assign(state, fromAddress());
drawWith(draw);
