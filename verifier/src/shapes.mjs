// The keys and types of each part of the evidence.

import { parseTime } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { isGap } from "./ruleset.mjs";

/** @import { Finding, Json, Test } from "./types.mjs" */

/** @type {Test} */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);
/** @type {Test} */
export const isString = (value) => typeof value === "string";
/** @type {Test} */
export const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
/** @type {Test} */
const isRevision = (value) => isCount(value) && value >= 1 && value < 2 ** 32;
/** @type {Test} */
export const isSorted = (list) =>
  Array.isArray(list) && list.every((item, i) => isString(item) && (i === 0 || list[i - 1] < item));
/** @type {Test} */
const isTime = (value) => !Number.isNaN(parseTime(value)) && /T.{6}[0-5]\d\.\d{9}Z$/.test(value);
/** @type {(...values: Json[]) => Test} */
export const oneOf =
  (...values) =>
  (value) =>
    values.includes(value);
/** @type {(...tests: Test[]) => Test} */
const either =
  (...tests) =>
  (value) =>
    tests.some((test) => test(value));
/** @type {(test: Test) => Test} */
const listOf = (test) => (value) => Array.isArray(value) && value.every(test);
/** @type {(digits: number) => Test} */
export const hexOf = (digits) => (value) =>
  isString(value) && value.length === digits && !/[^0-9a-f]/.test(value);
/** @type {(fields: Record<string, Test>) => Test} */
const objectOf = (fields) => (value) => misfit(value, fields) === null;
/** @type {(...forms: string[]) => Test} */
const commitment = (...forms) => objectOf({ form: oneOf(...forms), sha256: hexOf(64) });

const isNull = oneOf(null);
const isReceiptId = (/** @type {Json} */ id) => isString(id) && /^rcpt_[0-9a-f]{32}$/.test(id);
const isName = either(isNull, isString, commitment("text", "bytes"));
export const isCommitment = commitment("json", "text", "bytes");
const isContent = either(isNull, isCommitment);

export const BUNDLE = {
  format: isString,
  receipt: isObject,
  params: isObject,
  manifest: either(isNull, isString),
  calls: listOf(objectOf({ line: isString, path: listOf(isString) })),
  disclosures: listOf(
    objectOf({ seq: isCount, field: isString, salt: isString, canonical: isString }),
  ),
  ledger: isString,
  timestamps: listOf(isString),
  _verify: isObject,
};

// What a run's payload has besides the fields that other checks pin down. It may have more.
export const PAYLOAD = {
  id: isReceiptId,
  version: oneOf(1),
  issuer: isString,
  subject: (/** @type {Json} */ subject) => subject?.kind === "content",
  detectors: listOf(isString),
  issuedAt: isString,
};

export const PARAMS = {
  call_count: isCount,
  manifest_sha256: hexOf(64),
  merkle_root: hexOf(64),
  revision: isRevision,
  run_id: hexOf(32),
};

export const HEADER = {
  format: oneOf("spanseal-manifest/1"),
  run_id: hexOf(32),
  revision: isRevision,
  supersedes: either(isNull, isReceiptId),
  service: isName,
  root: oneOf("local", "remote", "missing"),
  call_count: isCount,
  declared_calls: either(isNull, isCount),
  allowed_tools: either(isNull, isSorted, commitment("json")),
  allowed_tools_source: oneOf("policy", "declared", null),
  approval_required: either(isNull, isSorted, commitment("json")),
  gaps: (/** @type {Json} */ gaps) => isSorted(gaps) && gaps.every(isGap),
  _verify: objectOf({ algorithm: isString, cli: isString, publicKey: isString, spec: isString }),
};

export const CALL = {
  seq: isCount,
  tool: isName,
  server: isName,
  agent: isName,
  call_id: isName,
  started_at: isTime,
  ended_at: isTime,
  outcome: oneOf("ok", "error", "denied", "pending", "unknown"),
  approved: oneOf(true, false, null),
  arguments: isContent,
  result: isContent,
  error: isContent,
  source: oneOf("span", "event", "message", "result"),
  span_ids: listOf(hexOf(16)),
};

/** Says how a value differs from an object of exactly these fields. @param {Json} value @param {Record<string, Test>} fields */
function misfit(value, fields) {
  if (!isObject(value)) return "is not an object";
  for (const [key, test] of Object.entries(fields)) {
    if (!Object.hasOwn(value, key)) return `lacks "${key}"`;
    if (!test(value[key])) return `has a malformed "${key}"`;
  }
  const extra = Object.keys(value).find((key) => !Object.hasOwn(fields, key));
  return extra === undefined ? null : `has the unknown key ${quote(extra)}`;
}

/** @param {Json} value @param {Record<string, Test>} fields @param {string} what @param {Finding} [finding] */
export function checkShape(value, fields, what, finding) {
  const fault = misfit(value, fields);
  need(fault === null, `${what} ${fault}`, finding);
}
