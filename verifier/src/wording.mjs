// The words that the terminal and the page share.

import { nameOf } from "./manifests.mjs";
import { REASONS, SELF_REPORTED } from "./ruleset.mjs";

/** @import { Call, Json, Opened } from "./types.mjs" */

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
