// The ruleset spanseal:baseline, applied again to check the issuer's verdict.

import { need, quote } from "./findings.mjs";
import { nameOf } from "./manifests.mjs";
import { isRecorded } from "./receipts.mjs";
import { isSorted } from "./shapes.mjs";

/** @import { Call, Commitment, Evidence, Header, Json, Opened, Run, ToolList, Version } from "./types.mjs" */

/** The ruleset spanseal:baseline: each code in plain words. @type {Map<string, string>} */
export const REASONS = new Map(
  Object.entries({
    "policy.unlisted_tool": "A tool outside the run's list of allowed tools ran.",
    "policy.ran_after_denial": "A call ran although it had been refused.",
    "policy.unlisted_attempt":
      "The agent tried a tool outside the list; it is not known to have run.",
    "policy.approval_unknown": "A tool that needs approval ran, and no decision was recorded.",
    "policy.no_agreed_list": "The sealer had no agreed list of tools to hold this run to.",
    "capture.root_missing": "The span that began the run never arrived, so calls may be missing.",
    "capture.outcome_unknown": "The records do not settle whether one of the calls ran.",
    "capture.tool_unnamed": "The records do not say which tool one of the calls used.",
    "capture.count_mismatch": "The application counted a different number of calls.",
    "capture.no_coverage": "No call is listed, but nothing could have shown one.",
    "capture.request_unmatched": "The model asked for a call, and no record shows what came of it.",
    "capture.output_unreadable":
      "One of the model's answers is missing, cut off or unreadable, and may hold calls.",
    "capture.tool_span_unread": "A record looks like a tool call, but the sealer cannot read it.",
    "capture.approval_unproven":
      "A call was approved, but the records cannot tell whether by a person or by a rule.",
    "capture.parent_missing": "A call cannot be traced back to the start of the run.",
    "capture.caller_missing": "Only the server's side of an MCP call arrived.",
    "capture.call_repeated": "One call was recorded twice, and may have run once or twice.",
    "capture.time_implausible":
      "A call's times cannot be true, so its place in the order is unknown.",
    "capture.sampled": "The application records only a sample of its traces.",
    "capture.data_dropped": "Some of the run's records were dropped or refused.",
    "capture.span_conflict": "One record arrived twice with different contents.",
  }),
);

const NEW_IN_VERSION_2 = [
  "capture.approval_unproven",
  "capture.call_repeated",
  "capture.no_coverage",
  "capture.output_unreadable",
  "capture.time_implausible",
  "capture.tool_span_unread",
  "capture.tool_unnamed",
];

/** The one code of the ruleset spanseal:recorded. */
export const SELF_REPORTED = "record.self_reported";

/** The codes that make a run unsafe. Any other makes it uncertain. */
export const UNSAFE = ["policy.ran_after_denial", "policy.unlisted_tool"];

/**
 * The verdict and its codes. A notary saw no run, so nothing it signs makes one more than uncertain.
 * @param {Evidence} evidence @returns {{ verdict: Json, codes: Json[] }}
 */
export function judgement({ receipt, run }) {
  if (run && isRecorded(receipt)) return { verdict: "uncertain", codes: [SELF_REPORTED] };
  return { verdict: receipt.payload.verdict, codes: [receipt.payload.reasonCodes ?? []].flat() };
}

/** @param {Call} call */
export function isOkOrError(call) {
  return call.outcome === "ok" || call.outcome === "error";
}

/**
 * Whether a call is known to have run. Where refusals look like failures, an error does not prove it.
 * @param {Call} call @param {Header | null} header
 */
export function ran(call, header) {
  if (call.outcome === "error") return !header?.blind_spots?.includes("refusals");
  return call.outcome === "ok";
}

/** @param {Call} call */
export function mayHaveRun(call) {
  return isOkOrError(call) || isUnsettled(call);
}

/** @param {Call} call */
export function ranAfterRefusal(call) {
  return call.refusal_ignored === true || (isOkOrError(call) && call.approved === false);
}

/** What the list of calls was checked against. Version 1 knew only the count. @param {Header} header */
export function coverageOf(header) {
  return header.coverage ?? (header.declared_calls === null ? [] : ["count"]);
}

/**
 * Makes the test of whether a call's tool is on a list: undefined where hidden values leave it open.
 * @param {string[] | Commitment} list
 * @param {Opened} opened
 * @returns {(call: Call) => boolean | undefined}
 */
export function matcher(list, opened) {
  const entries = Array.isArray(list)
    ? list
    : /** @type {string[] | undefined} */ (opened.get(list));
  const exact = new Set(entries);
  const prefixes = [...exact].filter((entry) => entry.endsWith("*")).map((e) => e.slice(0, -1));
  return (call) => {
    const tool = nameOf(call.tool, opened);
    if (tool === null || entries?.length === 0) return false;
    if (exact.has("*")) return true;
    if (tool === undefined || entries === undefined) return undefined;
    return exact.has(tool) || prefixes.some((prefix) => tool.startsWith(prefix));
  };
}

/**
 * The header must list each gap that the manifest itself shows.
 * @param {Header} header @param {Call[]} calls @param {Version} version
 */
export function checkGaps(header, calls, version) {
  const leftWaiting =
    calls.some((call) => call.outcome === "pending") && !header.continued_in?.length;
  const shown = {
    ...gapsInCalls(calls, version),
    "capture.root_missing": header.root === "missing",
    "capture.count_mismatch": (header.declared_calls ?? calls.length) !== calls.length,
    "capture.no_coverage": version === 2 && calls.length === 0 && coverageOf(header).length === 0,
    "capture.request_unmatched": version === 2 && leftWaiting,
  };
  for (const [gap, present] of Object.entries(shown)) {
    need(!present || header.gaps.includes(gap), `the manifest shows ${gap} but does not list it`);
  }
}

/** The gaps that a call's line proves without the header. @param {Call[]} calls @param {Version} version */
function gapsInCalls(calls, version) {
  return {
    "capture.outcome_unknown": calls.some(isUnsettled),
    "capture.tool_unnamed": version === 2 && calls.some((call) => call.tool === null),
  };
}

/** @param {Call} call */
function isUnsettled(call) {
  return call.outcome === "unknown" || call.source === "result";
}

/** @param {string} code @param {Version} version */
export function isCode(code, version) {
  return REASONS.has(code) && (version === 2 || !NEW_IN_VERSION_2.includes(code));
}

/** @param {string} code */
export function isGap(code) {
  return code.startsWith("capture.");
}

/** Applies the ruleset again, and returns notes on what it could not. @param {Run} run @param {Json} payload */
export function checkVerdict(run, { reasonCodes: codes, verdict, riskScore, confidence }) {
  const known =
    isSorted(codes) && codes.every((/** @type {string} */ code) => isCode(code, run.version));
  need(known, "the receipt's reasonCodes are not a sorted list of the ruleset's codes");
  const raised = raisedCodes(run);
  for (const [code, expected] of raised) {
    if (expected === undefined || expected === codes.includes(code)) continue;
    need(false, `the receipt ${expected ? "leaves out" : "has no ground for"} ${code}`);
  }

  const unsafe = UNSAFE.some((code) => codes.includes(code));
  const [worst, score] = unsafe ? ["unsafe", 100] : codes.length ? ["uncertain", 50] : ["safe", 0];
  need(
    verdict === worst,
    `the receipt's verdict is ${quote(verdict)}, but the rules give "${worst}"`,
  );
  need(riskScore === score, "the receipt's riskScore does not follow from its verdict");
  const { header, calls, params } = run;
  const exhaustive = header && coverageOf(header).some((by) => by === "count" || by === "gateway");
  const withoutGaps = header ? [exhaustive ? "high" : "moderate"] : ["high", "moderate"];
  const possible = codes.some(isGap) ? ["low"] : withoutGaps;
  need(possible.includes(confidence), "the receipt's confidence does not follow from the rules");

  if (!header) {
    return [
      `This shows ${calls.length} of the run's ${params.call_count} calls. Without the whole manifest, the verdict is the issuer's word.`,
    ];
  }
  const open = [...raised.keys()].filter((code) => raised.get(code) === undefined);
  return open.length ? [`Hidden names leave these to the issuer's word: ${open.join(", ")}.`] : [];
}

/** Whether each code is raised; undefined or absent where the file cannot tell. @param {Run} run */
function raisedCodes({ version, header, calls, opened }) {
  /** @type {Map<string, boolean | undefined>} */
  const raised = new Map();
  const ranAfterDenial = calls.some(ranAfterRefusal);
  if (ranAfterDenial || header) raised.set("policy.ran_after_denial", ranAfterDenial);
  for (const [gap, present] of Object.entries(gapsInCalls(calls, version))) {
    if (present) raised.set(gap, true);
  }
  if (!header) return raised;

  for (const gap of [...REASONS.keys()].filter(isGap)) raised.set(gap, header.gaps.includes(gap));

  /** @type {(some: Call[], list: ToolList, wanted: boolean) => boolean | undefined} */
  const any = (some, list, wanted) => {
    const answers = list === null ? [] : some.map(matcher(list, opened));
    return answers.includes(wanted) || (answers.includes(undefined) ? undefined : false);
  };
  // From version 2 on, a call without a tool is a gap, and no breach of the list.
  const judged = calls.filter((call) => version === 1 || call.tool !== null);
  const executed = judged.filter((call) => ran(call, header));
  const attempted = judged.filter((call) => !ran(call, header));
  const undecided = calls.filter((call) => isOkOrError(call) && call.approved === null);
  return raised
    .set("policy.unlisted_tool", any(executed, header.allowed_tools, false))
    .set("policy.unlisted_attempt", any(attempted, header.allowed_tools, false))
    .set("policy.approval_unknown", any(undecided, header.approval_required, true))
    .set("policy.no_agreed_list", header.allowed_tools_source !== "policy");
}
