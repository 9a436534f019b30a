// Writes reports as lines of text.

import { jcs } from "./encodings.mjs";
import { quote } from "./findings.mjs";
import { judgement } from "./ruleset.mjs";
import { asText, explain, toolLabel } from "./wording.mjs";

/** @import { Call, Comparison, Report, Run } from "./types.mjs" */

/** @param {Report} report */
export function describeReport({ problem, signer, issuerConfirmed, evidence }) {
  const rows = [];
  if (problem) rows.push(["problem", problem]);
  if (signer) rows.push(["key", `sha256:${signer}`]);
  if (evidence) {
    const {
      receipt: { payload },
      run,
      notes,
    } = evidence;
    if (!issuerConfirmed)
      rows.push(["warning", "Anyone could have made this. Pass the issuer's key with --key."]);
    rows.push([
      "receipt",
      `${asText(payload.id)} from ${quote(payload.issuer)}, ${asText(payload.issuedAt)}`,
    ]);
    if (run)
      rows.push([
        "run",
        `${run.params.run_id}, revision ${run.params.revision}, calls: ${run.params.call_count}`,
      ]);
    const { verdict, codes } = judgement(evidence);
    rows.push(["verdict", `${asText(verdict)}, confidence ${asText(payload.confidence)}`]);
    for (const code of codes) {
      rows.push(["reason", `${explain(code) ?? "Given by the issuer."} (${asText(code)})`]);
    }
    for (const note of notes) rows.push(["note", note]);
  }
  const lines = rows.map(([label, text]) => `  ${label.padEnd(8)} ${text}`);
  return evidence?.run ? lines.concat(describeCalls(evidence.run)) : lines;
}

/** @param {Run} run */
function describeCalls({ header, calls, opened }) {
  const disclosed = (/** @type {object} */ line) =>
    Object.entries(line)
      .filter(([, value]) => opened.has(value))
      .map(([field, value]) => `${" ".repeat(11)}${field}: ${jcs(opened.get(value))}`);
  const lines = calls.flatMap((call) => {
    const decision = call.approved === null ? "" : call.approved ? ", approved" : ", refused";
    const summary = `${toolLabel(call, opened)}: ${call.outcome}${decision}`;
    return [`  ${`call ${call.seq}`.padEnd(8)} ${call.started_at} ${summary}`, ...disclosed(call)];
  });
  return disclosed(header ?? {}).concat(lines);
}

/** @param {Comparison} comparison */
export function describeComparison({ earlier, later, added, changed, vanished, headerFields }) {
  /** @type {(call: Call, run: Run) => string} */
  const label = (call, run) => `call ${call.seq} (${toolLabel(call, run.opened)})`;
  return [
    `Run ${later.params.run_id}, revision ${earlier.params.revision} to ${later.params.revision}:`,
    ...vanished.map((call) => `  ALARM    ${label(call, earlier)} has vanished`),
    ...added.map((call) => `  added    ${label(call, later)}`),
    ...changed.map(({ call, fields }) => `  changed  ${label(call, later)}: ${fields.join(", ")}`),
    ...headerFields.map((field) => `  changed  header: ${field}`),
  ];
}
