// Checks that a bundle, an envelope or a manifest file is intact.

import { merkleRoot, sha256 } from "./crypto.mjs";
import { fromBase64, hex, jcs, readJson, readText, utf8 } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { checkLedger } from "./ledger.mjs";
import { checkSingleCalls, checkWholeRun, openDisclosures, splitManifest } from "./manifests.mjs";
import {
  checkParams,
  checkParamsHash,
  checkPayload,
  checkReceiptShape,
  checkSignature,
  isRecorded,
  rulesetVersion,
} from "./receipts.mjs";
import { checkVerdict } from "./ruleset.mjs";
import { BUNDLE, checkShape, hexOf, isCount, isString } from "./shapes.mjs";

/** @import { Evidence, Input, Json, Params } from "./types.mjs" */

/** @param {Input} input @param {Input | undefined} receiptFile @returns {Promise<Evidence>} */
export async function checkIntegrity(input, receiptFile) {
  if (receiptFile !== undefined) return checkManifestFile(readText(input), readJson(receiptFile));
  const file = readJson(input);
  return Object.hasOwn(file, "format") ? checkBundle(file) : checkEnvelope(envelopeOf(file));
}

/** @param {Json} file */
function envelopeOf(file) {
  return Object.hasOwn(file, "receipt") ? file : { receipt: file };
}

/** @param {Json} envelope @returns {Promise<Evidence>} */
async function checkEnvelope({ receipt, params = null, ledger }) {
  checkReceiptShape(receipt);
  const { payload } = receipt;
  const signed = await checkSignature(receipt);
  if (params !== null) await checkParamsHash(params, payload);
  const observed = payload.ruleset?.id === "spanseal:baseline" && params !== null;
  const revision = observed ? params.revision : 0;
  need(isCount(revision) && revision < 2 ** 32, "the run's parameters have no revision");
  const checkpoint = isString(ledger) ? await checkLedger(ledger, signed, payload, revision) : null;
  const notes = ["A receipt alone shows what its issuer signed, not the calls behind it."];
  if (isRecorded(receipt))
    notes.push("The issuer sealed what a caller told it, and observed nothing itself.");
  return { receipt, run: null, checkpoint, notes };
}

/** @param {Json} bundle @returns {Promise<Evidence>} */
async function checkBundle(bundle) {
  const { format, receipt, params, manifest } = bundle;
  need(
    format === "spanseal-bundle/1",
    `the format ${quote(format)} is unknown here; a newer verifier may read it`,
    "unreadable",
  );
  checkShape(bundle, BUNDLE, "the bundle", "unreadable");
  checkReceiptShape(receipt);
  const signed = await checkSignature(receipt);
  const version = rulesetVersion(receipt);
  await checkParams(params, receipt);

  const run =
    manifest === null
      ? await checkSingleCalls(bundle.calls, params, version)
      : await checkWholeRun(manifest, params, version);
  if (run.header) {
    need(bundle.calls.length === 0, "the bundle has single calls beside a whole manifest");
    const same = jcs(bundle._verify) === jcs(run.header._verify);
    need(same, "the instructions in _verify are not the ones that were signed");
  }
  await openDisclosures(bundle.disclosures, run);
  const notes = checkVerdict(run, receipt.payload);
  const checkpoint = await checkLedger(bundle.ledger, signed, receipt.payload, params.revision);
  for (const timestamp of bundle.timestamps) fromBase64(timestamp, "a timestamp");
  if (bundle.timestamps.length > 0) {
    notes.push(
      "The file's RFC 3161 timestamps were NOT checked: this verifier cannot. `spanseal verify` can.",
    );
  }
  return { receipt, run, checkpoint, notes };
}

/** A manifest determines its parameters, so a bare receipt is enough to check it. @param {string} manifest @param {Json} receiptFile */
async function checkManifestFile(manifest, receiptFile) {
  const envelope = envelopeOf(receiptFile);
  const { receipt } = await checkEnvelope({ receipt: envelope.receipt });
  if (isRecorded(receipt)) return checkRecordedManifest(manifest, envelope);
  const version = rulesetVersion(receipt);
  const params = await paramsOf(manifest, receipt.payload.subject?.hash);
  await checkParams(params, receipt);
  const { checkpoint } = await checkEnvelope({ ...envelope, params: envelope.params ?? params });
  const run = await checkWholeRun(manifest, params, version);
  return { receipt, run, checkpoint, notes: checkVerdict(run, receipt.payload) };
}

/**
 * A notary signed either parameters that name the manifest's hash, or the manifest's own.
 * @param {string} manifest @param {Json} envelope @returns {Promise<Evidence>}
 */
async function checkRecordedManifest(manifest, envelope) {
  const { receipt, checkpoint } = await checkEnvelope(envelope);
  need(receipt.payload.ruleset.version === "1", "the notary's ruleset is not spanseal:recorded 1");
  checkPayload(receipt);
  const named = envelope.params?.manifest_sha256;
  const isNamed = hexOf(64)(named);
  const params = await paramsOf(manifest, isNamed ? named : hex(await sha256(utf8(manifest))));
  if (!isNamed) await checkParamsHash(params, receipt.payload);
  const run = await checkWholeRun(manifest, params);
  const notes = [
    "The issuer acted as a notary. The receipt shows only that this manifest existed when it was signed.",
    "The issuer observed nothing itself, and did not hold the calls to the run's rules.",
  ];
  return { receipt, run, checkpoint, notes };
}

/** @param {string} manifest @param {string} signedHash @returns {Promise<Params>} */
async function paramsOf(manifest, signedHash) {
  const { header, lines } = await splitManifest(manifest, signedHash);
  return {
    call_count: lines.length,
    manifest_sha256: signedHash,
    merkle_root: hex(await merkleRoot(lines)),
    revision: header.revision,
    run_id: header.run_id,
  };
}
