// The page's one state. Controls only change it, and `draw` makes the whole page from it.
export const state = {
  model: null, // its name
  tab: null, // the first that works with the model, until one is chosen
  images: [], // each with its name, its file or URL, and its frame, region and leave to be out of domain
  image: null,
  method: null, // it holds from image to image
  choices: {}, // what is asked about this image: evidence, target, value and seed
  look: {}, // how a result is looked at; it holds only for the result in its `of`
  opacity: 1, // of a map
  layerOpacity: 0.5, // of a scan
  slide: 0,
  scans: {}, // by model and slide: the scales that were typed, and whether a scan was asked for
  audit: null, // the name of a saved one, or the images to audit
  downloads: [],
};

let draw;

export function drawWith(drawing) {
  draw = drawing;
  draw();
}

export function update(change = {}) {
  Object.assign(state, change);
  draw();
}

export function choose(change) {
  update({ choices: { ...state.choices, ...change } });
}

// The look of this result: `fresh` until something changes it.
export function lookOf(result, fresh) {
  if (state.look.of !== result) state.look = { of: result, ...fresh };
  return state.look;
}

export function look(change) {
  update({ look: { ...state.look, ...change } });
}
