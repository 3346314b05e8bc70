// Starting up, the two tabs, and the keyboard.

import { pressDigit } from "./decision.js";
import { byId, element, showError, showingErrors, showText } from "./dom.js";
import { hideResult, shown } from "./result.js";
import { dropFiles, hasUnsavedUpload, loadModel, showUpload } from "./upload.js";
import { pan, zoom } from "./viewer.js";
import { language, word } from "./words.js";
import { followWorklist, move, showWorklist } from "./worklist.js";

const ZOOM_STEP = 1.5, PAN_PIXELS = 120, RETRY_SECONDS = 3;
const BUTTON_KEYS = { u: "ungradable", h: "heat", r: "red-free", v: "one-view", f: "fit", w: "wide", p: "print" };
// These may be held down. Any other would run through cases unseen.
const VIEW_KEYS = {
  "+": () => zoom(ZOOM_STEP),
  "=": () => zoom(ZOOM_STEP),
  "-": () => zoom(1 / ZOOM_STEP),
  arrowleft: () => pan(PAN_PIXELS, 0),
  arrowright: () => pan(-PAN_PIXELS, 0),
  arrowup: () => pan(0, PAN_PIXELS),
  arrowdown: () => pan(0, -PAN_PIXELS),
};
const HELP = [
  ["0–9", "keyDigits"], ["U", "ungradable"], ["E", "keyEdit"], ["Enter", "keySave"], ["J  K", "keyMove"],
  ["/", "search"], ["+  −", "keyZoom"], ["← ↑ ↓ →", "keyPan"], ["F", "fit"], ["V", "keyView"], ["H", "heatmap"],
  ["C", "keyClass"], ["R", "redFree"], ["W", "wide"], ["P", "print"],
];

let started = false;

function showTab(wantsList) {
  if (started && byId("list").hidden !== wantsList) return;
  byId("list").hidden = !wantsList;
  byId("case").hidden = wantsList;
  byId("list-tab").setAttribute("aria-pressed", wantsList);
  byId("upload-tab").setAttribute("aria-pressed", !wantsList);
  hideResult();
  (wantsList ? showWorklist : showUpload)();
}

async function connect() {
  const { worklist } = await loadModel();
  byId("unlock").hidden = true;
  showText("error", "");
  if (started) return;
  byId("tabs").hidden = !worklist;
  showTab(Boolean(worklist));
  started = true;
  if (worklist) followWorklist();
  if (worklist && !byId("reviewer").value) byId("reviewer").focus();
}

function keepConnecting() {
  connect().catch((error) => {
    showError(error);
    if (error.status !== 401) setTimeout(keepConnecting, 1000 * RETRY_SECONDS);
  });
}

function nextClass() {
  const select = byId("explain");
  if (select.hidden) return;
  select.selectedIndex = (select.selectedIndex + 1) % select.length;
  select.onchange();
}

function actionOf({ key, code, target, ctrlKey, metaKey, altKey, repeat }) {
  // With an input method switched on, a browser may name only the physical key.
  const name = (key === "Process" ? code.replace(/^(Key|Digit)/, "") : key).toLowerCase();
  const save = () => repeat || byId("save").hidden || byId("save").click();
  if (name === "escape") return () => byId("panel").focus();
  if (name === "enter" && shown && (ctrlKey || metaKey)) return save;
  const isTyping = target.matches("textarea, input:not([type=radio], [type=checkbox], [type=file])");
  if (isTyping || ctrlKey || metaKey || altKey) return null;
  const anywhere = { j: () => move(1), k: () => move(-1), "/": () => byId("search").focus(), "?": () => byId("keys").showModal() };
  if (name in anywhere || !shown) return anywhere[name];
  if (name === "enter") return target.matches("button, [type=file]") ? null : save;
  // A radio button or a menu that has the focus keeps its arrow keys.
  if (name in VIEW_KEYS) return name.startsWith("arrow") && target.matches("input, select") ? null : VIEW_KEYS[name];
  if (repeat) return null;
  if (name in BUTTON_KEYS) return () => byId(BUTTON_KEYS[name]).hidden || byId(BUTTON_KEYS[name]).click();
  if (/^\d$/.test(name)) return () => pressDigit(name);
  return { e: () => byId("report-editor").focus(), c: nextClass }[name];
}

document.onkeydown = (event) => {
  const action = event.key && !event.isComposing && !byId("keys").open && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
};
// After a click, Enter still saves and the arrow keys still pan: the focus does not stay on what was clicked.
document.onmousedown = (event) => event.target.closest?.(".tool") && event.preventDefault();
document.onpointerup = ({ target }) => {
  if (target.closest?.(".choice, #tools button, figure, #cases")) setTimeout(() => byId("panel").focus());
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  if (!started || event.dataTransfer.files.length === 0) return;
  showTab(false);
  dropFiles(event);
};
document.addEventListener("edited", () => byId("upload-tab").classList.toggle("unsaved", hasUnsavedUpload()));

document.documentElement.lang = language;
document.title = word("title");
for (const node of document.querySelectorAll("[data-word]")) node.textContent = word(node.dataset.word);
for (const node of document.querySelectorAll("[data-hint]")) node.placeholder = word(node.dataset.hint);
for (const node of document.querySelectorAll("[data-label]")) node.setAttribute("aria-label", word(node.dataset.label));
byId("keys").firstChild.append(...HELP.map(([keys, said]) =>
  element("tr", {}, element("td", {}, element("kbd", {}, keys)), element("td", {}, word(said)))));

// Only for this tab, so that the next doctor at the screen does not sign with the last one's name.
byId("reviewer").value = sessionStorage.reviewer ?? "";
byId("reviewer").oninput = ({ target }) => (sessionStorage.reviewer = target.value);
byId("who").onsubmit = (event) => {
  event.preventDefault();
  showText("error", "");
  byId("reviewer").blur();
  byId("panel").focus();
};
byId("unlock").onsubmit = showingErrors(connect);
byId("list-tab").onclick = () => showTab(true);
byId("upload-tab").onclick = () => showTab(false);
byId("show-keys").onclick = () => byId("keys").showModal();
byId("print").onclick = () => window.print();
keepConnecting();
