"use strict";

const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const chosen = new Map();
// Counts changes of case, so that a late answer is never shown beside other images.
let turn = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const bar = (share) => element("div", { className: "bar" }, element("div", { style: `width: ${percent(share)}` }));

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

async function call(path, options = {}) {
  const token = byId("token").value;
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const body = await response.json();
  byId("unlock").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.status === 401 ? "Enter the service's token." : body.error);
  return body;
}

function forgetResult() {
  turn += 1;
  byId("result").hidden = true;
  byId("status").textContent = "";
  showError("");
}

function choose(slot, files) {
  const input = slot.querySelector("input");
  forgetResult();
  if (files.length > 1 && !input.multiple) return showError(`${input.name} takes one image.`);
  chosen.set(input.name, files);
  slot.classList.toggle("filled", files.length > 0);
  slot.querySelector("span").textContent = files.length > 1 ? `${files.length} images` : files[0]?.name ?? "no image";
}

function dropped(event) {
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  const target = event.target.closest?.("#slots label");
  if (target && (files.length === 1 || target.querySelector("input").multiple)) return choose(target, files);
  const words = (text) => ` ${text.toLowerCase().split(/[\s_.-]+/).join(" ")} `;
  const unplaced = new Set(files);
  for (const slot of byId("slots").children) {
    const input = slot.querySelector("input");
    const own = files.filter((file) => words(file.name).includes(words(input.name)));
    if (own.length === 1 || (own.length && input.multiple)) {
      choose(slot, own);
      own.forEach((file) => unplaced.delete(file));
    }
  }
  if (unplaced.size) showError(`Drop these on their own views: ${[...unplaced].map((file) => file.name).join(", ")}`);
}

async function connect() {
  const model = await call("model");
  const fields = Object.entries(model.modalities).flatMap(([name, modality]) =>
    modality.sequence ? [[name, true]] : modality.views.map((view) => [view, false]));
  byId("slots").replaceChildren(...fields.map(([name, multiple]) => {
    const input = element("input", { type: "file", name, multiple });
    const slot = element("label", {}, element("b", {}, name), element("span", { className: "note" }, "no image"), input);
    input.onchange = () => choose(slot, [...input.files]);
    return slot;
  }));
  chosen.clear();
  byId("case").hidden = false;
  showError("");
}

async function diagnose(className) {
  const body = new FormData();
  for (const [name, files] of chosen) files.forEach((file) => body.append(name, file));
  if ([...body].length === 0) throw new Error("Choose at least one image.");
  body.append("case_id", byId("case-id").value);
  body.append("explain", className);
  forgetResult();
  const ownTurn = turn;
  byId("status").textContent = "Working…";
  const answer = await call("predict", { method: "POST", body });
  if (ownTurn === turn) show(answer);
}

function show(answer) {
  const { explanation } = answer;
  const diagnoses = answer.diagnoses.join(", ") || "No class reached its threshold";
  byId("status").textContent = "";
  byId("diagnosis").textContent = answer.case_id ? `${answer.case_id}: ${diagnoses}` : diagnoses;
  byId("review").textContent = `Needs review. ${answer.review_reasons.join("; ")}`;
  byId("review").hidden = !answer.needs_review;
  byId("report").textContent = answer.report;
  byId("draft").hidden = !answer.report;
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  byId("probabilities").replaceChildren(...ranked.map(([name, value]) =>
    element("tr", { className: answer.diagnoses.includes(name) ? "found" : "" },
      ...[name, bar(value), percent(value)].map((cell) => element("td", {}, cell)))));
  byId("explain").replaceChildren(...ranked.map(([name]) => new Option(name, name, false, name === explanation.class_name)));
  byId("heatmaps").replaceChildren(...explanation.views.map((view) =>
    element("figure", {}, element("img", { src: view.heatmap, alt: `Heatmap of ${view.name}` }),
      element("figcaption", {}, `${view.name}: ${percent(view.share)}`))));
  const shares = Object.entries(explanation.modality_shares).map(([name, share]) => `${name} ${percent(share)}`);
  byId("shares").textContent = `Share of the evidence: ${shares.join(", ")}.`;
  byId("version").textContent = `Model ${answer.model}, ${new Date().toLocaleString()}`;
  byId("result").hidden = false;
}

const guarded = (action) => (event) => {
  event?.preventDefault();
  action().catch((error) => {
    byId("status").textContent = "";
    showError(error.message);
  });
};

document.ondragover = (event) => event.preventDefault();
document.ondrop = dropped;
byId("unlock").onsubmit = guarded(connect);
byId("case").onsubmit = guarded(() => diagnose(""));
byId("case").onreset = () => [...byId("slots").children].forEach((slot) => choose(slot, []));
byId("explain").onchange = guarded(() => diagnose(byId("explain").value));
byId("print").onclick = () => window.print();
guarded(connect)();
