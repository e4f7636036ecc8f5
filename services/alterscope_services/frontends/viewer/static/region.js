// Drawing a region by hand. It has the shape of the model's input, so that the model sees it unsquashed.
import { $, clamp } from "./dom.js";

const FIELDS = ["x", "y", "width"];
const SMALLEST = 8; // pixels; less is a slip of the hand

// Lays a box over a picture, unless it is all of it.
export function outline(box, region, { width, height }) {
  box.hidden = !region || (region.width === width && region.height === height);
  if (box.hidden) return;
  const share = (length, whole) => `${(100 * length) / whole}%`;
  Object.assign(box.style, { left: share(region.x, width), top: share(region.y, height), width: share(region.width, width), height: share(region.height, height) });
}

export function drawRegion(source, initial, model, use) {
  const tallness = model.input_shape[0] / model.input_shape[1], picture = $("region-picture");
  const widest = Math.floor(Math.min(source.width, source.height / tallness));
  let region;

  function set({ x, y, width }) {
    width = clamp(Math.round(width) || 0, Math.min(SMALLEST, widest), widest);
    const height = Math.min(Math.round(width * tallness), source.height);
    region = { x: clamp(Math.round(x) || 0, 0, source.width - width), y: clamp(Math.round(y) || 0, 0, source.height - height), width, height };
    for (const field of FIELDS) $(`region-${field}`).value = region[field];
    outline($("region-box"), region, source);
  }

  function at(event) {
    const box = picture.getBoundingClientRect();
    return [(source.width * (event.clientX - box.x)) / box.width, (source.height * (event.clientY - box.y)) / box.height];
  }

  picture.onpointerdown = (down) => {
    const [x, y] = at(down);
    picture.setPointerCapture(down.pointerId);
    picture.onpointermove = (move) => {
      const [u, v] = at(move), width = Math.max(Math.abs(u - x), Math.abs(v - y) / tallness);
      set({ x: u < x ? x - width : x, y: v < y ? y - width * tallness : y, width });
    };
  };
  picture.onlostpointercapture = () => { picture.onpointermove = null; };
  for (const field of FIELDS) $(`region-${field}`).onchange = (event) => set({ ...region, [field]: event.target.valueAsNumber });
  $("use-region").onclick = () => use(region);
  picture.src = source.picture;
  picture.style.setProperty("--wideness", source.width / source.height);
  $("region-synthetic").hidden = !source.isSynthetic;
  set(initial ?? { x: (source.width - widest / 2) / 2, y: (source.height - (widest * tallness) / 2) / 2, width: widest / 2 });
  $("region").showModal();
}
