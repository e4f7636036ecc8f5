// The latent atlas. A class has a shape as well as a colour, which is one of Okabe and Ito's.
import { $, element, press, shape, verdict } from "./dom.js";
import { Pane } from "./pane.js";

const COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00"];
const MARKS = ["●", "▲", "■", "◆", "▼"];
const pane = new Pane(), ring = shape("circle", { class: "here", r: 2.4 });
let points, classes, space = "W", current = 0;

const place = (point) => [100 * point[space][0], 100 - 100 * point[space][1]];
const look = (label) => [COLOURS[classes.indexOf(label) % COLOURS.length], MARKS[classes.indexOf(label) % MARKS.length]];

$("pointed").append(pane.figure);
for (const button of $("spaces").children) button.onclick = () => { space = button.dataset.space; draw(); };
$("dots").onpointermove = $("dots").onpointerdown = (event) => {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform($("dots").getScreenCTM().inverse());
  const distances = points.map(place).map(([u, v]) => Math.hypot(u - x, v - y));
  point(distances.indexOf(Math.min(...distances)));
};

function point(index) {
  current = (index + points.length) % points.length;
  const [x, y] = place(points[current]);
  ring.setAttribute("cx", x);
  ring.setAttribute("cy", y);
  pane.show(points[current].picture, `The model says ${verdict(points[current].prediction)}`, true);
}

function draw() {
  $("dots").replaceChildren(...points.map((dot) => {
    const [x, y] = place(dot), [fill, mark] = look(dot.prediction.label);
    return shape("text", { x, y, fill }, mark);
  }), ring);
  press($("spaces"), (button) => button.dataset.space === space);
  point(current);
}

export const atlas = {
  call: "atlas",
  needsImage: false,
  worksWith: (model) => model.generates,
  keys: { ArrowLeft: () => point(current - 1), ArrowRight: () => point(current + 1) },
  connect() {},
  show(result, { model }) {
    [points, classes, current] = [result.points, model.classes, 0];
    $("legend").replaceChildren(...classes.map((label) => {
      const [colour, mark] = look(label), item = element("span", {}, `${mark} called ${label}`);
      item.style.color = colour;
      return item;
    }));
    draw();
  },
};
