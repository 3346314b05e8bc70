// The case on the screen: the model's answer, and its heatmaps.
//
// A case is { id, name, files, answer, pictures, explain(className), onDecided(), onSaved() }. Uploads and the
// worklist both make these, and everything shown comes from one of them.

import { showDecision } from "./decision.js";
import { byId, element, showError, showText } from "./dom.js";
import { heatIsOn, setHeat, showHeat, showViews } from "./viewer.js";
import { moment, percent, reason, word } from "./words.js";

export let shown = null;
let explanation = null;

export function headline({ error, gradable, diagnoses }) {
  return error ? word("unreadable") : !gradable ? word("ungradable") : diagnoses.join(", ") || word("noClass");
}

export function hideResult() {
  shown = null;
  byId("result").hidden = true;
  showDecision(null);
  showText("status", "");
  showText("error", "");
}

export function showResult(opened) {
  const { answer, name, files, pictures } = (shown = opened);
  showText("diagnosis", `${name || word("unnamed")}: ${headline(answer)}`);
  const identity = [
    answer.patient_id && word("patientIs", { id: answer.patient_id }),
    answer.accession_number && word("accession", { id: answer.accession_number }),
    answer.eye && word(answer.eye),
  ];
  showText("identity", identity.filter(Boolean).join(" · "));
  // Screening refers at a low probability, so the likeliest grade may itself need no referral.
  const referred = answer.diagnoses.some((each) => answer.targets[0].referable.includes(each)) ? "referAt" : "referToRuleOut";
  const referral = !answer.gradable ? "referUngraded" : answer.refer ? referred : "noReferral";
  showText("referral", answer.refer === null ? "" : word(referral, { chance: percent(answer.p_refer) }));
  byId("referral").classList.toggle("refer", answer.refer === true);
  const reasons = [answer.error, ...answer.review_reasons].filter(Boolean).map((text) => element("p", {}, reason(text)));
  byId("review").replaceChildren(element("b", {}, word("needsReview")), ...reasons);
  byId("review").hidden = !answer.needs_review;
  byId("files").replaceChildren(...files.map(([view, file]) => element("li", {}, `${view}: ${file}`)));
  showText("version", word("version", { model: answer.model, time: moment(Date.now()) }));
  byId("explain").replaceChildren(...explainable(answer).map(([key, title]) => new Option(title, key)));
  byId("explain").value = answer.explanation?.class_name ?? leadingClass(answer);
  byId("explain").hidden = byId("heat").hidden = !answer.gradable;
  byId("result").hidden = false;
  byId("findings").scrollTop = 0;
  showViews(pictures, answer.views_set_aside);
  showDecision(opened);
  showEvidence(opened, answer.explanation);
  if (!explanation) askForEvidence();
}

export function leadingClass({ diagnoses, probabilities }) {
  const names = diagnoses.length ? diagnoses : Object.keys(probabilities);
  return [...names].sort((a, b) => probabilities[b] - probabilities[a])[0] ?? "";
}

// Each target's classes by falling probability, with the names that the service explains them by.
function explainable(answer) {
  return [["", answer], ...Object.entries(answer.other_targets)].flatMap(([target, { probabilities }]) =>
    Object.entries(probabilities).sort((a, b) => b[1] - a[1])
      .map(([name]) => (target ? [`${target}_${name}`, `${target}: ${name}`] : [name, name])));
}

// Touches nothing but the maps and their caption, so that the scroll, the zoom and the focus stay.
export function showEvidence(opened, evidence) {
  if (opened !== shown || (evidence && evidence.class_name !== byId("explain").value)) return;
  showHeat((explanation = evidence));
  const name = byId("explain").selectedOptions[0]?.text;
  const caption = !evidence ? word("mapping") : word(evidence.found ? "found" : "notFound", { name });
  byId("evidence").textContent = heatIsOn() && shown.answer.gradable ? caption : "";
}

function askForEvidence() {
  const opened = shown;
  if (!heatIsOn() || !opened.answer.gradable) return;
  opened.explain(byId("explain").value).catch((error) => {
    if (opened === shown) byId("evidence").textContent = "";
    if (opened === shown || !shown) showError(error);
  });
}

function switchHeat(on) {
  setHeat(on);
  localStorage.setItem("heatmap", on);
  showEvidence(shown, explanation);
  if (!explanation) askForEvidence();
}

setHeat(localStorage.getItem("heatmap") !== "false");
byId("heat").onclick = () => switchHeat(!heatIsOn());
byId("explain").onchange = () => {
  explanation = null;
  switchHeat(true);
};
