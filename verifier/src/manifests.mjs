// Checks a manifest or single calls, and opens their disclosures.

import { merkleRoot, rootFromPath, sha256 } from "./crypto.mjs";
import { fromBase64, fromHex, hex, jcs, parseJson, utf8 } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { checkGaps, coverageOf, isOkOrError } from "./ruleset.mjs";
import { FORMATS, LINES, checkShape, isCommitment, isSorted, isString } from "./shapes.mjs";

/** @import { Call, Header, Json, Name, Opened, Params, Run, Test, Version } from "./types.mjs" */

/**
 * @param {string} manifest @param {Params} params
 * @param {Version} [judgedUnder] The version of the receipt's ruleset. A notary applies none.
 * @returns {Promise<Run>}
 */
export async function checkWholeRun(manifest, params, judgedUnder) {
  const { version, header, lines } = await splitManifest(manifest, params.manifest_sha256);
  need(
    version === (judgedUnder ?? version),
    `the manifest has version ${version}, but the receipt's ruleset has version ${judgedUnder}`,
  );
  for (const key of /** @type {const} */ (["run_id", "revision", "call_count"])) {
    need(header[key] === params[key], `the manifest's ${key} is not the signed one`);
  }
  checkHeader(header);
  need(lines.length === params.call_count, "the manifest has another number of calls than signed");
  const root = hex(await merkleRoot(lines));
  need(root === params.merkle_root, "the calls do not give the signed Merkle root");
  const calls = lines.map((line, i) => parseCall(line, version, `call ${i + 1}`));
  need(
    calls.every((call, i) => call.seq === i + 1),
    "the calls are not numbered 1, 2, 3 and so on",
  );
  checkGaps(header, calls, version);
  return { version, params, header, calls, opened: new Map() };
}

/** The rules that tie one of the header's keys to another. @param {Header} header */
function checkHeader(header) {
  const inSequence = (header.revision === 1) === (header.supersedes === null);
  need(inSequence, "the manifest's revision and supersedes contradict each other");
  const sourced = (header.allowed_tools === null) === (header.allowed_tools_source === null);
  need(sourced, "the manifest's allowed_tools and their source contradict each other");
  const counted = coverageOf(header).includes("count") === (header.declared_calls !== null);
  need(counted, "the manifest's coverage and declared_calls contradict each other");
  need(!header.continued_in?.includes(header.run_id), "the run claims to continue in itself");
}

/**
 * @param {string} manifest @param {string} signedHash
 * @returns {Promise<{ version: Version, header: Header, lines: string[] }>}
 */
export async function splitManifest(manifest, signedHash) {
  const matches = async (/** @type {string} */ text) =>
    hex(await sha256(utf8(text))) === signedHash;
  if (!(await matches(manifest))) {
    const resaved = await matches(manifest.replace(/^\uFEFF/, "").replaceAll("\r\n", "\n"));
    const cause = manifest.includes("\r\n") ? "CRLF line ends" : "a byte order mark (BOM)";
    need(
      !resaved,
      `the manifest was saved with ${cause}, which changes its hash; use the original file`,
    );
    need(false, "the manifest is not the one that was signed");
  }
  const [first, ...lines] = manifest.split("\n");
  const format = parseJson(first, "the manifest's header", "altered")?.format;
  const known = !isString(format) || FORMATS.has(format);
  need(known, `the manifest's format ${quote(format)} is unknown here`, "unreadable");
  need(lines.pop() === "", "the manifest does not end in a newline");
  const version = FORMATS.get(format);
  need(version, "the manifest's header has no format");
  const header = parseLine(first, LINES[version].header, "the manifest's header");
  return { version, header, lines };
}

/**
 * @param {{ line: string, path: string[] }[]} proofs @param {Params} params @param {Version} version
 * @returns {Promise<Run>}
 */
export async function checkSingleCalls(proofs, params, version) {
  need(proofs.length > 0, "the bundle has neither a manifest nor calls");
  /** @type {Call[]} */
  const calls = [];
  for (const { line, path } of proofs) {
    const call = parseCall(line, version, "a call");
    need(call.seq > (calls.at(-1)?.seq ?? 0), "the calls are not in rising order");
    const hashes = path.map((hash) => fromHex(hash, 32, "a hash in a call's path"));
    const root = await rootFromPath(
      utf8(line),
      BigInt(call.seq - 1),
      BigInt(params.call_count),
      hashes,
    );
    need(root === params.merkle_root, `call ${call.seq} is not proven to be part of the run`);
    calls.push(call);
  }
  return { version, params, header: null, calls, opened: new Map() };
}

/** @param {string} line @param {Version} version @param {string} what @returns {Call} */
function parseCall(line, version, what) {
  const call = parseLine(line, LINES[version].call, what);
  need(
    !call.refusal_ignored || isOkOrError(call),
    `${what} has refusal_ignored, but its outcome is ${call.outcome}`,
  );
  return call;
}

/** @param {string} line @param {Record<string, Test>} fields @param {string} what */
function parseLine(line, fields, what) {
  const value = parseJson(line, what, "altered");
  checkShape(value, fields, what);
  need(jcs(value) === line, `${what} is not canonical JSON`);
  return value;
}

/** @param {{ seq: number, field: string, salt: string, canonical: string }[]} disclosures @param {Run} run */
export async function openDisclosures(disclosures, { header, calls, opened }) {
  /** @type {Map<number, Json>} */
  const lines = new Map(calls.map((call) => [call.seq, call]));
  lines.set(0, header);
  const values = new Map();
  for (const { seq, field, salt, canonical } of disclosures) {
    const what = `the disclosure of ${quote(field)} in ${seq === 0 ? "the header" : `call ${seq}`}`;
    const target = lines.get(seq)?.[field];
    need(isCommitment(target), `${what} has no commitment to open`);
    const hash = await sha256(fromHex(salt, 16, `the salt of ${what}`), utf8(canonical));
    need(hex(hash) === target.sha256, `${what} is not the value that was sealed`);
    const value = parseJson(canonical, what, "altered");
    need(jcs(value) === canonical, `${what} is not canonical JSON`);
    need(target.form === "json" || isString(value), `${what} is not a string`);
    if (target.form === "bytes") fromBase64(value, what);
    values.set(target.form + target.sha256, value);
  }
  // Equal commitments hold equal values, so one disclosure opens them all.
  for (const line of lines.values()) {
    for (const sealed of Object.values(line ?? {}).filter((field) => field?.sha256)) {
      const value = values.get(sealed.form + sealed.sha256);
      if (value === undefined) continue;
      const isToolList = sealed === header?.allowed_tools || sealed === header?.approval_required;
      need(!isToolList || isSorted(value), "an opened tool list is not a sorted list");
      opened.set(sealed, value);
    }
  }
}

/**
 * A name's text: null where none was recorded, undefined while it is hidden.
 * @param {Name} name
 * @param {Opened} opened
 * @returns {string | null | undefined}
 */
export function nameOf(name, opened) {
  if (name === null || typeof name === "string") return name;
  const value = opened.get(name);
  if (value === undefined || name.form === "text") return value;
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(fromBase64(value, "a name"));
}
