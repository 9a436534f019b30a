// What the client requires of a run, and of the runs that continue it.

import { jcs } from "./encodings.mjs";
import { need, reportOf } from "./findings.mjs";
import { nameOf } from "./manifests.mjs";
import { judgement, matcher, mayHaveRun } from "./ruleset.mjs";
import { toolLabel } from "./wording.mjs";

/** @import { Evidence, Options, Report } from "./types.mjs" */

/** Splits a list of tools at commas and line ends. @param {string} text */
export function splitTools(text) {
  return text
    .split(/[,\n]/)
    .map((tool) => tool.trim())
    .filter((tool) => tool !== "");
}

/** @param {Evidence} evidence @param {Options} options */
export function checkRequirements(evidence, { allow, require }) {
  const { run } = evidence;
  if (!allow && !require) return;
  need(run?.header, "your requirement can only be checked against the whole manifest", "short");
  const hidden = run.calls.find((call) => nameOf(call.tool, run.opened) === undefined);
  need(
    !hidden,
    `the tool of call ${hidden?.seq} is hidden; ask the issuer to disclose it`,
    "short",
  );
  const listed = matcher(allow ?? [], run.opened);
  const outside = allow ? run.calls.filter((call) => mayHaveRun(call) && !listed(call)) : [];
  const tools = [...new Set(outside.map((call) => toolLabel(call, run.opened)))];
  need(
    tools.length === 0,
    `tools outside your list ran, or may have: ${tools.join(", ")}`,
    "short",
  );
  const { verdict } = judgement(evidence);
  need(!require || verdict === "safe", `the verdict is ${verdict}, and you required safe`, "short");
}

/**
 * Under `allow` or `require`, fails each report whose run continues in one that is missing or fails.
 * @param {Report[]} reports from `verifyPart`, with the same options
 * @param {Options} options
 * @returns {Report[]} in the same order
 */
export function acceptTogether(reports, { allow, require }) {
  if (!allow && !require) return reports;
  const continuationsOf = continuationFinder(reports);
  /** For each report, the accepted ones that stand or fall with it. @type {Map<Report, Report[]>} */
  const dependants = new Map(reports.map((report) => [report, []]));
  /** For each report that falls, the run at fault and what is wrong with it. @type {Map<Report, string>} */
  const causes = new Map();
  for (const report of reports.filter(({ valid }) => valid)) {
    for (const { id, found } of continuationsOf(report)) {
      if (found.length === 0) {
        causes.set(report, `${id}, which is not among the files, whole and for the same client`);
      } else if (found.some(({ valid }) => !valid)) {
        causes.set(report, `${id}, which is not accepted`);
      }
      for (const later of found) dependants.get(later)?.push(report);
    }
  }
  // A loop over a Map also visits the entries that it adds, so a fault reaches every earlier run.
  // A circle without a fault is never entered, and stays accepted.
  for (const [report, cause] of causes) {
    for (const earlier of dependants.get(report) ?? []) {
      if (!causes.has(earlier)) causes.set(earlier, cause);
    }
  }
  return reports.map((report) => {
    if (!causes.has(report)) return report;
    const { issuerConfirmed, signer, evidence } = report;
    const problem = `this run's work goes on in run ${causes.get(report)}`;
    return { ...reportOf("short", problem), issuerConfirmed, signer, evidence };
  });
}

/**
 * Makes the function that looks up a report's `continued_in` among these reports. For each id it
 * finds the whole manifests of that run's latest revision, if they are the same client's.
 * @param {Report[]} reports
 * @returns {(report: Report) => { id: string, found: Report[] }[]}
 */
export function continuationFinder(reports) {
  /** @type {Map<string, { revision: number, found: Report[] }>} */
  const latest = new Map();
  for (const report of reports) {
    const header = report.evidence?.run?.header;
    if (!header) continue;
    const key = jcs([header.client ?? null, header.run_id]);
    const known = latest.get(key);
    if (known?.revision === header.revision) known.found.push(report);
    else if (!known || known.revision < header.revision) {
      latest.set(key, { revision: header.revision, found: [report] });
    }
  }
  return ({ evidence }) => {
    const { client = null, continued_in: ids = [] } = evidence?.run?.header ?? {};
    return ids.map((id) => ({ id, found: latest.get(jcs([client, id]))?.found ?? [] }));
  };
}
