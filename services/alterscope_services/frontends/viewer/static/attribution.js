// An attribution map over the whole image, beside the image itself.
import { $, element, fill, press } from "./dom.js";
import { Pane, Zoom } from "./pane.js";

const PANELS = { input: "Input", "shap-mask": "SHAP mask", "cam-mask": "CAM mask", intersection: "Intersection", outline: "Outline" };
const [plain, mapped] = [new Pane(), new Pane()];
const zoom = new Zoom([plain, mapped], $("attribution").querySelector(".zoom"));
const overlay = element("img", { alt: "", draggable: false });
let shown;

mapped.sheet.append(overlay);
$("maps").append(plain.figure, mapped.figure);
$("opacity").oninput = () => fade(0);

function fade(steps) {
  $("opacity").stepUp(steps);
  overlay.style.opacity = $("opacity").value;
}

export const attribution = {
  call: "explain",
  needsImage: true,
  worksWith: () => true,
  defaults: (model) => ({ method: model.methods[0].name }),
  keys: { ...zoom.keys, ArrowLeft: () => fade(-2), ArrowRight: () => fade(2) },
  connect(choose) {
    $("methods").onclick = (event) => event.target.value && choose({ method: event.target.value });
    for (let key = 1; key <= 9; key++) this.keys[key] = () => $("methods").children[key - 1]?.click();
    $("evidence").onchange = () => choose({ target: $("evidence").value });
  },
  show(result, { model, classified }) {
    const { title, legend } = model.methods.find(({ name }) => name === result.method);
    $("methods").replaceChildren(...model.methods.map((method) => element("button", { value: method.name }, method.title)));
    press($("methods"), (button) => button.value === result.method);
    fill($("evidence"), model.classes, result.target);
    plain.show(classified.picture, "The image", classified.isSynthetic);
    mapped.show(classified.picture, `${title}: ${legend}`, classified.isSynthetic);
    overlay.src = result.overlay;
    $("panels").replaceChildren(...Object.entries(result.panels).map(([name, picture]) => new Pane().show(picture, PANELS[name], classified.isSynthetic)));
    if (shown !== classified) zoom.set(1, 0, 0);
    shown = classified;
  },
};
