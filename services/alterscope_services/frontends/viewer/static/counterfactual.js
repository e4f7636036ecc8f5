// The trajectory, its causes and the alternatives. One result holds them all, so looking through them calls no server.
import { need } from "./calls.js";
import { $, capital, children, clamp, element, fill, press, put, score, shape } from "./dom.js";
import { ranked } from "./images.js";
import { Pane, Zoom } from "./pane.js";
import { choose, look, lookOf, state } from "./state.js";

const BLINK_MILLISECONDS = 600, SEEDS = 1e6;
const ENDS = { found: "Counterfactual", placebo_turns: "No counterfactual; redrawn with its own label", reconstruction_turns: "No counterfactual; redrawn unedited" };
const [left, right] = [new Pane(), new Pane()];
const zoom = new Zoom([left, right], $("counterfactual").querySelector(".zoom"));
const marker = shape("circle", { r: 5 });
const x = (position) => 60 + 640 * position;

const move = (step) => look({ step: clamp(step, 0, Number($("position").max)), picked: null });
const setMode = (mode) => look({ mode, flipped: false, paused: false });
const toggle = (mode) => setMode(state.look.mode === mode ? "side" : mode);
const withCause = (name, cause) => (cause ? `${name} (${cause})` : name);

// A small picture that puts itself in the right pane.
function pickable(frame, name, ...words) {
  const onclick = () => look({ picked: state.look.picked?.frame === frame ? null : { frame, name } });
  return element("button", { onclick, frame, ariaLabel: name }, new Pane().show(frame.picture, "", true), ...words);
}

function drawFactor({ cause, share, note, frame }, result) {
  const title = element(cause === result.cause ? "strong" : "span", {}, `${capital(cause)}: ${Math.round(100 * share)}%`);
  const words = element("div", {}, title, element("small", {}, note));
  return frame ? pickable(frame, `${capital(cause)} alone`, words) : element("div", {}, words);
}

function drawCurve(model, result, target, step) {
  const values = result.trajectory.map((frame) => frame.prediction.scores[target]), isValue = model.task === "regression";
  const [low, high] = isValue ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const y = (value) => 78 - (60 * (value - low)) / (high - low || 1), turn = result.turningPoint;
  const text = (at, height, anchor, words) => shape("text", { x: at, y: height, "text-anchor": anchor }, words);
  children($("curve"), [result], () => [
    ...[low, (low + high) / 2, high].flatMap((value) => [
      shape("line", { x1: x(0), x2: x(1), y1: y(value), y2: y(value) }),
      text(x(0) - 8, y(value) + 4, "end", isValue ? score(model, value) : `${100 * value}%`),
    ]),
    shape("polyline", { points: result.trajectory.map((frame, index) => `${x(frame.position)},${y(values[index])}`).join(" ") }),
    ...(turn === null ? [] : [shape("line", { class: "turn", x1: x(turn), x2: x(turn), y1: 16, y2: 78 }), text(x(turn), 12, "middle", `${isValue ? "arrives" : "turns"} at ${Math.round(100 * turn)}%`)]),
    text(x(0), 96, "start", "original"),
    text(x(0.5), 96, "middle", isValue ? target : `probability of ${target}`),
    text(x(1), 96, "end", result.outcome === "found" ? "counterfactual" : "no counterfactual"),
    marker,
  ]);
  marker.setAttribute("cx", x(result.trajectory[step].position));
  marker.setAttribute("cy", y(values[step]));
  Object.assign($("position"), { max: values.length - 1, ariaValueText: `${target} ${score(model, values[step])}` });
  $("position").value = step;
}

function drawResult(model, result, target, source) {
  const { step, picked, mode, flipped } = lookOf(result, { step: result.trajectory.length - 1, mode: "side" });
  const [original] = result.trajectory, frame = picked?.frame ?? result.trajectory[step];
  const end = result.outcome === "found" ? withCause(ENDS.found, frame.cause) : (ENDS[result.outcome] ?? "No counterfactual; the closest try");
  const name = picked?.name ?? (frame.position < 1 ? `${Math.round(100 * frame.position)}% of the way` : end);
  const showOriginal = (pane) => pane.show(original.picture, `Original: ${original.prediction.words}`, source.isSynthetic);
  left.figure.hidden = mode === "blink";
  if (mode === "change") left.show(frame.change, "Change in the picture beside this: brighter is more", false);
  else showOriginal(left);
  if (frame === original || (mode === "blink" && flipped)) showOriginal(right);
  else right.show(frame.picture, `${name}: ${frame.prediction.words}`, true);
  zoom.follow(result);
  drawCurve(model, result, target, step);
  marker.toggleAttribute("hidden", Boolean(picked)); // a picked picture isn't on this path
  children($("causes"), [result], () => result.factors.map((factor) => drawFactor(factor, result)));
  children($("alternatives"), [result], () => result.alternatives.map((other, index) =>
    pickable(other, withCause(`Alternative ${index + 1}`, other.cause), element("small", {}, other.cause ?? ""))));
  for (const group of [$("causes"), $("alternatives")]) {
    group.parentElement.hidden = !group.children.length;
    press(group, (button) => button.frame === frame);
  }
  press($("modes"), (button) => button.dataset.mode === mode);
}

export const counterfactual = {
  needsImage: true,
  keys: {
    ...zoom.keys,
    ArrowLeft: () => move(state.look.step - 1),
    ArrowRight: () => move(state.look.step + 1),
    b: () => toggle("blink"),
    c: () => toggle("change"),
    " ": () => look({ flipped: !state.look.flipped, paused: true }),
  },
  draw(model, { source, answer, ask }) {
    const targets = model.classes.filter((name) => name !== answer.prediction.label), isValue = model.task === "regression";
    const { target = ranked(model, answer.prediction).find((name) => targets.includes(name)), value, seed } = state.choices;
    $("turn").textContent = { multiclass: "Turn to", multilabel: answer.prediction.labels.includes(target) ? "Remove" : "Add", regression: "Move" }[model.task];
    fill($("target"), targets, targets.indexOf(target));
    $("goal").hidden = !isValue;
    put($("value"), value);
    const question = (!isValue || Number.isFinite(value)) && ask("counterfactual", { target, value, seed }), result = question && need(question);
    $("redrawn").hidden = !result;
    for (const button of [...$("modes").children, $("reseed")]) button.disabled = !result;
    if (result) drawResult(model, result, target, source);
    if (!question) return { hint: `The model says ${answer.prediction.words}. Type the value to move it to.` };
    return { question, result, what: `counterfactual ${target} ${value ?? ""}` };
  },
};

$("comparison").append(left.figure, right.figure);
$("position").oninput = () => move($("position").valueAsNumber);
for (const button of $("modes").children) button.onclick = () => setMode(button.dataset.mode);
$("target").onchange = () => choose({ target: $("target").value, value: undefined });
$("value").onchange = () => choose({ value: $("value").valueAsNumber });
$("reseed").onclick = () => choose({ seed: Math.floor(Math.random() * SEEDS) });
setInterval(() => state.look.mode === "blink" && !state.look.paused && look({ flipped: !state.look.flipped }), BLINK_MILLISECONDS);
