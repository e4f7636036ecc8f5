// A captioned picture, and a zoom that several share.
import { clamp, element, source } from "./dom.js";

export class Pane {
  constructor() {
    this.image = element("img", { draggable: false });
    this.sheet = element("div", { className: "sheet" }, this.image);
    this.label = element("span", { className: "synthetic" }, "SYNTHETIC");
    this.window = element("div", { className: "window" }, this.sheet, this.label);
    this.caption = element("figcaption");
    this.figure = element("figure", {}, this.window, this.caption);
  }

  show(picture, caption, isSynthetic) {
    source(this.image, "src", picture);
    this.image.alt = caption;
    this.caption.textContent = caption;
    this.label.hidden = !isSynthetic;
    return this.figure;
  }
}

const KEY_STEP = 1.4, WHEEL_STEP = 1.2, LARGEST_SCALE = 24;

// The keys that zoom, and a button for each.
export function zoomControls(buttons, by, fit) {
  const keys = { "-": () => by(1 / KEY_STEP), "+": () => by(KEY_STEP), "=": () => by(KEY_STEP), 0: fit };
  for (const [key, text, ariaLabel] of [["-", "−", "Zoom out"], ["+", "+", "Zoom in"], [0, "Fit", "Fit"]]) {
    buttons.append(element("button", { onclick: keys[key], ariaLabel }, text));
  }
  return keys;
}

export class Zoom {
  // The view is a scale and the picture's corner, in widths and heights of the window.
  constructor(panes, buttons) {
    this.panes = panes;
    this.focus = null; // the place in the picture that keys and buttons zoom towards; by default the window's middle
    this.keys = zoomControls(buttons, (factor) => this.towardsFocus(factor), () => this.set(1, 0, 0));
    for (const { window } of panes) {
      window.addEventListener("wheel", (event) => {
        event.preventDefault();
        const box = window.getBoundingClientRect();
        this.by(event.deltaY < 0 ? WHEEL_STEP : 1 / WHEEL_STEP, (event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height);
      }, { passive: false });
      window.onpointerdown = (event) => window.setPointerCapture(event.pointerId);
      window.onpointermove = (event) => {
        if (event.buttons) this.set(this.scale, this.x + event.movementX / window.clientWidth, this.y + event.movementY / window.clientHeight);
      };
    }
    this.set(1, 0, 0);
  }

  // Another picture starts whole.
  follow(subject) {
    if (subject !== this.subject) this.set(1, 0, 0);
    this.subject = subject;
  }

  towardsFocus(factor) {
    this.by(factor);
    if (this.focus) this.set(this.scale, ...this.focus.map((place) => 0.5 - place * this.scale));
  }

  by(factor, u = 0.5, v = 0.5) {
    const scale = clamp(this.scale * factor, 1, LARGEST_SCALE), change = scale / this.scale;
    this.set(scale, u - (u - this.x) * change, v - (v - this.y) * change);
  }

  set(scale, x, y) {
    const inside = (offset) => clamp(offset, 1 - scale, 0);
    Object.assign(this, { scale, x: inside(x), y: inside(y) });
    for (const { sheet } of this.panes) {
      sheet.style.transform = `translate(${100 * this.x}%, ${100 * this.y}%) scale(${scale})`;
      sheet.style.setProperty("--scale", scale);
    }
  }
}
