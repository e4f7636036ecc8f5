// An audit's own page, in a frame that runs no script: a saved one, or one of the open images.
import { need } from "./calls.js";
import { $, fill, source } from "./dom.js";
import { state, update } from "./state.js";

export const audit = {
  keys: {},
  draw(model) {
    const saved = need({ route: "audits", parameters: { model: model.name } }) ?? [];
    const images = Array.isArray(state.audit) ? state.audit : null;
    const index = images ? -1 : Math.max(0, saved.findIndex(({ name }) => name === state.audit));
    const result = images ? need({ route: "audit", images, parameters: { model: model.name } }) : saved[index];
    $("saved-audit").parentElement.hidden = !saved.length;
    fill($("saved-audit"), saved.map(({ name }) => name), index);
    $("run-audit").disabled = state.images.length < 2;
    $("run-audit").textContent = state.images.length < 2 ? "Audit the open images" : `Audit the ${state.images.length} open images`;
    $("audit-page").hidden = !result;
    if (result) source($("audit-page"), "srcdoc", result.report);
    const hint = `An audit says what ${model.name} relies on in a whole cohort. Drop the cohort's images here, or start the viewer with --results and the folder that “alterscope audit” wrote for this model.`;
    return { result, what: `audit ${result?.name ?? ""}`, hint: result || images ? "" : hint };
  },
};

$("saved-audit").onchange = () => update({ audit: $("saved-audit").value });
$("run-audit").onclick = () => update({ audit: state.images });
