// The keys and types of each part of the evidence.

import { parseTime } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { isCode, isGap } from "./ruleset.mjs";

/** @import { Finding, Json, Test, Version } from "./types.mjs" */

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
/** @type {(test: Test) => Test} */
const sortedOf = (test) => (value) => isSorted(value) && value.every(test);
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

/** The version of each known manifest format. @type {Map<Json, Version>} */
export const FORMATS = new Map([
  ["spanseal-manifest/1", 1],
  ["spanseal-manifest/2", 2],
]);

const HEADER_1 = {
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
  gaps: sortedOf((code) => isCode(code, 1) && isGap(code)),
  _verify: objectOf({ algorithm: isString, cli: isString, publicKey: isString, spec: isString }),
};

const HEADER_2 = {
  ...HEADER_1,
  format: oneOf("spanseal-manifest/2"),
  client: either(isNull, isString),
  policy: either(isNull, objectOf({ name: isString, since: isTime })),
  conversation: either(isNull, hexOf(32)),
  continued_in: sortedOf(hexOf(32)),
  user: isContent,
  coverage: sortedOf(oneOf("count", "gateway", "requests")),
  blind_spots: sortedOf(oneOf("content", "failures", "hosted_tools", "pauses", "refusals")),
  gaps: sortedOf((code) => isCode(code, 2) && isGap(code)),
};

const CALL_1 = {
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

const CALL_2 = {
  ...CALL_1,
  approver: isContent,
  refusal_ignored: oneOf(true, false),
  definition: isContent,
  source: either(CALL_1.source, oneOf("provider", "gateway")),
};

/** The shapes of a manifest's lines, by version. */
export const LINES = {
  1: { header: HEADER_1, call: CALL_1 },
  2: { header: HEADER_2, call: CALL_2 },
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
