// Small helpers. Text only ever becomes text nodes, so a file's name can't become markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function press(group, isChosen) {
  [...group.children].forEach((button, index) => button.setAttribute("aria-pressed", isChosen(button, index)));
}

const drawnFrom = new WeakMap();

// Builds a node's children only if what they are made from has changed, so that focus and open menus survive a draw.
export function children(node, sources, build) {
  const before = drawnFrom.get(node);
  if (before?.length === sources.length && sources.every((source, index) => source === before[index])) return;
  drawnFrom.set(node, sources);
  node.replaceChildren(...build());
}

export function fill(select, names, index) {
  children(select, names, () => names.map((name) => new Option(name, name)));
  if (select.selectedIndex !== index) select.selectedIndex = index;
}

// A field follows the state, except while it is being typed in.
export function put(field, value) {
  if (document.activeElement !== field) field.value = value ?? "";
}

// Assigning even the same source would load a picture or a frame again.
export function source(node, property, value) {
  if (drawnFrom.get(node) !== value) node[property] = value;
  drawnFrom.set(node, value);
}

export function colourKey({ picture, words }) {
  const caption = element("figcaption", {}, ...words.map((word) => element("span", {}, word)));
  return element("figure", { className: "key" }, element("img", { src: picture, alt: "Colour key" }), caption);
}

export function percent(probability) {
  if (probability > 0.999) return ">99.9%";
  return probability < 0.001 ? "<0.1%" : `${(100 * probability).toFixed(1)}%`;
}

export const score = (model, value) => (model.task === "regression" ? `${Number(value.toPrecision(4))}` : percent(value));
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
