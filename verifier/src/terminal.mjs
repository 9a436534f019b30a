// Writes reports as lines of text.

import { jcs } from "./encodings.mjs";
import { quote } from "./findings.mjs";
import { judgement, ranAfterRefusal } from "./ruleset.mjs";
import { isString } from "./shapes.mjs";
import {
  ORDER_NOT_PROVEN,
  PART_ONLY,
  asText,
  describeBlindSpots,
  describeCoverage,
  explain,
  toolLabel,
  unordered,
} from "./wording.mjs";

/** @import { Call, Comparison, Header, Report, Run } from "./types.mjs" */

/** @param {Report} report */
export function describeReport({ problem, signer, issuerConfirmed, evidence }) {
  /** @type {string[][]} */
  let rows = [];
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
    if (run?.header) rows.push(...describeOwner(run.header));
    const { verdict, codes } = judgement(evidence);
    rows.push(["verdict", `${asText(verdict)}, confidence ${asText(payload.confidence)}`]);
    for (const code of codes) {
      rows.push(["reason", `${explain(code) ?? "Given by the issuer."} (${asText(code)})`]);
    }
    const scope = run ? describeScope(run) : [];
    rows = rows.concat(
      scope,
      notes.map((note) => ["note", note]),
    );
  }
  const lines = rows.map(([label, text]) => `  ${label.padEnd(8)} ${text}`);
  return evidence?.run ? lines.concat(describeCalls(evidence.run)) : lines;
}

/** Whose run it is, as labelled rows. @param {Header} header */
function describeOwner({ client, policy, conversation }) {
  const rows = [];
  if (isString(client)) rows.push(["client", JSON.stringify(client)]);
  if (policy)
    rows.push(["policy", `${JSON.stringify(policy.name)}, as it stood since ${policy.since}`]);
  if (conversation) rows.push(["part of", `conversation ${conversation}`]);
  return rows;
}

/** How far the verdict reaches, as labelled rows. @param {Run} run */
function describeScope(run) {
  const later = run.header?.continued_in ?? [];
  return [
    ...(later.length > 0 ? [["partial", PART_ONLY]] : []),
    ...later.map((id) => ["goes on", `in run ${id}`]),
    ...describeCoverage(run).map((text) => ["coverage", text]),
    ...describeBlindSpots(run).map((text) => ["unseen", text]),
    ...(unordered(run.calls).size > 0 ? [["order", ORDER_NOT_PROVEN]] : []),
  ];
}

/** @param {Run} run */
function describeCalls({ header, calls, opened }) {
  const disclosed = (/** @type {object} */ line) =>
    Object.entries(line)
      .filter(([, value]) => opened.has(value))
      .map(([field, value]) => `${" ".repeat(11)}${field}: ${jcs(opened.get(value))}`);
  const tied = unordered(calls);
  const lines = calls.flatMap((call) => {
    const remarks = [
      call.outcome,
      call.approved === true && "approved",
      call.approved === false && "refused",
      ranAfterRefusal(call) && "ran although it had been refused",
      call.source === "provider" && "handled by the model's provider",
      tied.has(call) && "order not proven",
    ];
    const summary = `${toolLabel(call, opened)}: ${remarks.filter(Boolean).join(", ")}`;
    return [`  ${`call ${call.seq}`.padEnd(8)} ${call.started_at} ${summary}`, ...disclosed(call)];
  });
  return disclosed(header ?? {}).concat(lines);
}

/** @param {Comparison} comparison */
export function describeComparison(comparison) {
  const { earlier, later, wrongSupersedes, vanished, verdict, added, changed, headerFields } =
    comparison;
  const replaced = `the later one supersedes ${later.header?.supersedes}, which is not the earlier one's receipt`;
  /** @type {(call: Call, run: Run) => string} */
  const label = (call, run) => `call ${call.seq} (${toolLabel(call, run.opened)})`;
  return [
    `Run ${later.params.run_id}, revision ${earlier.params.revision} to ${later.params.revision}:`,
    ...(wrongSupersedes ? [`  ALARM    ${replaced}`] : []),
    ...vanished.map((call) => `  ALARM    ${label(call, earlier)} has vanished`),
    ...(verdict ? [`  changed  verdict: from ${verdict.from} to ${verdict.to}`] : []),
    ...added.map((call) => `  added    ${label(call, later)}`),
    ...changed.map(({ call, fields }) => `  changed  ${label(call, later)}: ${fields.join(", ")}`),
    ...headerFields.map((field) => `  changed  header: ${field}`),
  ];
}
