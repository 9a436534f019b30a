// Checks a receipt, and the parameters that it signs.

import { ed25519, rawKey, sha256 } from "./crypto.mjs";
import { fromBase64, hex, jcs, parseTime, utf8 } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { PARAMS, PAYLOAD, checkShape, isObject, isString, oneOf } from "./shapes.mjs";

/** @import { Bytes, Json, Version } from "./types.mjs" */

/** @param {Json} receipt */
export function checkReceiptShape(receipt) {
  const complete =
    isObject(receipt) &&
    isObject(receipt.payload) &&
    isString(receipt.signature) &&
    isString(receipt.publicKey);
  need(complete, "there is no receipt with a payload, a signature and a publicKey", "unreadable");
  need(
    receipt.algorithm === "ed25519",
    `the algorithm ${quote(receipt.algorithm)} is unknown`,
    "unreadable",
  );
  need(
    oneOf(undefined, "jcs-1")(receipt.canon),
    `the canon ${quote(receipt.canon)} is unknown`,
    "unreadable",
  );
}

/** @param {Json} receipt @returns {Promise<{ key: Bytes, message: Bytes }>} */
export async function checkSignature({ payload, canon, publicKey, signature }) {
  const key = rawKey(publicKey, "altered");
  const message = utf8(canon ? `jcs-1\n${jcs(payload, Number.isSafeInteger)}` : olderForm(payload));
  const valid = await ed25519(key, fromBase64(signature, "the signature"), message);
  need(valid, "the signature does not match the receipt");
  return { key, message };
}

/** JavaScript puts integer-like keys first whatever the sort says, and so did the signers. @param {Json} payload */
function olderForm(payload) {
  const keys = Object.keys(payload).sort();
  return JSON.stringify(Object.fromEntries(keys.map((key) => [key, payload[key]])));
}

/** @param {Json} payload @param {Date} now */
export function hasExpired(payload, now = new Date()) {
  const expiry = parseTime(payload.expiresAt);
  need(!Number.isNaN(expiry), "the receipt's expiresAt is not an RFC 3339 time");
  return now.getTime() >= expiry;
}

/** @param {Json} params @param {Json} payload */
export async function checkParamsHash(params, payload) {
  const hash = hex(await sha256(utf8(jcs(params))));
  need(hash === payload.params_sha256, "the run's parameters are not the ones that were signed");
}

/** @param {Json} params @param {Json} receipt */
export async function checkParams(params, receipt) {
  const { subject } = receipt.payload;
  checkPayload(receipt);
  await checkParamsHash(params, receipt.payload);
  checkShape(params, PARAMS, "params");
  const same = subject.name === params.run_id && subject.hash === params.manifest_sha256;
  need(same, "the receipt's subject is another run");
}

/** The version of spanseal:baseline under which a run was sealed. @param {Json} receipt @returns {Version} */
export function rulesetVersion({ payload: { ruleset } }) {
  need(
    ruleset?.id === "spanseal:baseline" && isString(ruleset.version),
    "the receipt is not for an observed run: its ruleset is not spanseal:baseline",
  );
  need(
    oneOf("1", "2")(ruleset.version),
    `version ${quote(ruleset.version)} of the ruleset is unknown here; a newer verifier may read it`,
    "unreadable",
  );
  return ruleset.version === "1" ? 1 : 2;
}

/** @param {Json} receipt */
export function checkPayload({ canon, payload }) {
  need(canon === "jcs-1", "a receipt in the older form, without canon, cannot seal a run");
  for (const [key, test] of Object.entries(PAYLOAD))
    need(test(payload[key]), `the receipt's ${key} is missing or malformed`);
}

/** Whether the issuer only sealed what a caller handed in, as a notary. @param {Json} receipt */
export function isRecorded(receipt) {
  return receipt.payload.ruleset?.id === "spanseal:recorded";
}
