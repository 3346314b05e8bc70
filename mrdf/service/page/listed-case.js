// A case of the worklist, fetched ahead so that it shows at once.

import { leadingClass } from "./result.js";
import { callService } from "./service.js";
import { heatIsOn, loadPicture } from "./viewer.js";

const loaded = new Map();
// Heatmaps take the service a while. One at a time leaves the browser's few connections free for saving.
let lastHeatmap = Promise.resolve();

class ListedCase {
  constructor(answer) {
    Object.assign(this, { id: answer.key, name: answer.case_id, files: Object.entries(answer.files), answer });
    this.evidence = new Map();
    this.pictures = new Map(this.files.map(([view]) => [view, this.picture(view)]));
    for (const picture of this.pictures.values()) picture.catch(() => (this.incomplete = true));
  }

  async picture(view) {
    const source = URL.createObjectURL(await callService(`cases/${this.id}/picture?${new URLSearchParams({ view })}`));
    if (this.dropped) URL.revokeObjectURL(source);
    (this.sources ??= []).push(source);
    return loadPicture(source);
  }

  heatmaps(className) {
    if (!this.evidence.has(className)) {
      const path = `cases/${this.id}/evidence?${new URLSearchParams({ model: this.answer.model, class_name: className })}`;
      const evidence = lastHeatmap.then(() => (this.dropped ? null : callService(path, { runsModel: true })));
      this.evidence.set(className, evidence);
      lastHeatmap = evidence.catch(() => this.evidence.delete(className));
    }
    return this.evidence.get(className);
  }

  isCurrent({ model, decision }) {
    return !this.incomplete && this.answer.model === model && (this.answer.decision?.number ?? 0) >= (decision?.number ?? 0);
  }
}

export function drop(key) {
  loaded.get(key)?.then((each) => {
    each.dropped = true;
    each.sources?.forEach(URL.revokeObjectURL);
  }, () => {});
  loaded.delete(key);
}

export async function loadCase(row) {
  const earlier = await loaded.get(row.key)?.catch(() => null);
  if (earlier?.isCurrent(row) && !earlier.dropped) return earlier;
  drop(row.key);
  loaded.set(row.key, callService(`cases/${row.key}`).then((answer) => new ListedCase(answer)));
  return loaded.get(row.key);
}

// Lets go of all other cases but the open one. If a fetch fails here, it is tried again when the case is opened.
export function fetchAhead(rows, openKey) {
  for (const key of loaded.keys()) if (key !== openKey && !rows.some((row) => row.key === key)) drop(key);
  for (const row of rows) {
    loadCase(row).then((each) => {
      if (row === rows[0] && heatIsOn() && each.answer.gradable) return each.heatmaps(leadingClass(each.answer));
    }).catch(() => {});
  }
}
