// A captioned picture, and a zoom that several share.
import { element } from "./dom.js";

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
    Object.assign(this.image, { src: picture, alt: caption });
    this.caption.textContent = caption;
    this.label.hidden = !isSynthetic;
    return this.figure;
  }
}

export class Zoom {
  // The view is a scale and the picture's corner, in widths and heights of the window.
  constructor(panes, buttons) {
    this.panes = panes;
    this.keys = { "-": () => this.by(1 / 1.4), "+": () => this.by(1.4), "=": () => this.by(1.4), 0: () => this.set(1, 0, 0) };
    for (const [key, text, ariaLabel] of [["-", "−", "Zoom out"], ["+", "+", "Zoom in"], [0, "Fit", "Fit"]]) {
      buttons.append(element("button", { onclick: this.keys[key], ariaLabel }, text));
    }
    for (const { window } of panes) {
      window.addEventListener("wheel", (event) => {
        event.preventDefault();
        const box = window.getBoundingClientRect();
        this.by(event.deltaY < 0 ? 1.2 : 1 / 1.2, (event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height);
      }, { passive: false });
      window.onpointerdown = (event) => window.setPointerCapture(event.pointerId);
      window.onpointermove = (event) => {
        if (event.buttons) this.set(this.scale, this.x + event.movementX / window.clientWidth, this.y + event.movementY / window.clientHeight);
      };
    }
    this.set(1, 0, 0);
  }

  by(factor, u = 0.5, v = 0.5) {
    const scale = Math.min(Math.max(this.scale * factor, 1), 24), change = scale / this.scale;
    this.set(scale, u - (u - this.x) * change, v - (v - this.y) * change);
  }

  set(scale, x, y) {
    const inside = (offset) => Math.min(0, Math.max(1 - scale, offset));
    Object.assign(this, { scale, x: inside(x), y: inside(y) });
    for (const { sheet } of this.panes) sheet.style.transform = `translate(${100 * this.x}%, ${100 * this.y}%) scale(${scale})`;
  }
}
