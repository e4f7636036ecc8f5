// A whole slide in OpenSeadragon, with its scan laid over it. A click opens a tile as an image, and shows its map.
import { mapOf } from "./attribution.js";
import { need } from "./calls.js";
import { $, children, clamp, colourKey, element, fill, put, source } from "./dom.js";
import { open, subjectOf } from "./images.js";
import { Pane, zoomControls } from "./pane.js";
import { outline } from "./region.js";
import { look, lookOf, state, update } from "./state.js";

const { OpenSeadragon } = window;
const layer = element("img", { alt: "The scan", draggable: false }), clicked = element("div", { className: "region" });
const cover = element("div", { id: "cover" }, layer, clicked), pane = new Pane();
let viewer, shown, onClick;

// OpenSeadragon keeps the pan and the zoom, so it is told only when the slide changes.
function show(index, { width, height, tileSize }) {
  if (!viewer) {
    viewer = OpenSeadragon({ element: $("slide-view"), drawer: "canvas", showNavigationControl: false, showNavigator: true, navigatorSizeRatio: 0.16, maxZoomPixelRatio: 4, gestureSettingsMouse: { clickToZoom: false } });
    viewer.addHandler("canvas-click", ({ quick, position }) => quick && viewer.isOpen() && onClick(viewer.viewport.viewerElementToImageCoordinates(position)));
    viewer.addHandler("canvas-key", (event) => { event.preventDefaultAction = !event.originalEvent.key.startsWith("Arrow"); });
    viewer.addHandler("open", () => viewer.addOverlay(cover, viewer.world.getHomeBounds()));
    viewer.addHandler("tile-load-failed", () => { $("holes").hidden = false; });
  }
  if (shown === index) return;
  shown = index;
  $("holes").hidden = true;
  const minLevel = Math.min(Math.log2(tileSize), Math.ceil(Math.log2(Math.max(width, height))));
  viewer.open({ width, height, tileSize, minLevel, getTileUrl: (level, column, row) => `api/slides/${index}/${level}/${column}-${row}.jpg` });
}

function swatch(words, [red, green, blue]) {
  const mark = element("i");
  mark.style.background = `rgb(${red} ${green} ${blue})`;
  return element("span", { className: "swatch" }, mark, words);
}

// Returns the class whose heat is shown, if one is.
function drawScan(scan, slide) {
  layer.hidden = $("layers").hidden = !scan;
  const index = scan && lookOf(scan, { index: 0 }).index, chosen = scan?.layers[index];
  children($("layer-key"), [chosen], () => (chosen ? [
    ...(chosen.key ? [colourKey(chosen.key)] : chosen.swatches.map(([words, colour]) => swatch(words, colour))),
    ...(scan.notAssessed ? [swatch("not assessed", scan.notAssessed)] : []),
  ] : []));
  if (!scan) return undefined;
  fill($("layer"), scan.layers.map(({ title }) => title), index);
  source(layer, "src", chosen.picture);
  $("layer-opacity").value = state.layerOpacity;
  // The last cells reach past the slide's edge, where the cover cuts them off.
  const [width, height] = [slide.width, slide.height].map((length, axis) => `${(100 * scan.grid[axis] * scan.tile[axis]) / length}%`);
  Object.assign(layer.style, { width, height, opacity: state.layerOpacity });
  return chosen.target;
}

function drawTile(model, slide, target) {
  const tile = state.image?.tile, isHere = tile?.slide === state.slide && tile.model === model.name;
  const subject = isHere ? subjectOf(model) : null, map = subject?.answer && mapOf(model, subject, target);
  outline(clicked, isHere && tile.region, slide);
  pane.figure.hidden = !subject?.source;
  if (subject?.source) pane.show(map?.result?.overlay ?? subject.source.picture, map?.result ? map.caption : "No map yet", false);
  $("tile-summary").textContent = isHere ? (map?.result?.summary ?? "") : "Click the slide to explain a tile.";
  children($("tile-key"), [map?.result], () => (map?.result ? [colourKey(map.result.key)] : []));
  return subject;
}

export const slides = {
  keys: zoomControls($("slides").querySelector(".zoom"), (factor) => viewer?.viewport.zoomBy(factor).applyConstraints(), () => viewer?.viewport.goHome()),
  draw(model, _, names) {
    const index = state.slide, key = JSON.stringify([model.name, index]), typed = state.scans[key] ?? {};
    const set = (change) => update({ scans: { ...state.scans, [key]: { ...typed, asked: false, ...change } } });
    const parameters = { slide: index, model: model.name }, slide = need({ route: "slide", parameters, name: names[index] });
    fill($("slide"), names, index);
    $("slide-panes").style.visibility = slide ? "" : "hidden"; // OpenSeadragon fits a slide to the size that it last had
    $("scanning").hidden = !slide;
    if (!slide) return drawScan(null) ?? {};

    const scales = { slide_microns: typed.slide ?? slide.microns, model_microns: typed.model ?? model.microns_per_pixel };
    const isScaled = scales.slide_microns > 0 && scales.model_microns > 0;
    const scan = typed.asked ? need({ route: "scan", parameters: { ...parameters, slide_microns: typed.slide, model_microns: typed.model, allow: typed.allow }, name: names[index] }) : slide.scan;
    $("scanning").hidden = Boolean(slide.scan);
    for (const [name, recorded] of [["slide", slide.microns], ["model", model.microns_per_pixel]]) {
      const field = $(`${name}-microns`);
      field.parentElement.hidden = Boolean(recorded);
      put(field, typed[name]);
      field.oninput = () => set({ [name]: field.valueAsNumber || undefined });
    }
    Object.assign($("scan-outside"), { checked: Boolean(typed.allow), onchange: () => set({ allow: $("scan-outside").checked }) });
    Object.assign($("scan"), { disabled: !isScaled || Boolean(typed.asked), onclick: () => set({ asked: true }) });

    const tile = scan?.tile ?? (isScaled && model.input_shape.toReversed().map((side) => Math.round((side * scales.model_microns) / scales.slide_microns)));
    onClick = ({ x, y }) => {
      if (!tile || x < 0 || y < 0 || x >= slide.width || y >= slide.height) return;
      const corner = (at, side, length) => clamp(Math.floor(at / side) * side, 0, length - side);
      const region = { x: corner(x, tile[0], slide.width), y: corner(y, tile[1], slide.height), width: tile[0], height: tile[1] };
      const url = `api/slides/${index}/region?${new URLSearchParams({ model: model.name, ...region })}`;
      const allowed = scan?.allowed || typed.allow ? model.name : null;
      open([{ name: `${names[index]} at x ${region.x}, y ${region.y}`, url, allowed, tile: { ...parameters, region } }], "slides");
    };
    show(index, slide);
    const subject = drawTile(model, slide, drawScan(scan, slide));
    const hint = tile ? `This slide has no scan by ${model.name} yet.` : "Type the missing microns per pixel, so that tiles are cut at the model's scale.";
    return { subject, result: scan, what: `${names[index]} scan`, hint: scan ? "" : hint };
  },
};

$("tile").prepend(pane.figure);
$("slide").onchange = () => update({ slide: $("slide").selectedIndex });
$("layer").onchange = () => look({ index: $("layer").selectedIndex });
$("layer-opacity").oninput = () => update({ layerOpacity: $("layer-opacity").valueAsNumber });
