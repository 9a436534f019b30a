// The entry points: from files and the client's options to reports.

import { rawKey, sha256 } from "./crypto.mjs";
import { fromBase64, hex, readJson } from "./encodings.mjs";
import { checkIntegrity } from "./files.mjs";
import { Refusal, need, reportOf } from "./findings.mjs";
import { checkWitnesses, parsePolicy } from "./ledger.mjs";
import { checkReceiptShape, checkSignature, hasExpired } from "./receipts.mjs";
import { acceptTogether, checkRequirements } from "./requirements.mjs";
import { oneOf } from "./shapes.mjs";

/** @import { Input, Options, Report } from "./types.mjs" */

/**
 * Checks a Trust Receipt from any issuer. `valid` needs a good signature, no expiry and, where
 * `keys` or `checkIssuer` is given, a confirmed issuer. Only unusable `keys` make it throw.
 * @param {Input} receipt
 * @param {Options} [options]
 */
export async function verify(receipt, options = {}) {
  const keys = parseKeys(options.keys);
  const result = { valid: false, signatureValid: false, expired: false, issuerConfirmed: false };
  try {
    const parsed = readJson(receipt);
    checkReceiptShape(parsed);
    await checkSignature(parsed);
    result.signatureValid = true;
    result.issuerConfirmed = keys.includes(parsed.publicKey);
    result.expired = hasExpired(parsed.payload, options.now);
    const issuerMatters = keys.length > 0 || options.checkIssuer;
    result.valid = !result.expired && (result.issuerConfirmed || !issuerMatters);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
  }
  return result;
}

/**
 * Checks a bundle, or a manifest file with `options.receipt`. A receipt alone is refused.
 * @param {Input} bundle
 * @param {Options} [options]
 * @returns {Promise<Report>}
 */
export async function verifyManifest(bundle, options = {}) {
  const report = await verifyFile(bundle, options);
  if (!report.evidence || report.evidence.run) return report;
  return reportOf("unreadable", "this is a receipt alone; ask the issuer for the bundle");
}

/**
 * Checks any kind of evidence. Under `allow` or `require`, a run that continues in others falls
 * short here; pass them all to `verifyFiles`.
 * @param {Input} input
 * @param {Options} [options]
 * @returns {Promise<Report>}
 */
export async function verifyFile(input, options = {}) {
  return (await verifyFiles([input], options))[0];
}

/**
 * Checks several files together, as the command line does.
 * @param {Input[]} inputs
 * @param {Options} [options]
 * @returns {Promise<Report[]>} one for each input, in the same order
 */
export async function verifyFiles(inputs, options = {}) {
  const reports = [];
  for (const input of inputs) reports.push(await verifyPart(input, options));
  return acceptTogether(reports, options);
}

/**
 * Checks one file, but not the runs that continue it. Pass the reports on to `acceptTogether`.
 * @param {Input} input
 * @param {Options} [options]
 * @returns {Promise<Report>}
 */
export async function verifyPart(input, options = {}) {
  /** @type {Partial<Report>} */
  const known = {};
  try {
    const { keys, policy } = await readOptions(options);
    const evidence = await checkIntegrity(input, options.receipt);
    const { payload, publicKey } = evidence.receipt;
    const expired = hasExpired(payload, options.now);
    known.signer = hex(await sha256(fromBase64(publicKey, "the public key")));
    known.issuerConfirmed = keys.includes(publicKey);
    const expected = known.issuerConfirmed || keys.length === 0;
    need(expected, "it is signed by a key that is not among those you supplied", "wrong-key");
    need(!expired, `the receipt expired at ${payload.expiresAt}`, "expired");
    known.evidence = evidence;
    evidence.notes.push(await checkWitnesses(evidence.checkpoint, policy));
    checkRequirements(evidence, options);
    return { ...reportOf(known.issuerConfirmed ? "confirmed" : "unconfirmed", null), ...known };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { ...reportOf(error.finding, error.message), ...known };
  }
}

/** @param {Options} options */
export async function readOptions({ keys, policy, require }) {
  need(oneOf(undefined, "safe")(require), 'only "safe" can be required', "unreadable");
  return { keys: parseKeys(keys), policy: policy === undefined ? null : await parsePolicy(policy) };
}

/** @param {string | string[]} files @returns {string[]} each key as base64 SPKI DER */
function parseKeys(files = []) {
  return [files].flat().flatMap((pem) => {
    const blocks = [...pem.matchAll(/-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----/g)];
    need(
      blocks.length > 0,
      "the key has no BEGIN PUBLIC KEY block; ask the issuer for the output of `spanseal key public`",
      "unreadable",
    );
    const keys = blocks.map((block) => block[1].replace(/\s/g, ""));
    for (const key of keys) rawKey(key, "unreadable");
    return keys;
  });
}
