// The doctor's side of a case: the diagnosis, the report, and saving them.

import { byId, element, showError, showText } from "./dom.js";
import { callService } from "./service.js";
import { moment, percent, word } from "./words.js";

// Unsaved changes by the case's id. They stay while the doctor looks at other cases, and only in memory.
export const edits = new Map();
let opened = null;
const saving = new Set();

const inputs = (target) => [...byId("probabilities").querySelectorAll("input")].filter(({ name }) => name === target);
const given = (answer, target) => (target === answer.targets[0] ? answer : answer.other_targets[target.name]);
const labelsOf = ({ labels }) => JSON.stringify(Object.entries(labels).map(([target, names]) => [target, [...names].sort()]).sort());
const sameFinding = (a, b) => a.ungradable === b.ungradable && labelsOf(a) === labelsOf(b);
const sameText = (a, b) => a.report.replaceAll("\r\n", "\n") === b.report.replaceAll("\r\n", "\n");

function modelsDecision(answer) {
  const labels = answer.gradable ? answer.targets.map((target) => [target.name, given(answer, target).diagnoses]) : [];
  return { labels: Object.fromEntries(labels), report: answer.report, ungradable: !answer.gradable };
}

const startingPoint = ({ answer }) => answer.decision ?? modelsDecision(answer);
const current = (each) => edits.get(each.id) ?? { ...startingPoint(each), replaces: each.answer.decision?.number ?? 0 };

export function finding({ ungradable, labels }, diagnosis = Object.keys(labels)[0]) {
  const named = ([target, names]) => (target === diagnosis ? "" : `${target} `) + (names.join(", ") || word("noFinding"));
  return ungradable ? word("ungradable") : Object.entries(labels).map(named).join("; ") || "–";
}

// Grades named by digits take those digits, or the key 2 would give grade 1.
function classKeys(classes) {
  const digits = classes.map((name) => name.match(/^\D*(\d)\D*$/)?.[1]);
  return digits.every(Boolean) && new Set(digits).size === digits.length ? digits : [..."1234567890"];
}

function choices(answer, target) {
  const isDiagnosis = target === answer.targets[0], keys = isDiagnosis ? classKeys(target.classes) : [];
  const rows = target.classes.map((name, index) => {
    const type = target.kind === "multi-label" ? "checkbox" : "radio";
    const input = element("input", { type, name: target.name, value: name });
    input.setAttribute("aria-label", isDiagnosis ? name : `${target.name}: ${name}`);
    const row = element("label", { className: "choice" }, input, element("kbd", {}, keys[index]), element("span", {}, name));
    // What the model would have said of an image that it cannot grade is not shown.
    if (!answer.gradable) return row;
    const { probabilities, diagnoses } = given(answer, target), filled = element("div");
    filled.style.width = `${100 * probabilities[name]}%`;
    row.append(element("div", { className: "bar" }, filled), element("output", {}, percent(probabilities[name])));
    row.classList.toggle("diagnosed", diagnoses.includes(name));
    return row;
  });
  const legend = element("legend", { className: "caption" }, isDiagnosis ? word("yourDiagnosis") : target.name);
  return element("fieldset", { className: answer.gradable ? "" : "unanswered" }, legend, ...rows);
}

export function showDecision(next) {
  opened = next;
  byId("conflict").hidden = true;
  if (!next) return;
  byId("probabilities").replaceChildren(...next.answer.targets.map((target) => choices(next.answer, target)));
  refresh();
}

function refresh() {
  const { answer } = opened, values = current(opened), models = modelsDecision(answer), edited = edits.has(opened.id);
  for (const { name } of answer.targets) {
    for (const input of inputs(name)) input.checked = values.labels[name]?.includes(input.value) ?? false;
  }
  byId("ungradable").checked = values.ungradable;
  if (byId("report-editor").value !== values.report) byId("report-editor").value = values.report;
  byId("report").textContent = values.report;
  byId("draft").classList.toggle("unanswered", !values.report);
  // A long report is printed smaller, to stay on the page.
  const length = values.report.replace(/[^ -~]/g, "..").length + 100 * values.report.split("\n").length;
  document.documentElement.style.setProperty("--print-scale", Math.max(0.6, Math.min(1, Math.sqrt(2500 / length))));
  const diagnosis = answer.targets[0].name;
  const otherDiagnosis = `${values.labels[diagnosis]}` !== `${models.labels[diagnosis]}`;
  byId("stale-draft").hidden = !(values.report && sameText(values, models) && otherDiagnosis);
  showVerdict(values, edited, sameFinding(values, models), diagnosis);
  const action = saving.has(opened.id) ? "saving" : edited ? "saveChanges" : !answer.decision ? "accept" : "next";
  byId("save").textContent = word(action);
  byId("save").hidden = action === "next" && !opened.onSaved;
  byId("undo").hidden = !edited;
}

function showVerdict(values, edited, agrees, diagnosis) {
  const { decision } = opened.answer, reviewer = byId("reviewer").value.trim(), said = finding(values, diagnosis);
  const pending = [edited ? word("unsavedAs", { finding: said }) : word("unreviewed"), reviewer && word("openAt", { reviewer })];
  byId("verdict").textContent = edited || !decision ? pending.join(" ")
    : word(agrees ? "accepted" : "corrected", { reviewer: decision.reviewer, finding: said, time: moment(decision.time) });
  byId("verdict").className = edited ? "unsaved" : decision ? "saved" : "";
}

function change(changes) {
  const values = { ...current(opened), ...changes }, start = startingPoint(opened);
  if (sameFinding(values, start) && sameText(values, start)) edits.delete(opened.id);
  else edits.set(opened.id, values);
  refresh();
  document.dispatchEvent(new Event("edited"));
}

// An ungradable case has no labels, and no draft of the model's. Both come back if it is graded after all.
function setUngradable(ungradable) {
  const models = modelsDecision(opened.answer), { report } = current(opened);
  const [from, to] = ungradable ? [models.report, ""] : ["", models.report];
  change({ ungradable, labels: ungradable ? {} : models.labels, report: report === from ? to : report });
}

function chooseClass({ target: { name, value, checked, type } }) {
  const leavesUngradable = current(opened).ungradable;
  if (leavesUngradable) setUngradable(false);
  const { labels } = current(opened), { classes } = opened.answer.targets.find((target) => target.name === name);
  const { diagnoses, stand_alone: alone, targets } = opened.answer;
  // A disease takes the place of the model's "normal", and the reverse. The doctor may still tick both.
  const givesWay = (each) => checked && name === targets[0].name && diagnoses.includes(each) && !diagnoses.includes(value)
    && (alone.includes(each) || alone.includes(value));
  const kept = type === "radio" || leavesUngradable ? [] : (labels[name] ?? []).filter((each) => !givesWay(each));
  change({ labels: { ...labels, [name]: classes.filter((each) => (each === value ? checked : kept.includes(each))) } });
}

export function pressDigit(digit) {
  const key = [...byId("probabilities").querySelectorAll("kbd")].find(({ textContent }) => textContent === digit);
  key?.previousElementSibling.click();
}

async function save(replacing) {
  const saved = opened, { answer, id } = saved, edit = edits.get(id), reviewer = byId("reviewer").value.trim();
  const { labels, report, ungradable, replaces } = current(saved);
  if (saving.has(id)) return;
  if (!edit && answer.decision && !replacing) return saved.onSaved?.(false);
  if (!reviewer) {
    if (document.body.classList.contains("wide")) byId("wide").click();
    byId("reviewer").focus();
    throw new Error(word("needName"));
  }
  if (!ungradable && !labels[answer.targets[0].name]) throw new Error(word("needClass"));
  const json = { reviewer, model: answer.model, labels, report, ungradable, replaces: replacing?.number ?? replaces };
  saving.add(id);
  showText("error", "");
  refresh();
  try {
    const sent = answer.key ? callService(`cases/${answer.key}/decision`, { method: "POST", json }) : null;
    answer.decision = (await sent) ?? { ...json, number: 0, time: Date.now() };
    // What was typed while it was being saved is a further change.
    if (edits.get(id) === edit) edits.delete(id);
    else if (edits.has(id)) edits.get(id).replaces = answer.decision.number;
    if (opened?.id === id) opened.answer.decision = answer.decision;
  } catch (error) {
    // An acceptance that did not arrive is unsaved work too.
    if (!edits.has(id)) edits.set(id, { labels, report, ungradable, replaces });
    if (error.body?.decision && opened === saved) return showConflict(error.body.decision);
    throw new Error(word("notSaved", { name: saved.name || word("unnamed"), reason: error.message }));
  } finally {
    saving.delete(id);
    if (opened) refresh();
    document.dispatchEvent(new Event("edited"));
  }
  saved.onDecided?.();
  if (opened !== saved) return;
  byId("conflict").hidden = true;
  if (!answer.key) showText("status", word("printToKeep"));
  if (!edits.has(id)) await saved.onSaved?.(true);
}

function showConflict(theirs) {
  const { reviewer, time, report } = theirs;
  const said = finding(theirs, opened.answer.targets[0].name);
  byId("theirs").textContent = word("conflict", { reviewer, time: moment(time), finding: said, report });
  byId("conflict").hidden = false;
  byId("conflict").focus();
  byId("keep-mine").onclick = () => save(theirs).catch(showError);
  byId("keep-theirs").onclick = () => {
    opened.answer.decision = theirs;
    opened.onDecided?.();
    byId("undo").onclick();
  };
}

byId("probabilities").onchange = chooseClass;
byId("ungradable").onchange = ({ target }) => setUngradable(target.checked);
byId("report-editor").oninput = ({ target }) => change({ report: target.value });
// The second click of a double click would accept the next case unseen.
byId("save").onclick = ({ detail }) => detail < 2 && save().catch(showError);
byId("undo").onclick = () => {
  edits.delete(opened.id);
  showDecision(opened);
  byId("panel").focus();
  document.dispatchEvent(new Event("edited"));
};
byId("reviewer").addEventListener("input", () => opened && refresh());
window.onbeforeunload = (event) => {
  if (edits.size || saving.size) event.preventDefault();
};
