// Takes files from the pickers, a drop, a paste or the page itself, and shows what they prove.

import {
  HEADINGS,
  compareRevisions,
  continuationFinder,
  printable,
  splitTools,
} from "../verify.mjs";
import { button, counted, element } from "./dom.mjs";
import { checkFiles, classify, keyFileOf } from "./files.mjs";
import { comparisonArticle, reportArticle } from "./report.mjs";

const WORST_FIRST = [2, 1, 3, 0];
const TYPING_PAUSE_MS = 250;

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const allowBox = /** @type {HTMLTextAreaElement} */ (byId("allow"));

/** @type {import("./files.mjs").Added[]} */
let addedFiles = [];
let latestCheck = 0;
let typingTimer = 0;

/** @param {import("./files.mjs").Added[]} files */
function addFiles(files) {
  for (const file of files) {
    const replaces = (/** @type {typeof file} */ old) =>
      (old.name === file.name && old.text === file.text) ||
      (old.kind === "policy" && file.kind === "policy");
    addedFiles = [...addedFiles.filter((old) => !replaces(old)), file];
  }
  refresh();
}

/** @param {File[]} files @param {boolean} offeredAsKey */
async function readFiles(files, offeredAsKey) {
  // A folder, or a file that has gone, is then reported as unreadable like any empty file.
  const read = async (/** @type {File} */ file) =>
    classify(
      file.name,
      new Uint8Array(await file.arrayBuffer().catch(() => new ArrayBuffer(0))),
      offeredAsKey,
    );
  addFiles(await Promise.all(files.map(read)));
}

/** @param {import("./files.mjs").Added} file @param {string} picker the id of the input that lists it */
function fileItem(file, picker) {
  const remove = button("Remove", () => {
    addedFiles = addedFiles.filter((other) => other !== file);
    byId(picker).focus();
    refresh();
  });
  remove.ariaLabel = printable(`Remove ${file.name}`);
  const save = button("Save", () => {
    const href = URL.createObjectURL(new Blob([file.bytes], { type: "application/json" }));
    Object.assign(element("a", ""), { href, download: file.name }).click();
  });
  return element("li", "", element("span", "", file.name), file.embedded && save, remove);
}

/** Takes the old results down at once, so that they never stand beside new inputs. */
function beginCheck() {
  byId("results").replaceChildren();
  byId("results").ariaBusy = "true";
  byId("summary").className = "";
  byId("summary").textContent = addedFiles.length > 0 ? "Checking…" : "";
  return ++latestCheck;
}

async function refresh() {
  const thisCheck = beginCheck();
  for (const picker of ["evidence", "key"]) {
    const files = addedFiles.filter(
      ({ kind }) => ["key", "policy"].includes(kind) === (picker === "key"),
    );
    byId(`${picker}-files`).replaceChildren(...files.map((file) => fileItem(file, picker)));
  }
  const allow = splitTools(allowBox.value);
  try {
    const results = await checkFiles(addedFiles, allow);
    if (thisCheck !== latestCheck) return;
    showResults(results, allow);
  } catch (error) {
    byId("summary").textContent = printable(`Nothing was checked: ${error}`);
  }
  byId("results").ariaBusy = "false";
}

/** @param {import("./files.mjs").Result[]} results @param {string[]} allow */
function showResults(results, allow) {
  const rank = (/** @type {import("./files.mjs").Result} */ { report }) =>
    WORST_FIRST.indexOf(report.status);
  const revision = (/** @type {import("./files.mjs").Result} */ { report }) =>
    report.evidence?.run?.params.revision ?? 0;
  results.sort((a, b) => rank(a) - rank(b) || revision(b) - revision(a));
  const reports = results.map(({ report }) => report);
  const comparisons = compareRevisions(reports);
  const alarms = comparisons.filter(({ alarm }) => alarm);
  const continuationsOf = continuationFinder(reports);
  const articles = results.map((result) =>
    reportArticle(result, {
      allow,
      disputed: alarms.some(({ later }) => later === result.report.evidence?.run),
      continuations: continuationsOf(result.report),
      keyFile: keyFileOf(result, addedFiles),
    }),
  );
  byId("results").replaceChildren(...comparisons.map(comparisonArticle), ...articles);

  const headings = results.map(({ report }) => HEADINGS[report.finding]);
  const tally = [...new Set(headings)].map(
    (heading) =>
      `${heading}: ${counted(headings.filter((other) => other === heading).length, "record")}.`,
  );
  if (alarms.some(({ wrongSupersedes }) => wrongSupersedes))
    tally.unshift("Two revisions do not fit together.");
  if (alarms.some(({ vanished }) => vanished.length > 0)) tally.unshift("A call vanished.");
  byId("summary").textContent = tally.join(" ") || "Add evidence to begin.";
  byId("summary").className = results.length === 1 ? "spoken" : "";
}

for (const id of ["evidence", "key"]) {
  const input = /** @type {HTMLInputElement} */ (byId(id));
  input.addEventListener("change", () => {
    readFiles([...(input.files ?? [])], id === "key");
    input.value = "";
  });
}
allowBox.addEventListener("input", () => {
  beginCheck();
  clearTimeout(typingTimer);
  typingTimer = window.setTimeout(refresh, TYPING_PAUSE_MS);
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  readFiles([...event.dataTransfer.files], event.target === byId("key"));
});
document.addEventListener("paste", (event) => {
  const text = event.clipboardData?.getData("text") ?? "";
  if (!text.includes("-----BEGIN ")) return;
  event.preventDefault();
  addFiles([classify("pasted key", new TextEncoder().encode(text), true)]);
});
for (const [cause, effect] of [
  ["beforeprint", "print-all"],
  ["afterprint", "print-done"],
]) {
  addEventListener(cause, () => {
    for (const section of document.querySelectorAll(".calls"))
      section.dispatchEvent(new Event(effect));
  });
}

/** @type {string[]} */
const embedded = JSON.parse(byId("embedded").textContent ?? "null") ?? [];
byId("from-issuer").hidden = embedded.length === 0;
addFiles(
  embedded.map((text, i) => ({
    ...classify(`evidence-${i + 1}.json`, new TextEncoder().encode(text), false),
    embedded: true,
  })),
);
