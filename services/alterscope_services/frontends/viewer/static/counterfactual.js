// The trajectory, its curve and the comparison. Every frame is here, so nothing below calls the server.
import { $, element, fill, percent, press, shape, verdict } from "./dom.js";
import { Pane, Zoom } from "./pane.js";

const BLINK_MILLISECONDS = 600;
const [left, right] = [new Pane(), new Pane()];
const zoom = new Zoom([left, right], $("counterfactual").querySelector(".zoom"));
const marker = shape("circle", { r: 5 });
const x = (position) => 50 + 900 * position, y = (probability) => 88 - 70 * probability;
let result, synthetic, alternative = null, mode = "side", flipped = false, timer;

$("comparison").append(left.figure, right.figure);
$("position").oninput = () => move(0);
for (const button of $("modes").children) button.onclick = () => setMode(button.dataset.mode);

function draw() {
  const [original] = result.trajectory, step = result.trajectory[$("position").value];
  const frame = alternative ?? step, edited = frame !== original;
  const name = alternative ? "Alternative" : step.position < 1 ? `${Math.round(100 * step.position)}% of the way` : result.found ? "Counterfactual" : "No counterfactual; the closest try";
  const showOriginal = (pane) => pane.show(original.picture, `Original: ${verdict(original.prediction)}`, synthetic);
  left.figure.hidden = mode === "blink";
  if (mode === "change") left.show(result.change, "Change in the counterfactual: brighter is more", false);
  else showOriginal(left);
  if (!edited || (mode === "blink" && flipped)) showOriginal(right);
  else right.show(frame.picture, `${name}: ${verdict(frame.prediction)}`, true);
  marker.setAttribute("cx", x(step.position));
  marker.setAttribute("cy", y(step.prediction.probabilities[result.target]));
  $("position").ariaValueText = `${result.target} ${percent(step.prediction.probabilities[result.target])}`;
  press($("modes"), (button) => button.dataset.mode === mode);
  press($("alternatives"), (_, index) => result.alternatives[index] === alternative);
}

function move(steps) {
  $("position").stepUp(steps);
  alternative = null;
  draw();
}

function flip() {
  flipped = !flipped;
  draw();
}

function setMode(chosen) {
  [mode, flipped] = [chosen, false];
  clearInterval(timer);
  if (mode === "blink") timer = setInterval(flip, BLINK_MILLISECONDS);
  draw();
}

function drawCurve() {
  const points = result.trajectory.map((frame) => `${x(frame.position)},${y(frame.prediction.probabilities[result.target])}`);
  const text = (at, height, anchor, words) => shape("text", { x: at, y: height, "text-anchor": anchor }, words);
  const turn = result.turningPoint;
  $("curve").replaceChildren(
    ...[0, 0.5, 1].flatMap((p) => [shape("line", { x1: x(0), x2: x(1), y1: y(p), y2: y(p) }), text(42, y(p) + 4, "end", `${100 * p}%`)]),
    shape("polyline", { points: points.join(" ") }),
    ...(turn === null ? [] : [shape("line", { class: "turn", x1: x(turn), x2: x(turn), y1: 16, y2: y(0) }), text(x(turn), 12, "middle", `turns at ${Math.round(100 * turn)}%`)]),
    text(x(0), 106, "start", "original"),
    text(x(0.5), 106, "middle", `probability of ${result.target}`),
    text(x(1), 106, "end", result.found ? "counterfactual" : "closest try"),
    marker,
  );
}

export const counterfactual = {
  call: "counterfactual",
  needsImage: true,
  worksWith: (model) => model.counterfactuals,
  keys: {
    ...zoom.keys,
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    b: () => setMode(mode === "blink" ? "side" : "blink"),
    c: () => setMode(mode === "change" ? "side" : "change"),
    " ": () => { clearInterval(timer); flip(); },
  },
  connect(choose) {
    $("target").onchange = () => choose({ target: $("target").value });
    $("reseed").onclick = () => choose({ seed: Math.floor(Math.random() * 1e6) });
  },
  show(found, { model, classified }) {
    [result, synthetic, alternative] = [found, classified.isSynthetic, null];
    fill($("target"), model.classes.filter((name) => name !== classified.prediction.label), result.target);
    $("position").max = result.trajectory.length - 1;
    $("position").value = $("position").max;
    $("alternatives").replaceChildren(...result.alternatives.map((frame, index) => {
      const onclick = () => { alternative = alternative === frame ? null : frame; draw(); };
      return element("button", { onclick }, new Pane().show(frame.picture, `Alternative ${index + 1}`, true));
    }));
    drawCurve();
    zoom.set(1, 0, 0);
    setMode("side");
  },
};
