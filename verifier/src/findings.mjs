// How a check fails, and the exit status that follows.

/** @import { Finding, Json, Report } from "./types.mjs" */

const STATUS = /** @type {const} */ ({
  confirmed: 0,
  altered: 1,
  expired: 1,
  "wrong-key": 1,
  short: 1,
  unreadable: 2,
  unconfirmed: 3,
});

export class Refusal extends Error {
  /** @param {string} problem @param {Finding} finding */
  constructor(problem, finding) {
    super(problem);
    this.finding = finding;
  }
}

/** @param {unknown} condition @param {string} problem @param {Finding} finding @returns {asserts condition} */
export function need(condition, problem, finding = "altered") {
  if (!condition) throw new Refusal(problem, finding);
}

/** @param {Finding} finding @param {string | null} problem @returns {Report} */
export function reportOf(finding, problem) {
  const nothingKnown = { issuerConfirmed: false, signer: null, evidence: null };
  return { status: STATUS[finding], finding, problem, valid: problem === null, ...nothingKnown };
}

/** A short quotation for a message. @param {Json} value */
export function quote(value) {
  const text = JSON.stringify(value ?? null);
  return text.length > 80 ? `${text.slice(0, 80).toWellFormed()}…` : text;
}
