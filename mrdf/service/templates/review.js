"use strict";

const byId = (id) => document.getElementById(id);
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const slots = () => [...byId("slots").children];

// The files chosen for each view, as { name, bytes }. `bytes` is a promise.
const images = new Map();
// The case as it was sent. While this is set, a new image or name belongs to a new case.
let submitted = null;
// Every change aborts this, so that a late answer is never shown with another case.
let request = new AbortController();
let servedModel = null;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const bar = (share) => element("div", { className: "bar" }, element("div", { style: `width: ${percent(share)}` }));

function showText(id, text) {
  byId(id).textContent = text;
  byId(id).hidden = !text;
}

async function callService(path, options = {}) {
  const token = byId("token").value;
  const response = await fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  byId("unlock").hidden = response.status !== 401;
  if (response.status === 401) return { error: "Enter the service's token." };
  return response.json().catch(() => ({ error: `The service gave no answer (status ${response.status}).` }));
}

function clearResult() {
  request.abort();
  byId("result").hidden = true;
  showText("status", "");
  showText("error", "");
}

function setSubmitted(sentCase, notice) {
  submitted = sentCase;
  byId("case").classList.toggle("submitted", sentCase !== null);
  showText("notice", notice);
}

function startCase(notice = "") {
  for (const slot of slots()) setImages(slot, []);
  byId("case-id").value = "";
  setSubmitted(null, notice);
}

function leaveSubmittedCase() {
  if (submitted) startCase("This is a new case. The last case's images and name were cleared.");
}

function setImages(slot, files) {
  const { name: view, multiple } = slot.control;
  clearResult();
  if (files.length > 1 && !multiple) return showText("error", `${view} takes one image.`);
  // The bytes are read now, because a camera may write the next patient's image to the same path.
  const chosen = files.map((file) => ({ name: file.name, bytes: file.arrayBuffer().catch(() => null) }));
  images.set(view, chosen);
  slot.classList.remove("filled");
  slot.querySelector("span").textContent = files.length > 1 ? `${files.length} images` : files[0]?.name ?? "no image";
  Promise.all(chosen.map((image) => image.bytes)).then(() => {
    if (images.get(view) === chosen) slot.classList.toggle("filled", chosen.length > 0);
  });
}

function dropFiles(event) {
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  if (files.length === 0) return;
  leaveSubmittedCase();
  const target = event.target.closest?.("#slots label");
  if (target && (files.length === 1 || target.control.multiple)) return setImages(target, files);
  const words = (text) => ` ${text.toLowerCase().split(/[\s_.-]+/).join(" ")} `;
  const unplaced = new Set(files);
  for (const slot of slots()) {
    const matches = files.filter((file) => words(file.name).includes(words(slot.control.name)));
    if (matches.length === 1 || (matches.length && slot.control.multiple)) {
      setImages(slot, matches);
      matches.forEach((file) => unplaced.delete(file));
    }
  }
  if (unplaced.size) showText("error", `Drop these on their own views: ${[...unplaced].map((file) => file.name).join(", ")}`);
}

function createSlot(name, multiple) {
  const input = element("input", { type: "file", name, multiple });
  const remove = element("button", { type: "button", ariaLabel: `Remove ${name}` }, "×");
  const slot = element("label", {}, input, remove, element("b", {}, name), element("span", { className: "note" }));
  remove.onclick = () => setImages(slot, []);
  input.onchange = () => {
    const files = [...input.files];
    // Otherwise the browser ignores the same path when it is chosen again.
    input.value = "";
    leaveSubmittedCase();
    setImages(slot, files);
  };
  return slot;
}

async function loadModel() {
  const model = await callService("model");
  if (model.error) throw new Error(model.error);
  if (JSON.stringify(model.modalities) !== JSON.stringify(servedModel?.modalities)) {
    byId("slots").replaceChildren(...Object.entries(model.modalities).flatMap(([name, { sequence, views }]) =>
      sequence ? [createSlot(name, true)] : views.map((view) => createSlot(view, false))));
    images.clear();
    startCase(servedModel ? `The model is now ${model.model}, which takes other views. Load the case again.` : "");
  }
  servedModel = model;
  byId("case").hidden = false;
  showText("error", "");
}

async function diagnose(className) {
  const files = [...images].flatMap(([view, chosen]) => chosen.map((image) => ({ view, ...image })));
  if (files.length === 0) throw new Error("Choose at least one image.");
  const sentCase = submitted ?? { name: byId("case-id").value, files };
  setSubmitted(sentCase, "The next image or name starts a new case. To change this one, press Amend first.");
  clearResult();
  const { signal } = (request = new AbortController());
  showText("status", "Working…");
  try {
    const answer = await callService("predict", { method: "POST", body: await formData(sentCase, className), signal });
    const lastModel = servedModel.model;
    const switched = answer.model && answer.model !== lastModel;
    if (switched) await loadModel();
    if (signal.aborted) return;
    if (answer.error) throw new Error(answer.error);
    showResult(sentCase, answer);
    showText("status", switched ? `The model changed from ${lastModel}. All of this result is from ${answer.model}.` : "");
  } catch (error) {
    if (!signal.aborted) throw error;
  }
}

async function formData(sentCase, className) {
  const form = new FormData();
  for (const { view, name, bytes } of sentCase.files) {
    if (!(await bytes)) throw new Error(`${name} could not be read.`);
    form.append(view, new Blob([await bytes]), name);
  }
  form.append("case_id", sentCase.name);
  form.append("explain", className);
  return form;
}

function showResult(sentCase, answer) {
  const { explanation } = answer;
  const diagnoses = answer.diagnoses.join(", ") || "No class reached its threshold";
  showText("diagnosis", `${sentCase.name || "Unnamed case"}: ${diagnoses}`);
  showText("review", answer.needs_review ? `Needs review. ${answer.review_reasons.join("; ")}` : "");
  byId("files").replaceChildren(...sentCase.files.map(({ view, name }) => element("li", {}, `${view}: ${name}`)));
  byId("report").textContent = answer.report;
  byId("draft").hidden = !answer.report;
  const others = Object.entries(answer.other_targets);
  byId("other-targets").replaceChildren(...others.map(([target, { diagnoses }]) => element("li", {}, `${target}: ${diagnoses}`)));
  // Each target's classes by falling probability. `key` is the name that the service explains a class by.
  const ranked = [["", answer], ...others].flatMap(([target, { diagnoses, probabilities }]) =>
    Object.entries(probabilities).sort((a, b) => b[1] - a[1]).map(([name, value]) => ({
      key: target ? `${target}_${name}` : name, title: target ? `${target}: ${name}` : name, value, given: diagnoses.includes(name),
    })));
  byId("probabilities").replaceChildren(...ranked.map(({ title, value, given }) =>
    element("tr", { className: given ? "diagnosed" : "" }, ...[title, bar(value), percent(value)].map((cell) => element("td", {}, cell)))));
  byId("explain").replaceChildren(...ranked.map(({ key, title }) => new Option(title, key, false, key === explanation.class_name)));
  byId("heatmaps").replaceChildren(...explanation.views.map((view) =>
    element("figure", {}, element("img", { src: view.heatmap, alt: `Heatmap of ${view.name}`, draggable: false }),
      element("figcaption", {}, `${view.name}: ${percent(view.share)}`))));
  const shares = Object.entries(explanation.modality_shares).map(([name, share]) => `${name} ${percent(share)}`);
  showText("shares", `Share of the evidence: ${shares.join(", ")}.`);
  showText("version", `Model ${answer.model}, ${new Date().toLocaleString()}`);
  byId("result").hidden = false;
}

const showingErrors = (action) => (event) => {
  event?.preventDefault();
  action().catch((error) => {
    showText("status", "");
    showText("error", error.message);
  });
};

// What is typed after a diagnosis replaces the whole name, so that no part of the last one stays.
for (const type of ["beforeinput", "compositionstart"]) {
  byId("case-id").addEventListener(type, ({ target }) => submitted && target.select());
}
byId("case-id").oninput = () => {
  if (!submitted) return;
  for (const slot of slots()) setImages(slot, []);
  setSubmitted(null, "This is a new case. The last case's images were cleared.");
};
byId("amend").onclick = () => {
  clearResult();
  setSubmitted(null, "You are amending this case. Its name and other images are kept.");
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = dropFiles;
// A page that the browser restores from its history starts empty.
window.onpageshow = ({ persisted }) => persisted && startCase();
byId("case").onreset = () => startCase();
byId("case").onsubmit = showingErrors(() => diagnose(""));
byId("explain").onchange = showingErrors(() => diagnose(byId("explain").value));
byId("unlock").onsubmit = showingErrors(loadModel);
byId("print").onclick = () => window.print();
showingErrors(loadModel)();
