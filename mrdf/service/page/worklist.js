// The worklist: its rows, and which case comes next.

import { edits, finding } from "./decision.js";
import { byId, element, showError, showText } from "./dom.js";
import { drop, fetchAhead, loadCase } from "./listed-case.js";
import { headline, hideResult, showEvidence, shown, showResult } from "./result.js";
import { callService, clearError } from "./service.js";
import { word } from "./words.js";

const POLL_SECONDS = 2, MAX_ROWS = 500;

// Tells this page from another doctor's, also after a reload.
const page = (sessionStorage.page ??= Math.random().toString(36).slice(2));
let rows = [], revision = "", openKey = null, lastFailure = "", polls = 0, lastPoll = 0;
const visited = new Set();
const drawn = new Map();

const onScreen = () => !byId("list").hidden;
const rowOf = (key) => rows.find((row) => row.key === key);

function listed() {
  const wanted = byId("search").value.trim().toLowerCase();
  return rows.filter((row) => row.case_id.toLowerCase().includes(wanted));
}

function neighbour(step) {
  const scored = listed().filter((row) => row.key);
  return scored[scored.findIndex((row) => row.key === openKey) + step];
}

// The most urgent that nobody has decided or has open. Those that this doctor passed over come last.
function upcoming() {
  const free = rows.filter((row) => row.key && row.key !== openKey && !row.decision && !row.open_elsewhere);
  return [...free.filter((row) => !visited.has(row.key)), ...free.filter((row) => visited.has(row.key))];
}

function tags(row) {
  if (!row.key) return [["note", word("waiting")]];
  const { decision } = row;
  return [
    ["note", decision ? finding({ ...decision, labels: Object.fromEntries(Object.entries(decision.labels).slice(0, 1)) }) : headline(row)],
    decision && ["badge done", `✓ ${decision.reviewer}`],
    !decision && row.refer && row.gradable && ["badge refer", word("refer")],
    !decision && row.needs_review && ["badge flagged", word("flagged")],
    edits.has(row.key) && ["badge flagged", word("unsaved")],
    row.open_elsewhere && ["badge", word("elsewhere")],
  ].filter(Boolean);
}

// A row that has not changed keeps its element, and with it the focus and a click under way.
function item(row, index) {
  const eye = row.eye && word(row.eye), said = tags(row), id = row.key ?? index;
  const look = JSON.stringify([row.case_id, eye, said]);
  if (drawn.get(id)?.look !== look) {
    const spans = said.map(([className, text]) => element("span", { className }, text));
    const button = element("button", { className: `tool ${row.decision ? "reviewed" : ""}`, disabled: !row.key, tabIndex: -1 },
      element("b", {}, row.case_id), eye && element("span", { className: "note" }, ` ${eye}`),
      element("span", { className: "tags" }, ...spans));
    button.onclick = () => open(rowOf(row.key)).catch(showError);
    drawn.set(id, { look, node: element("li", {}, button) });
  }
  drawn.get(id).node.firstChild.setAttribute("aria-current", row.key !== null && row.key === openKey);
  return drawn.get(id).node;
}

function draw() {
  const matching = listed(), list = byId("cases");
  const items = matching.filter((row, index) => index < MAX_ROWS || edits.has(row.key) || (row.key && row.key === openKey)).map(item);
  if (items.length < matching.length) items.push(element("li", { className: "note" }, word("more", { count: matching.length - items.length })));
  items.forEach((node, index) => list.children[index] !== node && list.insertBefore(node, list.children[index] ?? null));
  while (list.children.length > items.length) list.lastChild.remove();
  const count = (test) => rows.filter(test).length, waiting = count((row) => !row.key), unsaved = count((row) => edits.has(row.key));
  const parts = [
    word("progress", { done: count((row) => row.decision), all: rows.length }),
    waiting && word("scoring", { count: waiting }),
    unsaved && word("unsavedCount", { count: unsaved }),
  ];
  byId("progress").textContent = parts.filter(Boolean).join(" · ");
}

function lookAhead() {
  const wanted = new Set([...upcoming().slice(0, 2), neighbour(1), neighbour(-1)]);
  fetchAhead([...wanted].filter((row) => row && row.key !== openKey), openKey);
}

async function open(row, message = "") {
  visited.add((openKey = row.key));
  hideResult();
  draw();
  drawn.get(row.key)?.node.scrollIntoView({ block: "nearest" });
  const opened = await loadCase(row);
  if (openKey !== row.key || !onScreen()) return;
  showResult(Object.assign(opened, { explain, onDecided, onSaved }));
  showText("status", message);
  if (!document.activeElement.matches("header input, #search")) byId("panel").focus();
  // After the case has been painted.
  setTimeout(() => poll().then(lookAhead), 100);
}

async function explain(className) {
  try {
    showEvidence(this, await this.heatmaps(className));
  } catch (error) {
    if (error.status !== 409 || shown !== this) throw error;
    drop(this.id);
    await open({ key: this.id });
    if (shown?.id === this.id) showText("status", word("modelChanged", { from: this.answer.model, to: shown.answer.model }));
  }
}

function onDecided() {
  Object.assign(rowOf(this.id) ?? {}, { decision: this.answer.decision });
  // A list that was asked for before this would undo it.
  lastPoll = ++polls;
  draw();
}

async function onSaved(wasSaved) {
  const [next] = upcoming(), name = this.name;
  if (next) await open(next, wasSaved ? word("saved", { name }) : "");
  else showText("status", word("nothingNext", { name }));
  const said = byId("status").textContent;
  if (next) setTimeout(() => byId("status").textContent === said && showText("status", ""), 2000);
}

async function poll() {
  const number = ++polls;
  try {
    const list = await callService(`worklist?${new URLSearchParams({ revision, page, opened: (onScreen() && openKey) || "" })}`);
    clearError(lastFailure);
    lastFailure = "";
    if (list && number > lastPoll) {
      ({ cases: rows, revision } = list);
      lastPoll = number;
      showText("list-problem", list.problem && word("listProblem", list));
      draw();
      if (openKey) lookAhead();
    }
    const first = upcoming()[0] ?? rows.find((row) => row.key);
    if (!openKey && first && onScreen()) await open(first);
  } catch (error) {
    // A sentence about a case that was not saved says more.
    if (byId("error").hidden || byId("error").textContent === lastFailure) showError(error);
    lastFailure = error.message;
  }
}

export async function followWorklist() {
  await poll();
  setTimeout(followWorklist, 1000 * (openKey ? POLL_SECONDS : POLL_SECONDS / 4));
}

export function move(step) {
  if (onScreen() && neighbour(step)) open(neighbour(step)).catch(showError);
}

export function showWorklist() {
  if (openKey) open(rowOf(openKey) ?? { key: openKey }).catch(showError);
}

byId("search").oninput = draw;
byId("search").onkeydown = (event) => {
  const first = listed().find((row) => row.key);
  if (event.key !== "Enter" || event.isComposing || !first) return;
  event.stopPropagation();
  event.target.value = "";
  event.target.blur();
  open(first).catch(showError);
};
document.addEventListener("edited", draw);
