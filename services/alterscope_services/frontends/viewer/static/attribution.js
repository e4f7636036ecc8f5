// An attribution map over the whole image, beside the image itself.
import { need } from "./calls.js";
import { $, capital, children, clamp, colourKey, element, fill, press, source as setSource } from "./dom.js";
import { ranked } from "./images.js";
import { Pane, Zoom } from "./pane.js";
import { choose, state, update } from "./state.js";

const OPACITY_STEP = 0.1;
const [plain, mapped] = [new Pane(), new Pane()];
const zoom = new Zoom([plain, mapped], $("attribution").querySelector(".zoom"));
const overlay = element("img", { alt: "", draggable: false });

const fade = (steps) => update({ opacity: clamp(state.opacity + steps * OPACITY_STEP, 0, 1) });
const panelTitle = (name) => capital(name.replace("-", " ")).replace(/^\w+(?= mask)/, (method) => method.toUpperCase());

// The map that the state asks for, and words for it. `preferred` is the class to explain, unless one was chosen.
export function mapOf(model, { answer, ask }, preferred) {
  const method = model.methods.find(({ name }) => name === state.method) ?? model.methods[0];
  const target = state.choices.evidence ?? preferred ?? ranked(model, answer.prediction)[0];
  const question = ask("explain", { method: method.name, target });
  return { method, target, question, result: need(question), caption: `${method.title} for ${target}: ${method.legend}` };
}

export const attribution = {
  needsImage: true,
  keys: { ...zoom.keys, ArrowLeft: () => fade(-1), ArrowRight: () => fade(1) },
  draw(model, subject) {
    const { method, target, question, result, caption } = mapOf(model, subject), { source } = subject;
    children($("methods"), [model], () => model.methods.map(({ name, title }) => element("button", { value: name, onclick: () => update({ method: name }) }, title)));
    press($("methods"), (button) => button.value === method.name);
    fill($("evidence"), model.classes, model.classes.indexOf(target));
    $("opacity").value = overlay.style.opacity = state.opacity;
    $("maps").style.setProperty("--wideness", source.width / source.height);
    plain.show(source.picture, "The image", source.isSynthetic);
    mapped.show(source.picture, result ? caption : "No map yet", source.isSynthetic);
    zoom.follow(source);
    overlay.hidden = !result;
    if (result) setSource(overlay, "src", result.overlay);
    children($("map-key"), [result], () => (result ? [colourKey(result.key)] : []));
    children($("panels"), [result], () => Object.entries(result?.panels ?? {}).map(([name, picture]) => new Pane().show(picture, panelTitle(name), source.isSynthetic)));
    return { question, result, what: `${method.name} ${target}` };
  },
};

mapped.sheet.append(overlay);
$("maps").append(plain.figure, mapped.figure);
$("opacity").oninput = () => update({ opacity: $("opacity").valueAsNumber });
$("evidence").onchange = () => choose({ evidence: $("evidence").value });
for (let key = 1; key <= 9; key++) attribution.keys[key] = () => $("methods").children[key - 1]?.click();
