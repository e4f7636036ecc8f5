// An attribution map over the whole image, beside the image itself.
import { $, element, fill, press } from "./dom.js";
import { Pane, Zoom } from "./pane.js";

const METHODS = { scim: "SCIM", cam: "CAM", gradcam: "Grad-CAM", gradients: "Gradients", smoothgrad: "SmoothGrad", shap: "SHAP", lime: "LIME" };
const LEGENDS = { scim: "the outline is the model's evidence, not a lesion", shap: "red is for the class, and blue against", lime: "red is for the class, and blue against" };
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
  defaults: (model) => ({ method: model.has_gradients ? "scim" : "lime" }),
  keys: { ...zoom.keys, ArrowLeft: () => fade(-2), ArrowRight: () => fade(2) },
  connect(choose) {
    Object.entries(METHODS).forEach(([method, title], index) => {
      const button = element("button", { value: method, onclick: () => choose({ method }) }, title);
      $("methods").append(button);
      this.keys[index + 1] = () => button.click();
    });
    $("evidence").onchange = () => choose({ target: $("evidence").value });
  },
  show(result, { model, classified }) {
    for (const button of $("methods").children) button.disabled = !model.has_gradients && button.value !== "lime";
    press($("methods"), (button) => button.value === result.method);
    fill($("evidence"), model.classes, result.target);
    plain.show(classified.picture, "The image", classified.isSynthetic);
    mapped.show(classified.picture, `${METHODS[result.method]}: ${LEGENDS[result.method] ?? "brighter is more evidence"}`, classified.isSynthetic);
    overlay.src = result.overlay;
    $("panels").replaceChildren(...Object.entries(result.panels).map(([name, picture]) => new Pane().show(picture, PANELS[name], classified.isSynthetic)));
    if (shown !== classified) zoom.set(1, 0, 0);
    shown = classified;
  },
};
