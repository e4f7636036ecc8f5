// The latent atlas. A class has a shape as well as a colour, which is one of Okabe and Ito's.
import { need } from "./calls.js";
import { $, children, element, press, shape } from "./dom.js";
import { Pane, Zoom } from "./pane.js";
import { look, lookOf, state } from "./state.js";

const COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00"];
const MARKS = ["●", "▲", "■", "◆", "▼"];
const SPACES = {
  W: "W holds the styles that the generator draws from. If the colours lie apart here, it has learnt what separates the classes.",
  Z: "Z holds the random numbers that a style is made from. It knows no class, so the colours should be mixed here.",
};
const pane = new Pane(), ring = shape("circle", { class: "here" });
const zoom = new Zoom([{ window: $("plot"), sheet: $("dots") }], $("atlas").querySelector(".zoom"));

const place = (point) => [100 * point[state.look.space][0], 100 - 100 * point[state.look.space][1]];
const step = (by) => look({ index: (state.look.index + by + state.look.of.points.length) % state.look.of.points.length });

export const atlas = {
  keys: { ...zoom.keys, ArrowLeft: () => step(-1), ArrowRight: () => step(1) },
  draw(model) {
    const result = model.generates && need({ route: "atlas", parameters: { model: model.name } });
    $("atlas").hidden = !result;
    if (!result) return { hint: model.generates ? "" : `${model.name} has no generator, so it has no atlas.` };
    const { space, index } = lookOf(result, { space: "W", index: 0 }), pointed = result.points[index];
    // A model that gives no single class has its dots marked by the class that they were drawn as.
    const isCalled = model.task === "multiclass", classOf = (point) => (isCalled ? point.prediction.label : point.label);
    const classes = [...new Set([...(isCalled ? model.classes : []), ...result.points.map(classOf)])];
    const mark = (label) => [COLOURS[classes.indexOf(label) % COLOURS.length], MARKS[classes.indexOf(label) % MARKS.length]];
    children($("legend"), [result], () => classes.map((label) => {
      const [colour, sign] = mark(label), item = element("span", {}, `${sign} ${isCalled ? "called" : "drawn as"} ${label}`);
      item.style.color = colour;
      return item;
    }));
    children($("dots"), [result, space], () => [...result.points.map((point) => {
      const [x, y] = place(point), [fill, sign] = mark(classOf(point));
      return shape("text", { x, y, fill }, sign);
    }), ring]);
    ring.setAttribute("cx", place(pointed)[0]);
    ring.setAttribute("cy", place(pointed)[1]);
    const view = $("dots").viewBox.baseVal;
    zoom.focus = place(pointed).map((at) => (at - view.x) / view.width);
    zoom.follow(`${model.name} ${space}`);
    press($("spaces"), (button) => button.dataset.space === space);
    $("space").textContent = SPACES[space];
    pane.show(pointed.picture, `Drawn as ${pointed.label}. The model says ${pointed.prediction.words}`, true);
    return { result, what: "atlas" };
  },
};

$("pointed").append(pane.figure);
for (const button of $("spaces").children) button.onclick = () => look({ space: button.dataset.space });
for (const type of ["pointermove", "pointerdown"]) {
  $("plot").addEventListener(type, (event) => {
    const box = $("dots").getBoundingClientRect(), view = $("dots").viewBox.baseVal;
    const x = view.x + (view.width * (event.clientX - box.x)) / box.width, y = view.y + (view.height * (event.clientY - box.y)) / box.height;
    const distances = state.look.of.points.map(place).map(([u, v]) => Math.hypot(u - x, v - y));
    look({ index: distances.indexOf(Math.min(...distances)) });
  });
}
