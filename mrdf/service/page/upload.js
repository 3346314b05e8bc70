// One uploaded case. A result always belongs to exactly the images and the name that are shown with it.

import { edits } from "./decision.js";
import { byId, element, showingErrors, showText } from "./dom.js";
import { hideResult, showEvidence, showResult } from "./result.js";
import { callService } from "./service.js";
import { loadPicture } from "./viewer.js";
import { word } from "./words.js";

const THUMBNAIL_SIDE = 104;

const slots = () => [...byId("slots").children];
const onScreen = () => !byId("case").hidden;

// The files chosen for each view, as { name, bytes }. `bytes` is a promise.
const images = new Map();
// The case as it was sent. While this is set, a new image or name belongs to a new case.
let submitted = null;
let result = null;
// Every change aborts this, so that a late answer is never shown with another case.
let request = new AbortController();
let servedModel = null;

export const hasUnsavedUpload = () => edits.has(submitted);
const mayLeave = () => !hasUnsavedUpload() || confirm(word("discard"));

function clearResult() {
  request.abort();
  result = null;
  if (onScreen()) hideResult();
}

function setSubmitted(sentCase, notice) {
  if (sentCase !== submitted) edits.delete(submitted);
  submitted = sentCase;
  byId("case").classList.toggle("submitted", sentCase !== null);
  byId("patient-id").readOnly = sentCase !== null;
  showText("notice", notice);
  document.dispatchEvent(new Event("edited"));
}

function startCase(notice = "", name = "") {
  for (const slot of slots()) setImages(slot, []);
  // Setting a value, even the same, ends an input method's composition.
  if (byId("case-id").value !== name) byId("case-id").value = name;
  byId("patient-id").value = "";
  setSubmitted(null, notice);
}

function leaveSubmittedCase() {
  if (!mayLeave()) return false;
  if (submitted) startCase(word("cleared"));
  return true;
}

function setImages(slot, files) {
  const { name: view, multiple } = slot.control;
  clearResult();
  if (files.length > 1 && !multiple) return showText("error", word("oneImage", { view }));
  // The bytes are read now, because a camera may write the next patient's image to the same path.
  const chosen = files.map((file) => ({ name: file.name, bytes: file.arrayBuffer().catch(() => null) }));
  images.set(view, chosen);
  slot.classList.remove("filled");
  slot.querySelector("canvas")?.remove();
  slot.querySelector("span").textContent =
    files.length > 1 ? word("images", { count: files.length }) : files[0]?.name ?? word("noImage");
  Promise.all(chosen.map((image) => image.bytes)).then(async ([first]) => {
    if (images.get(view) === chosen) slot.classList.toggle("filled", chosen.length > 0);
    // A file that cannot be shown says why when it is diagnosed.
    const canvas = first && (await thumbnail(new Blob([first])).catch(() => null));
    if (canvas && images.get(view) === chosen) slot.append(canvas);
  });
}

async function thumbnail(file) {
  const picture = await createImageBitmap(file).catch(async () => {
    // The browser reads neither DICOM nor TIFF.
    const body = new FormData();
    body.append("image", file);
    return loadPicture((await callService("thumbnail", { method: "POST", body })).picture);
  });
  const height = Math.ceil((THUMBNAIL_SIDE * picture.height) / picture.width);
  const canvas = element("canvas", { width: THUMBNAIL_SIDE, height });
  canvas.getContext("2d").drawImage(picture, 0, 0, THUMBNAIL_SIDE, height);
  return canvas;
}

export function dropFiles(event) {
  const files = [...event.dataTransfer.files];
  if (!leaveSubmittedCase()) return;
  const target = event.target.closest?.("#slots label") ?? (slots().length === 1 && slots()[0]);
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
  if (unplaced.size) showText("error", word("unplaced", { names: [...unplaced].map((file) => file.name).join(", ") }));
}

function createSlot(name, multiple) {
  const input = element("input", { type: "file", name, multiple });
  const remove = element("button", { type: "button" }, "×");
  remove.setAttribute("aria-label", word("remove", { view: name }));
  const slot = element("label", {}, input, remove, element("b", {}, name), element("span", { className: "note" }));
  remove.onclick = () => setImages(slot, []);
  input.onchange = () => {
    const files = [...input.files];
    // Otherwise the browser ignores the same path when it is chosen again.
    input.value = "";
    if (leaveSubmittedCase()) setImages(slot, files);
  };
  return slot;
}

export async function loadModel() {
  const model = await callService("model");
  if (JSON.stringify(model.modalities) !== JSON.stringify(servedModel?.modalities)) {
    byId("slots").replaceChildren(...Object.entries(model.modalities).flatMap(([name, { sequence, views }]) =>
      sequence ? [createSlot(name, true)] : views.map((view) => createSlot(view, false))));
    images.clear();
    startCase(servedModel ? word("otherViews", model) : "");
  }
  byId("synthetic").hidden = !model.synthetic;
  byId("patient").hidden = !model.recording;
  showText("keeping", word(model.recording ? "recording" : "notRecording"));
  return (servedModel = model);
}

async function diagnose() {
  const files = [...images].flatMap(([view, chosen]) => chosen.map((image) => ({ view, ...image })));
  if (files.length === 0) throw new Error(word("chooseImage"));
  setSubmitted(submitted ?? { name: byId("case-id").value, patient: byId("patient-id").value, files }, word("submitted"));
  clearResult();
  showText("status", word("working"));
  await ask("");
  // Otherwise a key meant for the result would type a name, and so start a new case.
  if (result && onScreen()) byId("panel").focus();
}

// With a result on the screen, only its heatmaps change, unless the model has.
async function ask(className) {
  request.abort();
  const { signal } = (request = new AbortController()), sentCase = submitted, lastModel = servedModel.model;
  const send = async (withPictures) =>
    callService("predict", { method: "POST", body: await formData(sentCase, className, withPictures), signal, runsModel: true });
  try {
    let answer = await send(!result).catch((error) => ({ model: error.body?.model, error }));
    const switched = answer.model && answer.model !== lastModel;
    if (switched) await loadModel();
    if (signal.aborted) return;
    if (answer.error) throw answer.error;
    if (result?.answer.model === answer.model) return showEvidence(result, (result.answer.explanation = answer.explanation));
    if (!answer.pictures) answer = await send(true);
    if (signal.aborted) return;
    result = {
      id: sentCase,
      name: sentCase.name,
      files: sentCase.files.map(({ view, name }) => [view, name]),
      answer,
      pictures: new Map(Object.entries(answer.pictures).map(([view, source]) => [view, loadPicture(source)])),
      explain: ask,
    };
    if (!onScreen()) return;
    showResult(result);
    showText("status", switched ? word("modelChanged", { from: lastModel, to: answer.model }) : "");
  } catch (error) {
    if (signal.aborted) return;
    // Unsaved changes stay with the case, and are back when it is diagnosed again.
    clearResult();
    throw error;
  }
}

async function formData(sentCase, className, withPictures) {
  const form = new FormData();
  for (const { view, name, bytes } of sentCase.files) {
    if (!(await bytes)) throw new Error(word("unreadFile", { name }));
    form.append(view, new Blob([await bytes]), name);
  }
  form.append("case_id", sentCase.name);
  form.append("patient_id", sentCase.patient);
  form.append("explain", className);
  if (result) form.append("again", "");
  if (withPictures) form.append("pictures", "");
  return form;
}

export function showUpload() {
  if (result) showResult(result);
}

// What is typed after a diagnosis replaces the whole name, so that no part of the last one stays.
for (const type of ["beforeinput", "compositionstart"]) {
  byId("case-id").addEventListener(type, ({ target }) => submitted && target.select());
}
byId("case-id").oninput = ({ target }) => {
  if (!submitted) return;
  if (mayLeave()) startCase(word("cleared"), target.value);
  else target.value = submitted.name;
};
byId("amend").onclick = () => {
  if (!mayLeave()) return;
  clearResult();
  setSubmitted(null, word("amending"));
};
byId("case").onreset = (event) => (mayLeave() ? startCase() : event.preventDefault());
byId("case").onsubmit = showingErrors(diagnose);
// A page that the browser restores from its history starts empty.
window.onpageshow = ({ persisted }) => persisted && !hasUnsavedUpload() && startCase();
