// The words that the terminal and the page share.

import { nameOf } from "./manifests.mjs";
import { REASONS, SELF_REPORTED, coverageOf } from "./ruleset.mjs";

/** @import { Call, Json, Opened, Run } from "./types.mjs" */

/** What no evidence can show. */
export const LIMITS = [
  "Calls that the tool layer did not report.",
  "That a tool worked, or that an answer is right.",
  "That no later revision of the run exists. The issuer's ledger shows that.",
];

/** What each finding means, as a heading. */
export const HEADINGS = {
  confirmed: "Intact, issuer confirmed",
  unconfirmed: "Intact, issuer not confirmed",
  altered: "Altered or unsound",
  expired: "Expired",
  "wrong-key": "Signed by another key",
  short: "Falls short of what you required",
  unreadable: "Cannot be understood",
};

/** A reason code in plain words, if it is one of spanseal's. @param {string} code */
export function explain(code) {
  if (code === SELF_REPORTED)
    return "The issuer sealed what a caller reported, and saw none of it.";
  return REASONS.get(code);
}

/** @param {Call} call @param {Opened} opened */
export function toolLabel(call, opened) {
  return nameOf(call.tool, opened) ?? (call.tool === null ? "(unnamed)" : "(hidden)");
}

/** Spells out terminal escapes, bidi controls and other invisible characters. @param {string} text */
export function printable(text) {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}

/** A payload value for display. Another issuer's receipt can hold anything. @param {Json} value */
export function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value ?? null);
}

/** @type {Record<string, string>} */
const COVERAGE = {
  count: "The list of calls was checked against the application's own count.",
  gateway: "The list of calls was checked against a gateway that every call had to pass.",
  requests: "The list of calls was checked against what the model asked for.",
};

/** @type {Record<string, string>} */
const BLIND_SPOTS = {
  content: "The arguments or the result of at least one call were not recorded.",
  failures: "Failures were not recorded, so a call that looks successful may have failed.",
  hosted_tools: "Tools that the model's provider ran were not recorded, so they are not listed.",
  pauses: "Pauses were not recorded, so a call may have stopped to wait for a person or for input.",
  refusals: "Refusals look like failures, so a call that is listed as failed may never have run.",
};

/** What the list of calls was checked against, in sentences. @param {Run} run */
export function describeCoverage({ header }) {
  if (!header) return ["Only the whole manifest says what the list of calls was checked against."];
  const sentences = coverageOf(header).map((by) => COVERAGE[by]);
  if (sentences.length > 0) return sentences;
  return ["There was nothing to check the list of calls against, so calls may be missing from it."];
}

/** What the agent's recording could not show, in sentences. @param {Run} run */
export function describeBlindSpots({ header }) {
  if (!header) return ["Only the whole manifest says what could not be recorded."];
  if (!header.blind_spots) return ["This older format does not say what could not be recorded."];
  return header.blind_spots.map((spot) => BLIND_SPOTS[spot]);
}

/** Said beside the verdict of a run that has `continued_in`. */
export const PART_ONLY = "The verdict covers only this part of the work.";

/** Said when `unordered` finds calls. */
export const ORDER_NOT_PROVEN =
  "Some calls started at the same recorded time, so their order is not proven.";

/** The calls that start at the same time as a neighbour. @param {Call[]} calls */
export function unordered(calls) {
  return new Set(
    calls.filter(({ started_at }, i) =>
      [calls[i - 1], calls[i + 1]].some((other) => other?.started_at === started_at),
    ),
  );
}
