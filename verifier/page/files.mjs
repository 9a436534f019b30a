// Turns the files that the client has added into reports, one for each receipt.

import { acceptTogether, isRecorded, looksLikeManifest, verifyPart } from "../verify.mjs";

/**
 * @typedef {{ name: string, bytes: Uint8Array<ArrayBuffer>, text: string,
 *   kind: "key" | "policy" | "manifest" | "evidence", embedded?: boolean }} Added
 * @typedef {{ names: string[], report: import("../verify.mjs").Report }} Result
 */

/**
 * A file counts as a key or policy only if the client offered it as one, or it is named .pem.
 * Otherwise a key that was slipped in among the evidence could confirm a forgery.
 * @param {string} name
 * @param {Uint8Array<ArrayBuffer>} bytes
 * @param {boolean} offeredAsKey
 * @returns {Added}
 */
export function classify(name, bytes, offeredAsKey) {
  const text = new TextDecoder().decode(bytes);
  const file = { name, bytes, text };
  if (looksLikeManifest(text)) return { ...file, kind: "manifest" };
  const trusted = offeredAsKey || name.endsWith(".pem");
  if (!trusted || /^\s*\{/.test(text)) return { ...file, kind: "evidence" };
  return { ...file, kind: /^[ \t]*(quorum|log|witness)[ \t]/m.test(text) ? "policy" : "key" };
}

/**
 * Every file is checked by itself first, so a bad one never hides behind a good one.
 * @param {Added[]} files
 * @param {string[]} allow
 * @returns {Promise<Result[]>}
 */
export async function checkFiles(files, allow) {
  const ofKind = (/** @type {Added["kind"]} */ kind) => files.filter((file) => file.kind === kind);
  const options = {
    keys: ofKind("key").map((file) => file.text),
    policy: ofKind("policy")[0]?.text,
    allow: allow.length > 0 ? allow : undefined,
  };
  /** @type {Result[]} */
  const results = [];
  /** @type {Map<string, (Result & { file: Added })[]>} */
  const byReceipt = new Map();
  for (const file of ofKind("evidence")) {
    const result = { names: [file.name], report: await verifyPart(file.bytes, options), file };
    const signature = result.report.evidence?.receipt.signature;
    if (signature) byReceipt.set(signature, [...(byReceipt.get(signature) ?? []), result]);
    else results.push(result);
  }

  const paired = new Set();
  for (const manifest of ofKind("manifest")) {
    const candidates = [...byReceipt.values()].flat();
    const own = await receiptFor(manifest, candidates);
    const notaries = await notariesFor(manifest, candidates, !own);
    for (const receipt of own || notaries.length === 0 ? [own, ...notaries] : notaries) {
      if (receipt && !receipt.report.evidence?.run) paired.add(receipt);
      const report = await verifyPart(manifest.bytes, { ...options, receipt: receipt?.file.bytes });
      results.push({ names: [manifest.name, ...(receipt?.names ?? [])], report });
    }
  }

  for (const group of byReceipt.values()) {
    const bundles = group.filter(({ report }) => report.evidence?.run);
    results.push(...group.filter((result) => !bundles.includes(result) && !paired.has(result)));
    if (bundles.length === 1) results.push(bundles[0]);
    if (bundles.length <= 1) continue;
    const report = await verifyPart(mergeBundles(bundles), options);
    results.push({ names: bundles.flatMap(({ names }) => names), report });
  }
  const reports = acceptTogether(
    results.map(({ report }) => report),
    options,
  );
  return results.map(({ names }, i) => ({ names, report: reports[i] }));
}

/** The name of the client's file that holds the key of this evidence.
 * @param {Result} result @param {Added[]} files */
export function keyFileOf({ report }, files) {
  const key = report.evidence?.receipt.publicKey;
  return files.find(({ kind, text }) => kind === "key" && text.replace(/\s/g, "").includes(key))
    ?.name;
}

/** The receipt that names this manifest's hash, else one of the same run, to say why it differs.
 * @template {Result} Candidate @param {Added} manifest @param {Candidate[]} candidates */
async function receiptFor(manifest, candidates) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", manifest.bytes));
  const hash = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
  const subject = (/** @type {Result} */ { report }) => report.evidence?.receipt.payload.subject;
  return (
    candidates.find((candidate) => subject(candidate)?.hash === hash) ??
    candidates.find((candidate) => manifest.text.includes(`"run_id":"${subject(candidate)?.name}"`))
  );
}

/** A notary's receipt names no run, so each is tried. With `orAny`, one that does not fit says why.
 * @template {Result & { file: Added }} Candidate
 * @param {Added} manifest @param {Candidate[]} candidates @param {boolean} orAny */
async function notariesFor(manifest, candidates, orAny) {
  const notaries = candidates.filter(({ report }) => isRecorded(report.evidence?.receipt));
  const fitting = [];
  for (const notary of notaries) {
    const { evidence } = await verifyPart(manifest.bytes, { receipt: notary.file.bytes });
    if (evidence) fitting.push(notary);
  }
  return fitting.length === 0 && orAny ? notaries.slice(0, 1) : fitting;
}

/** Joins intact bundles of one receipt, which puts disclosures beside their calls.
 * @param {(Result & { file: Added })[]} results */
function mergeBundles(results) {
  const bundles = results.map(({ file }) => JSON.parse(file.text));
  const whole = bundles.find((bundle) => bundle.manifest !== null);
  const proofs = new Map(
    bundles.flatMap((bundle) => bundle.calls).map((proof) => [JSON.parse(proof.line).seq, proof]),
  );
  // Bundles of one receipt can carry different checkpoints; prefer one that met the policy.
  const vouched = bundles[results.findIndex(({ report }) => report.valid)] ?? whole ?? bundles[0];
  return {
    ...(whole ?? bundles[0]),
    calls: whole ? [] : [...proofs].sort(([a], [b]) => a - b).map(([, proof]) => proof),
    disclosures: bundles.flatMap((bundle) => bundle.disclosures),
    ledger: vouched.ledger,
    timestamps: vouched.timestamps,
  };
}
