// The views side by side, each with its own zoom, on the original pixels.

import { byId, element } from "./dom.js";
import { percent, reason, word } from "./words.js";

// Screen pixels for each of the photograph's, at most.
const MAX_MAGNIFICATION = 6;
// The printed page's room for images is about this shape.
const PRINT_AREA = [186, 150];

const grid = byId("heatmaps");
let panes = [];
let active = null;

class Pane {
  constructor(name, picture, setAside) {
    Object.assign(this, { name, scale: 1, x: 0, y: 0, image: null });
    this.heat = element("div", { className: "heat" });
    this.share = element("span");
    this.zoomText = element("span", { className: "zoom" });
    this.stage = element("div", { className: "stage" }, this.heat);
    const note = setAside && ` · ${word("setAside", { reason: reason(setAside) })}`;
    this.figure = element("figure", {}, this.stage, element("figcaption", {}, name, note, this.share, this.zoomText));
    picture.then(
      (image) => {
        this.stage.prepend((this.image = Object.assign(image, { alt: name })));
        arrange();
      },
      (error) => this.stage.replaceChildren(element("p", { className: "alert stop" }, error.message)),
    );
    this.listen();
  }

  listen() {
    const { figure } = this;
    const at = ({ clientX, clientY }, box = figure.getBoundingClientRect()) => [clientX - box.left, clientY - box.top];
    let last = null;
    figure.onwheel = (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : 0.002)), ...at(event));
    };
    figure.ondblclick = (event) => this.zoom(this.scale > 1 ? 0 : Math.max(2, 1 / this.fitted), ...at(event));
    figure.onpointerenter = () => activate(this);
    figure.onpointerdown = (event) => {
      figure.setPointerCapture(event.pointerId);
      last = at(event);
    };
    figure.onpointermove = (event) => {
      if (!figure.hasPointerCapture(event.pointerId)) return;
      const now = at(event);
      this.pan(now[0] - last[0], now[1] - last[1]);
      last = now;
    };
  }

  // Screen pixels for each of the photograph's, when all of it shows.
  get fitted() {
    const { image, figure } = this;
    return image ? Math.min(figure.clientWidth / image.naturalWidth, figure.clientHeight / image.naturalHeight) : 1;
  }

  zoom(factor, x = this.figure.clientWidth / 2, y = this.figure.clientHeight / 2) {
    const scale = Math.max(1, Math.min(this.scale * factor, Math.max(4, MAX_MAGNIFICATION / this.fitted)));
    const growth = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * growth, (this.y - y) * growth);
  }

  pan(right, down) {
    const within = (offset, side) => Math.min(0, Math.max(offset, side * (1 - this.scale)));
    this.x = within(this.x + right, this.figure.clientWidth);
    this.y = within(this.y + down, this.figure.clientHeight);
    this.stage.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
    this.zoomText.textContent = this.scale > 1 ? `${Math.round(100 * this.scale * this.fitted)}%` : "";
  }
}

function activate(pane) {
  active = pane;
  for (const each of panes) each.figure.classList.toggle("active", each === pane);
}

// The number of columns at which the images are largest.
function bestColumns(count, width, height) {
  const image = panes.find((pane) => pane.image)?.image;
  const aspect = image ? image.naturalWidth / image.naturalHeight : 1;
  const size = (columns) => Math.min(width / columns, (aspect * height) / Math.ceil(count / columns));
  return Array.from({ length: count }, (_, index) => index + 1).sort((a, b) => size(b) - size(a))[0] ?? 1;
}

function arrange() {
  const count = grid.classList.contains("one-view") ? 1 : panes.length;
  grid.style.setProperty("--columns", bestColumns(count, grid.clientWidth, grid.clientHeight));
  grid.style.setProperty("--print-columns", bestColumns(panes.length, ...PRINT_AREA));
  for (const pane of panes) pane.pan(0, 0);
}

function setMode(button, name, on) {
  grid.classList.toggle(name, on);
  byId(button).setAttribute("aria-pressed", on);
}

export async function loadPicture(source) {
  const image = element("img", { src: source, draggable: false });
  await new Promise((resolve, reject) => {
    image.onload = resolve;
    image.onerror = () => reject(new Error(word("unreadable")));
  });
  // Decoding ahead is only for speed, and the browser may decline.
  image.decode().catch(() => {});
  return image;
}

// `pictures` has a promise of an image for each view.
export function showViews(pictures, setAside) {
  panes = [...pictures].map(([name, picture]) => new Pane(name, picture, setAside[name]));
  grid.replaceChildren(...panes.map((pane) => pane.figure));
  byId("one-view").hidden = panes.length < 2;
  setMode("one-view", "one-view", false);
  activate(panes[0]);
  arrange();
}

export function showHeat(explanation) {
  for (const pane of panes) {
    const view = explanation?.views.find(({ name }) => name === pane.name);
    pane.heat.style.backgroundImage = view ? `url("${view.layer}")` : "";
    const hasShare = view && explanation.found && panes.length > 1;
    pane.share.textContent = hasShare ? ` · ${word("share", { share: percent(view.share) })}` : "";
  }
}

export const heatIsOn = () => grid.classList.contains("with-heat");
export const setHeat = (on) => setMode("heat", "with-heat", on);
export const zoom = (factor) => active?.zoom(factor);
export const pan = (right, down) => active?.pan(right, down);

byId("red-free").onclick = () => setMode("red-free", "red-free", !grid.classList.contains("red-free"));
byId("fit").onclick = () => panes.forEach((pane) => pane.zoom(0));
byId("one-view").onclick = () => {
  const next = grid.classList.contains("one-view") ? panes[panes.indexOf(active) + 1] : active;
  activate(next ?? panes[0]);
  setMode("one-view", "one-view", Boolean(next));
  arrange();
};
byId("wide").onclick = () => {
  const wide = document.body.classList.toggle("wide");
  byId("wide").setAttribute("aria-pressed", wide);
  (wide ? document.documentElement.requestFullscreen() : document.exitFullscreen()).catch(() => {});
};
document.onfullscreenchange = () => {
  if (!document.fullscreenElement && document.body.classList.contains("wide")) byId("wide").click();
};
new ResizeObserver(arrange).observe(grid);
