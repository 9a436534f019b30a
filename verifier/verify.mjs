#!/usr/bin/env node
// An independent verifier of spanseal evidence, for Node 20 and browsers. It has no dependencies
// and makes no request. docs/format.md (`spanseal spec`) states every rule that is checked here.
// `npm run build` generates this file; to change it, edit the sources that its headings name.

// ---- src/types.mjs ----
// The types that the verifier's parts share.

/**
 * @typedef {Uint8Array<ArrayBuffer>} Bytes
 * @typedef {any} Json Parsed JSON whose shape is not checked yet.
 * @typedef {(value: Json) => boolean} Test
 * @typedef {string | Uint8Array | object} Input Prefer bytes: an object cannot show duplicate keys.
 * @typedef {{ form: "json" | "text" | "bytes", sha256: string }} Commitment
 * @typedef {string | Commitment | null} Name
 * @typedef {string[] | Commitment | null} ToolList
 * @typedef {Map<Commitment, Json>} Opened The values that disclosures have opened.
 * @typedef {"confirmed" | "unconfirmed" | "altered" | "expired" | "wrong-key" | "short" |
 *   "unreadable"} Finding
 *
 * @typedef {object} Options
 * @property {string | string[]} [keys] PEM text of the issuer's keys; each may hold several.
 * @property {boolean} [checkIssuer] Makes `verify` insist on a confirmed issuer.
 * @property {Input} [receipt] A receipt or API envelope; the input is then a manifest file.
 * @property {string[]} [allow] The tools that the client agreed to.
 * @property {"safe"} [require] The verdict that the client insists on.
 * @property {string} [policy] The text of a C2SP tlog-policy file.
 * @property {Date} [now]
 *
 * @typedef {1 | 2} Version The version of a manifest, and of the ruleset that judges it.
 * @typedef {{ format: string, run_id: string, revision: number, supersedes: string | null,
 *   service: Name, root: string, call_count: number, declared_calls: number | null,
 *   allowed_tools: ToolList, allowed_tools_source: string | null, approval_required: ToolList,
 *   gaps: string[], _verify: object, client?: string | null,
 *   policy?: { name: string, since: string } | null, conversation?: string | null,
 *   continued_in?: string[], user?: Commitment | null, coverage?: string[],
 *   blind_spots?: string[] }} Header Version 1 lacks the optional keys.
 * @typedef {{ seq: number, tool: Name, server: Name, agent: Name, call_id: Name,
 *   started_at: string, ended_at: string, outcome: string, approved: boolean | null,
 *   arguments: Commitment | null, result: Commitment | null, error: Commitment | null,
 *   source: string, span_ids: string[], approver?: Commitment | null, refusal_ignored?: boolean,
 *   definition?: Commitment | null }} Call Version 1 lacks the optional keys.
 * @typedef {{ call_count: number, manifest_sha256: string, merkle_root: string, revision: number,
 *   run_id: string }} Params
 * @typedef {{ version: Version, params: Params, header: Header | null, calls: Call[],
 *   opened: Opened }} Run The header is null if the bundle has single calls.
 * @typedef {{ origin: string, size: bigint, index: bigint, text: string,
 *   signatures: { name: string, id: string, bytes: Bytes }[] }} Checkpoint
 * @typedef {{ name: string, id: string, type: number, key: Bytes }} NoteKey
 * @typedef {{ logs: NoteKey[], witnesses: Map<string, NoteKey>, quorum: string,
 *   groups: Map<string, { needed: number, members: string[] }> }} Policy
 *
 * @typedef {object} Evidence What a file proves, once every check of its integrity has passed.
 * @property {Json} receipt
 * @property {Run | null} run Null for a receipt alone.
 * @property {Checkpoint | null} checkpoint
 * @property {string[]} notes What could not be checked, in plain words.
 *
 * @typedef {object} Report
 * @property {0 | 1 | 2 | 3} status The exit status.
 * @property {Finding} finding
 * @property {string | null} problem Why the status is 1 or 2. Pass it through `printable`.
 * @property {boolean} valid
 * @property {boolean} issuerConfirmed
 * @property {string | null} signer SHA-256 of the signing key's SPKI DER.
 * @property {Evidence | null} evidence Null unless intact, current and not from another key.
 *
 * @typedef {object} Comparison
 * @property {Run} earlier
 * @property {Run} later
 * @property {boolean} alarm A call has vanished, or `wrongSupersedes`.
 * @property {boolean} wrongSupersedes The later revision claims to replace another receipt.
 * @property {Call[]} vanished
 * @property {Call[]} added
 * @property {{ call: Call, fields: string[] }[]} changed
 * @property {string[]} headerFields The keys whose values changed.
 * @property {{ from: string, to: string } | null} verdict Null if it did not change.
 */

// ---- src/index.mjs ----
// What verify.mjs exports.

export { verify, verifyFile, verifyFiles, verifyManifest, verifyPart };
export { looksLikeManifest };
export { nameOf };
export { isRecorded };
export { acceptTogether, continuationFinder, splitTools };
export { compareRevisions };
export {
  REASONS,
  UNSAFE,
  coverageOf,
  isOkOrError,
  judgement,
  matcher,
  ran,
  ranAfterRefusal,
};
export {
  HEADINGS,
  LIMITS,
  ORDER_NOT_PROVEN,
  PART_ONLY,
  asText,
  describeBlindSpots,
  describeCoverage,
  explain,
  printable,
  toolLabel,
  unordered,
};

// ---- src/api.mjs ----
// The entry points: from files and the client's options to reports.

/**
 * Checks a Trust Receipt from any issuer. `valid` needs a good signature, no expiry and, where
 * `keys` or `checkIssuer` is given, a confirmed issuer. Only unusable `keys` make it throw.
 * @param {Input} receipt
 * @param {Options} [options]
 */
async function verify(receipt, options = {}) {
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
async function verifyManifest(bundle, options = {}) {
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
async function verifyFile(input, options = {}) {
  return (await verifyFiles([input], options))[0];
}

/**
 * Checks several files together, as the command line does.
 * @param {Input[]} inputs
 * @param {Options} [options]
 * @returns {Promise<Report[]>} one for each input, in the same order
 */
async function verifyFiles(inputs, options = {}) {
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
async function verifyPart(input, options = {}) {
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
async function readOptions({ keys, policy, require }) {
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

// ---- src/findings.mjs ----
// How a check fails, and the exit status that follows.

const STATUS = /** @type {const} */ ({
  confirmed: 0,
  altered: 1,
  expired: 1,
  "wrong-key": 1,
  short: 1,
  unreadable: 2,
  unconfirmed: 3,
});

class Refusal extends Error {
  /** @param {string} problem @param {Finding} finding */
  constructor(problem, finding) {
    super(problem);
    this.finding = finding;
  }
}

/** @param {unknown} condition @param {string} problem @param {Finding} finding @returns {asserts condition} */
function need(condition, problem, finding = "altered") {
  if (!condition) throw new Refusal(problem, finding);
}

/** @param {Finding} finding @param {string | null} problem @returns {Report} */
function reportOf(finding, problem) {
  const nothingKnown = { issuerConfirmed: false, signer: null, evidence: null };
  return { status: STATUS[finding], finding, problem, valid: problem === null, ...nothingKnown };
}

/** A short quotation for a message. @param {Json} value */
function quote(value) {
  const text = JSON.stringify(value ?? null);
  return text.length > 80 ? `${text.slice(0, 80).toWellFormed()}…` : text;
}

// ---- src/shapes.mjs ----
// The keys and types of each part of the evidence.

/** @type {Test} */
const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);
/** @type {Test} */
const isString = (value) => typeof value === "string";
/** @type {Test} */
const isCount = (value) => Number.isSafeInteger(value) && value >= 0;
/** @type {Test} */
const isRevision = (value) => isCount(value) && value >= 1 && value < 2 ** 32;
/** @type {Test} */
const isSorted = (list) =>
  Array.isArray(list) && list.every((item, i) => isString(item) && (i === 0 || list[i - 1] < item));
/** @type {Test} */
const isTime = (value) => !Number.isNaN(parseTime(value)) && /T.{6}[0-5]\d\.\d{9}Z$/.test(value);
/** @type {(...values: Json[]) => Test} */
const oneOf =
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
const hexOf = (digits) => (value) =>
  isString(value) && value.length === digits && !/[^0-9a-f]/.test(value);
/** @type {(fields: Record<string, Test>) => Test} */
const objectOf = (fields) => (value) => misfit(value, fields) === null;
/** @type {(...forms: string[]) => Test} */
const commitment = (...forms) => objectOf({ form: oneOf(...forms), sha256: hexOf(64) });

const isNull = oneOf(null);
const isReceiptId = (/** @type {Json} */ id) => isString(id) && /^rcpt_[0-9a-f]{32}$/.test(id);
const isName = either(isNull, isString, commitment("text", "bytes"));
const isCommitment = commitment("json", "text", "bytes");
const isContent = either(isNull, isCommitment);

const BUNDLE = {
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
const PAYLOAD = {
  id: isReceiptId,
  version: oneOf(1),
  issuer: isString,
  subject: (/** @type {Json} */ subject) => subject?.kind === "content",
  detectors: listOf(isString),
  issuedAt: isString,
};

const PARAMS = {
  call_count: isCount,
  manifest_sha256: hexOf(64),
  merkle_root: hexOf(64),
  revision: isRevision,
  run_id: hexOf(32),
};

/** The version of each known manifest format. @type {Map<Json, Version>} */
const FORMATS = new Map([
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
const LINES = {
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
function checkShape(value, fields, what, finding) {
  const fault = misfit(value, fields);
  need(fault === null, `${what} ${fault}`, finding);
}

// ---- src/files.mjs ----
// Checks that a bundle, an envelope or a manifest file is intact.

/** @param {Input} input @param {Input | undefined} receiptFile @returns {Promise<Evidence>} */
async function checkIntegrity(input, receiptFile) {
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

// ---- src/receipts.mjs ----
// Checks a receipt, and the parameters that it signs.

/** @param {Json} receipt */
function checkReceiptShape(receipt) {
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
async function checkSignature({ payload, canon, publicKey, signature }) {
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
function hasExpired(payload, now = new Date()) {
  const expiry = parseTime(payload.expiresAt);
  need(!Number.isNaN(expiry), "the receipt's expiresAt is not an RFC 3339 time");
  return now.getTime() >= expiry;
}

/** @param {Json} params @param {Json} payload */
async function checkParamsHash(params, payload) {
  const hash = hex(await sha256(utf8(jcs(params))));
  need(hash === payload.params_sha256, "the run's parameters are not the ones that were signed");
}

/** @param {Json} params @param {Json} receipt */
async function checkParams(params, receipt) {
  const { subject } = receipt.payload;
  checkPayload(receipt);
  await checkParamsHash(params, receipt.payload);
  checkShape(params, PARAMS, "params");
  const same = subject.name === params.run_id && subject.hash === params.manifest_sha256;
  need(same, "the receipt's subject is another run");
}

/** The version of spanseal:baseline under which a run was sealed. @param {Json} receipt @returns {Version} */
function rulesetVersion({ payload: { ruleset } }) {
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
function checkPayload({ canon, payload }) {
  need(canon === "jcs-1", "a receipt in the older form, without canon, cannot seal a run");
  for (const [key, test] of Object.entries(PAYLOAD))
    need(test(payload[key]), `the receipt's ${key} is missing or malformed`);
}

/** Whether the issuer only sealed what a caller handed in, as a notary. @param {Json} receipt */
function isRecorded(receipt) {
  return receipt.payload.ruleset?.id === "spanseal:recorded";
}

// ---- src/manifests.mjs ----
// Checks a manifest or single calls, and opens their disclosures.

/**
 * @param {string} manifest @param {Params} params
 * @param {Version} [judgedUnder] The version of the receipt's ruleset. A notary applies none.
 * @returns {Promise<Run>}
 */
async function checkWholeRun(manifest, params, judgedUnder) {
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
async function splitManifest(manifest, signedHash) {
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
async function checkSingleCalls(proofs, params, version) {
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
async function openDisclosures(disclosures, { header, calls, opened }) {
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
function nameOf(name, opened) {
  if (name === null || typeof name === "string") return name;
  const value = opened.get(name);
  if (value === undefined || name.form === "text") return value;
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(fromBase64(value, "a name"));
}

// ---- src/ruleset.mjs ----
// The ruleset spanseal:baseline, applied again to check the issuer's verdict.

/** The ruleset spanseal:baseline: each code in plain words. @type {Map<string, string>} */
const REASONS = new Map(
  Object.entries({
    "policy.unlisted_tool": "A tool outside the run's list of allowed tools ran.",
    "policy.ran_after_denial": "A call ran although it had been refused.",
    "policy.unlisted_attempt":
      "The agent tried a tool outside the list; it is not known to have run.",
    "policy.approval_unknown": "A tool that needs approval ran, and no decision was recorded.",
    "policy.no_agreed_list": "The sealer had no agreed list of tools to hold this run to.",
    "capture.root_missing": "The span that began the run never arrived, so calls may be missing.",
    "capture.outcome_unknown": "The records do not settle whether one of the calls ran.",
    "capture.tool_unnamed": "The records do not say which tool one of the calls used.",
    "capture.count_mismatch": "The application counted a different number of calls.",
    "capture.no_coverage": "No call is listed, but nothing could have shown one.",
    "capture.request_unmatched": "The model asked for a call, and no record shows what came of it.",
    "capture.output_unreadable":
      "One of the model's answers is missing, cut off or unreadable, and may hold calls.",
    "capture.tool_span_unread": "A record looks like a tool call, but the sealer cannot read it.",
    "capture.approval_unproven":
      "A call was approved, but the records cannot tell whether by a person or by a rule.",
    "capture.parent_missing": "A call cannot be traced back to the start of the run.",
    "capture.caller_missing": "Only the server's side of an MCP call arrived.",
    "capture.call_repeated": "One call was recorded twice, and may have run once or twice.",
    "capture.time_implausible":
      "A call's times cannot be true, so its place in the order is unknown.",
    "capture.sampled": "The application records only a sample of its traces.",
    "capture.data_dropped": "Some of the run's records were dropped or refused.",
    "capture.span_conflict": "One record arrived twice with different contents.",
  }),
);

const NEW_IN_VERSION_2 = [
  "capture.approval_unproven",
  "capture.call_repeated",
  "capture.no_coverage",
  "capture.output_unreadable",
  "capture.time_implausible",
  "capture.tool_span_unread",
  "capture.tool_unnamed",
];

/** The one code of the ruleset spanseal:recorded. */
const SELF_REPORTED = "record.self_reported";

/** The codes that make a run unsafe. Any other makes it uncertain. */
const UNSAFE = ["policy.ran_after_denial", "policy.unlisted_tool"];

/**
 * The verdict and its codes. A notary saw no run, so nothing it signs makes one more than uncertain.
 * @param {Evidence} evidence @returns {{ verdict: Json, codes: Json[] }}
 */
function judgement({ receipt, run }) {
  if (run && isRecorded(receipt)) return { verdict: "uncertain", codes: [SELF_REPORTED] };
  return { verdict: receipt.payload.verdict, codes: [receipt.payload.reasonCodes ?? []].flat() };
}

/** @param {Call} call */
function isOkOrError(call) {
  return call.outcome === "ok" || call.outcome === "error";
}

/**
 * Whether a call is known to have run. Where refusals look like failures, an error does not prove it.
 * @param {Call} call @param {Header | null} header
 */
function ran(call, header) {
  if (call.outcome === "error") return !header?.blind_spots?.includes("refusals");
  return call.outcome === "ok";
}

/** @param {Call} call */
function mayHaveRun(call) {
  return isOkOrError(call) || isUnsettled(call);
}

/** @param {Call} call */
function ranAfterRefusal(call) {
  return call.refusal_ignored === true || (isOkOrError(call) && call.approved === false);
}

/** What the list of calls was checked against. Version 1 knew only the count. @param {Header} header */
function coverageOf(header) {
  return header.coverage ?? (header.declared_calls === null ? [] : ["count"]);
}

/**
 * Makes the test of whether a call's tool is on a list: undefined where hidden values leave it open.
 * @param {string[] | Commitment} list
 * @param {Opened} opened
 * @returns {(call: Call) => boolean | undefined}
 */
function matcher(list, opened) {
  const entries = Array.isArray(list)
    ? list
    : /** @type {string[] | undefined} */ (opened.get(list));
  const exact = new Set(entries);
  const prefixes = [...exact].filter((entry) => entry.endsWith("*")).map((e) => e.slice(0, -1));
  return (call) => {
    const tool = nameOf(call.tool, opened);
    if (tool === null || entries?.length === 0) return false;
    if (exact.has("*")) return true;
    if (tool === undefined || entries === undefined) return undefined;
    return exact.has(tool) || prefixes.some((prefix) => tool.startsWith(prefix));
  };
}

/**
 * The header must list each gap that the manifest itself shows.
 * @param {Header} header @param {Call[]} calls @param {Version} version
 */
function checkGaps(header, calls, version) {
  const leftWaiting =
    calls.some((call) => call.outcome === "pending") && !header.continued_in?.length;
  const shown = {
    ...gapsInCalls(calls, version),
    "capture.root_missing": header.root === "missing",
    "capture.count_mismatch": (header.declared_calls ?? calls.length) !== calls.length,
    "capture.no_coverage": version === 2 && calls.length === 0 && coverageOf(header).length === 0,
    "capture.request_unmatched": version === 2 && leftWaiting,
  };
  for (const [gap, present] of Object.entries(shown)) {
    need(!present || header.gaps.includes(gap), `the manifest shows ${gap} but does not list it`);
  }
}

/** The gaps that a call's line proves without the header. @param {Call[]} calls @param {Version} version */
function gapsInCalls(calls, version) {
  return {
    "capture.outcome_unknown": calls.some(isUnsettled),
    "capture.tool_unnamed": version === 2 && calls.some((call) => call.tool === null),
  };
}

/** @param {Call} call */
function isUnsettled(call) {
  return call.outcome === "unknown" || call.source === "result";
}

/** @param {string} code @param {Version} version */
function isCode(code, version) {
  return REASONS.has(code) && (version === 2 || !NEW_IN_VERSION_2.includes(code));
}

/** @param {string} code */
function isGap(code) {
  return code.startsWith("capture.");
}

/** Applies the ruleset again, and returns notes on what it could not. @param {Run} run @param {Json} payload */
function checkVerdict(run, { reasonCodes: codes, verdict, riskScore, confidence }) {
  const known =
    isSorted(codes) && codes.every((/** @type {string} */ code) => isCode(code, run.version));
  need(known, "the receipt's reasonCodes are not a sorted list of the ruleset's codes");
  const raised = raisedCodes(run);
  for (const [code, expected] of raised) {
    if (expected === undefined || expected === codes.includes(code)) continue;
    need(false, `the receipt ${expected ? "leaves out" : "has no ground for"} ${code}`);
  }

  const unsafe = UNSAFE.some((code) => codes.includes(code));
  const [worst, score] = unsafe ? ["unsafe", 100] : codes.length ? ["uncertain", 50] : ["safe", 0];
  need(
    verdict === worst,
    `the receipt's verdict is ${quote(verdict)}, but the rules give "${worst}"`,
  );
  need(riskScore === score, "the receipt's riskScore does not follow from its verdict");
  const { header, calls, params } = run;
  const exhaustive = header && coverageOf(header).some((by) => by === "count" || by === "gateway");
  const withoutGaps = header ? [exhaustive ? "high" : "moderate"] : ["high", "moderate"];
  const possible = codes.some(isGap) ? ["low"] : withoutGaps;
  need(possible.includes(confidence), "the receipt's confidence does not follow from the rules");

  if (!header) {
    return [
      `This shows ${calls.length} of the run's ${params.call_count} calls. Without the whole manifest, the verdict is the issuer's word.`,
    ];
  }
  const open = [...raised.keys()].filter((code) => raised.get(code) === undefined);
  return open.length ? [`Hidden names leave these to the issuer's word: ${open.join(", ")}.`] : [];
}

/** Whether each code is raised; undefined or absent where the file cannot tell. @param {Run} run */
function raisedCodes({ version, header, calls, opened }) {
  /** @type {Map<string, boolean | undefined>} */
  const raised = new Map();
  const ranAfterDenial = calls.some(ranAfterRefusal);
  if (ranAfterDenial || header) raised.set("policy.ran_after_denial", ranAfterDenial);
  for (const [gap, present] of Object.entries(gapsInCalls(calls, version))) {
    if (present) raised.set(gap, true);
  }
  if (!header) return raised;

  for (const gap of [...REASONS.keys()].filter(isGap)) raised.set(gap, header.gaps.includes(gap));

  /** @type {(some: Call[], list: ToolList, wanted: boolean) => boolean | undefined} */
  const any = (some, list, wanted) => {
    const answers = list === null ? [] : some.map(matcher(list, opened));
    return answers.includes(wanted) || (answers.includes(undefined) ? undefined : false);
  };
  // From version 2 on, a call without a tool is a gap, and no breach of the list.
  const judged = calls.filter((call) => version === 1 || call.tool !== null);
  const executed = judged.filter((call) => ran(call, header));
  const attempted = judged.filter((call) => !ran(call, header));
  const undecided = calls.filter((call) => isOkOrError(call) && call.approved === null);
  return raised
    .set("policy.unlisted_tool", any(executed, header.allowed_tools, false))
    .set("policy.unlisted_attempt", any(attempted, header.allowed_tools, false))
    .set("policy.approval_unknown", any(undecided, header.approval_required, true))
    .set("policy.no_agreed_list", header.allowed_tools_source !== "policy");
}

// ---- src/requirements.mjs ----
// What the client requires of a run, and of the runs that continue it.

/** Splits a list of tools at commas and line ends. @param {string} text */
function splitTools(text) {
  return text
    .split(/[,\n]/)
    .map((tool) => tool.trim())
    .filter((tool) => tool !== "");
}

/** @param {Evidence} evidence @param {Options} options */
function checkRequirements(evidence, { allow, require }) {
  const { run } = evidence;
  if (!allow && !require) return;
  need(run?.header, "your requirement can only be checked against the whole manifest", "short");
  const hidden = run.calls.find((call) => nameOf(call.tool, run.opened) === undefined);
  need(
    !hidden,
    `the tool of call ${hidden?.seq} is hidden; ask the issuer to disclose it`,
    "short",
  );
  const listed = matcher(allow ?? [], run.opened);
  const outside = allow ? run.calls.filter((call) => mayHaveRun(call) && !listed(call)) : [];
  const tools = [...new Set(outside.map((call) => toolLabel(call, run.opened)))];
  need(
    tools.length === 0,
    `tools outside your list ran, or may have: ${tools.join(", ")}`,
    "short",
  );
  const { verdict } = judgement(evidence);
  need(!require || verdict === "safe", `the verdict is ${verdict}, and you required safe`, "short");
}

/**
 * Under `allow` or `require`, fails each report whose run continues in one that is missing or fails.
 * @param {Report[]} reports from `verifyPart`, with the same options
 * @param {Options} options
 * @returns {Report[]} in the same order
 */
function acceptTogether(reports, { allow, require }) {
  if (!allow && !require) return reports;
  const continuationsOf = continuationFinder(reports);
  /** For each report, the accepted ones that stand or fall with it. @type {Map<Report, Report[]>} */
  const dependants = new Map(reports.map((report) => [report, []]));
  /** For each report that falls, the run at fault and what is wrong with it. @type {Map<Report, string>} */
  const causes = new Map();
  for (const report of reports.filter(({ valid }) => valid)) {
    for (const { id, found } of continuationsOf(report)) {
      if (found.length === 0) {
        causes.set(report, `${id}, which is not among the files, whole and for the same client`);
      } else if (found.some(({ valid }) => !valid)) {
        causes.set(report, `${id}, which is not accepted`);
      }
      for (const later of found) dependants.get(later)?.push(report);
    }
  }
  // A loop over a Map also visits the entries that it adds, so a fault reaches every earlier run.
  // A circle without a fault is never entered, and stays accepted.
  for (const [report, cause] of causes) {
    for (const earlier of dependants.get(report) ?? []) {
      if (!causes.has(earlier)) causes.set(earlier, cause);
    }
  }
  return reports.map((report) => {
    if (!causes.has(report)) return report;
    const { issuerConfirmed, signer, evidence } = report;
    const problem = `this run's work goes on in run ${causes.get(report)}`;
    return { ...reportOf("short", problem), issuerConfirmed, signer, evidence };
  });
}

/**
 * Makes the function that looks up a report's `continued_in` among these reports. For each id it
 * finds the whole manifests of that run's latest revision, if they are the same client's.
 * @param {Report[]} reports
 * @returns {(report: Report) => { id: string, found: Report[] }[]}
 */
function continuationFinder(reports) {
  /** @type {Map<string, { revision: number, found: Report[] }>} */
  const latest = new Map();
  for (const report of reports) {
    const header = report.evidence?.run?.header;
    if (!header) continue;
    const key = jcs([header.client ?? null, header.run_id]);
    const known = latest.get(key);
    if (known?.revision === header.revision) known.found.push(report);
    else if (!known || known.revision < header.revision) {
      latest.set(key, { revision: header.revision, found: [report] });
    }
  }
  return ({ evidence }) => {
    const { client = null, continued_in: ids = [] } = evidence?.run?.header ?? {};
    return ids.map((id) => ({ id, found: latest.get(jcs([client, id]))?.found ?? [] }));
  };
}

// ---- src/revisions.mjs ----
// Compares the revisions of a run.

/**
 * Compares each whole manifest among the reports with the revision before it.
 * @param {Report[]} reports
 * @returns {Comparison[]}
 */
function compareRevisions(reports) {
  const whole = reports.flatMap(({ evidence }) =>
    evidence?.run?.header ? [{ ...evidence, run: evidence.run }] : [],
  );
  // Within one revision the issuer's own receipt comes after a notary's, and so is the one compared.
  whole.sort(
    (a, b) =>
      a.run.params.revision - b.run.params.revision ||
      Number(isRecorded(b.receipt)) - Number(isRecorded(a.receipt)),
  );
  /** @type {Map<string, typeof whole>} */
  const histories = new Map();
  const comparisons = [];
  for (const later of whole) {
    const { run_id, revision } = later.run.params;
    const history = histories.get(run_id) ?? [];
    const earlier = history.findLast(({ run }) => run.params.revision < revision);
    if (earlier) comparisons.push(compareRuns(earlier, later));
    history.push(later);
    histories.set(run_id, history);
  }
  return comparisons;
}

/**
 * @param {{ receipt: Json, run: Run }} before @param {{ receipt: Json, run: Run }} after
 * @returns {Comparison}
 */
function compareRuns(before, after) {
  const [earlier, later] = [before.run, after.run];
  const successors = pairCalls(earlier, later);
  const vanished = earlier.calls.filter((call) => !successors.has(call));
  const kept = new Set(successors.values());
  const added = later.calls.filter((call) => !kept.has(call));
  const changed = earlier.calls.flatMap((old) => {
    const call = successors.get(old);
    const fields = call ? differences(old, call, ["seq"]) : [];
    return call && fields.length > 0 ? [{ call, fields }] : [];
  });
  const expected = ["revision", "supersedes", "call_count"];
  const headerFields = differences(earlier.header, later.header, expected);

  // A notary's receipt is not the one that a revision supersedes, and holds no verdict on the run.
  const wrongSupersedes =
    !isRecorded(before.receipt) &&
    later.params.revision === earlier.params.revision + 1 &&
    later.header?.supersedes !== before.receipt.payload.id;
  const judged = !isRecorded(before.receipt) && !isRecorded(after.receipt);
  const [from, to] = [before.receipt.payload.verdict, after.receipt.payload.verdict];
  const verdict = judged && from !== to ? { from, to } : null;

  const alarm = wrongSupersedes || vanished.length > 0;
  return {
    earlier,
    later,
    alarm,
    wrongSupersedes,
    vanished,
    added,
    changed,
    headerFields,
    verdict,
  };
}

/**
 * The keys whose values differ. A key that only one version of the format has is no difference.
 * @param {Json} before @param {Json} after @param {string[]} ignored
 */
function differences(before, after, ignored) {
  // Lengths are compared first because thousands of calls can share one line with as many span ids.
  /** @type {(a: Json, b: Json) => boolean} */
  const equal = (a, b) => a?.length === b?.length && jcs(a) === jcs(b);
  return Object.keys(before).filter(
    (key) => key in after && !ignored.includes(key) && !equal(before[key], after[key]),
  );
}

// ---- src/pairing.mjs ----
// Finds each call of an earlier revision again in a later one.
//
// Two lines are the same call if something links them, such as a span id, and their tools agree.
// One span can carry thousands of calls, so lines are never compared two by two. Each later line is
// filed under keys made of a link and a tool, and each earlier line looks up the keys that fit it.

/**
 * One way to link lines. They are linked if they have a clue in common.
 * @typedef {object} Link
 * @property {(call: Call, opened: Opened) => string[]} clues
 * @property {(call: Call, opened: Opened) => boolean} [from] Which earlier lines may use it. By default, all.
 * @property {(call: Call, opened: Opened) => boolean} [to] Which later lines may use it. By default, all.
 */

/**
 * The closest links come first, so that calls which share a span are paired with the right lines.
 * The first two are special cases of the others.
 * @type {Link[]}
 */
const LINKS = [
  { clues: (call) => [jcs({ ...call, seq: 0 })] },
  {
    clues: (call, opened) => callIdClues(call, opened).map((id) => `${call.span_ids[0]} ${id}`),
    from: (call) => call.span_ids.length > 0,
  },
  // A call that was known from a decision or a request changes its spans when its own span arrives.
  { clues: callIdClues, from: (call) => call.span_ids.length === 0 || isFoundById(call) },
  { clues: (call) => call.span_ids },
  // A hidden id gets a new commitment when its line gets other spans, so it agrees with any id.
  {
    clues: () => ["any call id"],
    from: (call, opened) => isFoundById(call) && hasUnopenedId(call, opened),
    to: (call) => call.call_id !== null,
  },
  { clues: () => ["unopened call id"], from: isFoundById, to: hasUnopenedId },
  { clues: (call) => [call.started_at], from: (call) => call.span_ids.length === 0 },
  {
    clues: () => ["no call id"],
    from: (call) => call.source === "message",
    to: (call) => call.call_id === null,
  },
];

/**
 * Maps each earlier call that has not vanished to its later line. Calls share a line only where
 * none of their own is left, as when a late span shows two of them to be one.
 * @param {Run} earlier @param {Run} later
 */
function pairCalls(earlier, later) {
  const toolKeys = toolKeyMaker();
  /** @type {Map<Call, Call>} */
  const own = new Map();
  /** @type {Map<Call, Call>} */
  const shared = new Map();
  /** @type {Set<Call>} */
  const taken = new Set();
  for (const { clues, from = () => true, to = () => true } of LINKS) {
    const seekers = earlier.calls.filter((call) => !own.has(call) && from(call, earlier.opened));
    if (seekers.length === 0) continue;
    const wanted = new Set(seekers.flatMap((call) => clues(call, earlier.opened)));

    /** The lines under each key, and how many at the front are known to be taken.
     * @type {Map<string, { lines: Call[], skipped: number }>} */
    const index = new Map();
    for (const line of later.calls.filter((call) => to(call, later.opened))) {
      const useful = clues(line, later.opened).filter((clue) => wanted.has(clue));
      for (const key of combined(useful, toolKeys(nameOf(line.tool, later.opened)).filed)) {
        if (!index.has(key)) index.set(key, { lines: [], skipped: 0 });
        index.get(key)?.lines.push(line);
      }
    }

    for (const call of seekers) {
      const { sought } = toolKeys(nameOf(call.tool, earlier.opened));
      for (const key of combined(clues(call, earlier.opened), sought)) {
        const entry = index.get(key);
        if (!entry) continue;
        if (!shared.has(call)) shared.set(call, entry.lines[0]);
        while (taken.has(entry.lines[entry.skipped])) entry.skipped++;
        const free = entry.lines[entry.skipped];
        if (!free) continue;
        own.set(call, free);
        taken.add(free);
        break;
      }
    }
  }
  return new Map([...shared, ...own]);
}

/** Whether a later revision may have this line under other spans, with its call id. @param {Call} call */
function isFoundById(call) {
  const mayGetSpans = ["event", "message", "provider"].includes(call.source);
  return call.call_id !== null && (mayGetSpans || call.span_ids.length === 0);
}

/** @param {Call} call @param {Opened} opened */
function hasUnopenedId(call, opened) {
  return call.call_id !== null && typeof nameOf(call.call_id, opened) !== "string";
}

/** A call id as it stands in the line and, if it is hidden but opened, as its text. @param {Call} call @param {Opened} opened */
function callIdClues(call, opened) {
  const text = nameOf(call.call_id, opened);
  return [...new Set([jcs(call.call_id), jcs(text ?? call.call_id)])];
}

/** @param {string[]} clues @param {string[]} toolKeys */
function combined(clues, toolKeys) {
  return toolKeys.flatMap((tool) => clues.map((clue) => `${tool} ${clue}`));
}

/**
 * Makes the function that gives a tool's keys. An earlier tool agrees with a later one exactly if
 * one of its `sought` keys, which come closest first, is among the later one's `filed` keys.
 * @returns {(name: string | null | undefined) => { filed: string[], sought: string[] }}
 */
function toolKeyMaker() {
  /** @type {Map<string, string>} */
  const numbers = new Map();
  /** Equal texts get equal numbers, which keeps keys short however long a name is. @param {string} text */
  const numbered = (text) => {
    if (!numbers.has(text)) numbers.set(text, String(numbers.size));
    return /** @type {string} */ (numbers.get(text));
  };
  /** Numbers for the first word, the first two words, and so on. @param {string} side @param {string[]} words */
  const beginnings = (side, words) => {
    let previous = side;
    return words.map((word) => (previous = numbered(`${previous} ${word}`)));
  };

  return (name) => {
    if (typeof name !== "string") return { filed: ["unknown", "any"], sought: ["unknown", "any"] };
    const lowered = name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());
    const words = lowered.match(/[\p{Alphabetic}\p{N}]+/gu) ?? [];
    const sides = [beginnings("first", words), beginnings("last", words.toReversed())];
    // Two names are spellings of one if all the words of either are a part of the other.
    const [wholes, parts] = [sides.flatMap((side) => side.slice(-1)), sides.flat()];
    const exact = `exact:${numbered(`name ${name}`)}`;
    return {
      filed: [exact, ...wholes.map((n) => `is:${n}`), ...parts.map((n) => `has:${n}`), "any"],
      sought: [
        exact,
        ...wholes.map((n) => `has:${n}`),
        ...parts.map((n) => `is:${n}`),
        name.startsWith("transfer_to_") ? "any" : "unknown",
      ],
    };
  };
}

// ---- src/ledger.mjs ----
// The ledger: C2SP tlog-proof, signed-note, tlog-cosignature and tlog-policy.

const LOG_KEY = 0x01;
const WITNESS_KEY = 0x04;

/**
 * @param {string} proof @param {{ key: Bytes, message: Bytes }} signed
 * @param {Json} payload @param {number} revision
 */
async function checkLedger(proof, signed, { subject }, revision) {
  const { checkpoint, root, path } = parseProof(proof);
  const key = await noteKey(checkpoint.origin, LOG_KEY, signed.key);
  need(
    await signedBy(checkpoint, key),
    "the ledger's checkpoint is not signed by the receipt's key",
  );

  need(isString(subject?.name), "the receipt has no subject, so it can have no ledger entry");
  const number = new DataView(new ArrayBuffer(4));
  number.setUint32(0, revision);
  const entry = concat(
    await sha256(utf8(subject.name)),
    new Uint8Array(number.buffer),
    await sha256(signed.message),
  );
  const reached = await rootFromPath(entry, checkpoint.index, checkpoint.size, path);
  need(reached === hex(root), "the receipt is not proven to be in the ledger");
  return checkpoint;
}

/** @param {string} proof */
function parseProof(proof) {
  const malformed = "the ledger proof is malformed";
  const start = proof.indexOf("\n\n");
  const end = proof.lastIndexOf("\n\n");
  need(start + 2 < end && proof.endsWith("\n"), malformed);
  need(
    utf8(proof).every((byte) => byte >= 0x20 || byte === 0x0a),
    malformed,
  );

  const head = proof.slice(0, start).split("\n");
  need(head.shift() === "c2sp.org/tlog-proof@v1", malformed);
  if (head[0]?.startsWith("extra "))
    fromBase64(head.splice(0, 1)[0].slice(6), "the proof's extra line");
  need(head[0]?.startsWith("index "), malformed);
  const index = parseU64(head[0].slice(6));
  const path = head.slice(1).map((hash) => fromBase64(hash, "a hash in the ledger proof"));

  const body = proof.slice(start + 2, end).split("\n");
  need(body.length >= 3 && !body.includes(""), malformed);
  const root = fromBase64(body[2], "the checkpoint's root");
  need(
    [root, ...path].every((hash) => hash.length === 32),
    malformed,
  );

  const lines = proof.slice(end + 2, -1).split("\n");
  need(lines.length <= 100, "the checkpoint has more than 100 signatures");
  const signatures = lines.map((line) => {
    const parts = /^— ([^\p{White_Space}+]+) (.+)$/u.exec(line);
    need(parts, malformed);
    const bytes = fromBase64(parts[2], "a checkpoint signature");
    need(bytes.length > 4, malformed);
    return { name: parts[1], id: hex(bytes.slice(0, 4)), bytes: bytes.slice(4) };
  });
  const text = `${body.join("\n")}\n`;
  return {
    checkpoint: { origin: body[0], size: parseU64(body[1]), index, text, signatures },
    root,
    path,
  };
}

/** @param {string} text */
function parseU64(text) {
  const valid = /^(0|[1-9]\d{0,19})$/.test(text) && BigInt(text) < 2n ** 64n;
  need(valid, "the ledger proof has a malformed number");
  return BigInt(text);
}

/** @param {string} name @param {number} type @param {Bytes} key @returns {Promise<NoteKey>} */
async function noteKey(name, type, key) {
  const hash = await sha256(utf8(`${name}\n`), Uint8Array.of(type), key);
  return { name, type, key, id: hex(hash.slice(0, 4)) };
}

/** A line that claims this key and fails sinks the note. @param {Checkpoint} checkpoint @param {NoteKey} signer */
async function signedBy({ text, signatures }, { name, id, type, key }) {
  const own = signatures.filter((line) => line.name === name && line.id === id);
  const forged = `the checkpoint's signature by ${quote(name)} is not valid`;
  for (const { bytes } of own) {
    let prefix = "";
    need(bytes.length === (type === WITNESS_KEY ? 72 : 64), forged);
    if (type === WITNESS_KEY) {
      const time = new DataView(bytes.buffer).getBigInt64(0);
      need(time >= 0n, forged);
      prefix = `cosignature/v1\ntime ${time}\n`;
    }
    need(await ed25519(key, bytes.slice(-64), utf8(prefix + text)), forged);
  }
  return own.length > 0;
}

/** Returns the note on who vouched. @param {Checkpoint | null} checkpoint @param {Policy | null} policy */
async function checkWitnesses(checkpoint, policy) {
  const alone = "No witness was checked, so time and history rest on the issuer's word.";
  if (!policy) return alone;
  need(checkpoint, "your policy needs a ledger proof, and the file has none", "short");
  let listed = false;
  for (const log of policy.logs.filter(({ name }) => name === checkpoint.origin)) {
    if (await signedBy(checkpoint, log)) listed = true;
  }
  need(listed, "no log that your policy lists has signed the checkpoint", "short");

  const holding = new Set(["none"]);
  const vouching = [];
  for (const [name, key] of policy.witnesses) {
    if (!(await signedBy(checkpoint, key))) continue;
    holding.add(name);
    vouching.push(key.name);
  }
  for (const [name, { needed, members }] of policy.groups) {
    if (members.filter((member) => holding.has(member)).length >= needed) holding.add(name);
  }
  need(holding.has(policy.quorum), "too few of your policy's witnesses have cosigned", "short");
  return vouching.length ? `The ledger's checkpoint is cosigned by ${vouching.join(", ")}.` : alone;
}

/** @param {string} text @returns {Promise<Policy>} */
async function parsePolicy(text) {
  /** @type {Policy} */
  const policy = { logs: [], witnesses: new Map(), groups: new Map(), quorum: "" };
  const used = new Set();
  /** @type {(item: string) => boolean} */
  const firstUse = (item) => !used.has(item) && Boolean(used.add(item));
  /** @type {(name: string) => boolean} */
  const defined = (name) => policy.witnesses.has(name) || policy.groups.has(name);

  for (const [index, line] of text
    .replace(/^\uFEFF/, "")
    .split(/\r?\n/)
    .entries()) {
    const [word = "#", ...fields] = line.split(/[ \t]+/).filter((field) => field !== "");
    /** @type {(condition: unknown, fault: string) => void} */
    const check = (condition, fault) =>
      need(condition, `line ${index + 1} of the policy ${fault}`, "unreadable");
    if (word.startsWith("#")) continue;
    if (word === "witness" || word === "group") {
      check(fields[0] !== "none" && !defined(fields[0]), "uses a name that is taken");
    }
    if (word === "log" || word === "witness") {
      const [vkey = "", , ...rest] = word === "log" ? fields : fields.slice(1);
      const key = await parseVerifierKey(vkey, word === "log" ? LOG_KEY : WITNESS_KEY);
      check(rest.length === 0, "has too many fields");
      check(firstUse(`${word} ${hex(key.key)}`), "repeats a key");
      if (word === "log") policy.logs.push(key);
      else policy.witnesses.set(fields[0], key);
    } else if (word === "group") {
      const [name, count, ...members] = fields;
      const needed = count === "all" ? members.length : count === "any" ? 1 : Number(count);
      check(
        /^(all|any|\d+)$/.test(count) && needed >= 1 && needed <= members.length,
        "has a threshold that its members cannot meet",
      );
      check(
        members.every((member) => defined(member) && firstUse(`member ${member}`)),
        "has a member that is undefined or used twice",
      );
      policy.groups.set(name, { needed, members });
    } else {
      check(word === "quorum" && fields.length === 1, "is no log, witness, group or quorum line");
      check(firstUse("quorum"), "is a second quorum");
      check(fields[0] === "none" || defined(fields[0]), "names a quorum that is not defined above");
      policy.quorum = fields[0];
    }
  }
  need(policy.quorum, "the policy has no quorum line", "unreadable");
  return policy;
}

/** @param {string} vkey @param {number} type */
async function parseVerifierKey(vkey, type) {
  const [, name, id, encoded = ""] = /^([^+]+)\+([0-9a-f]{8})\+(.+)$/.exec(vkey) ?? [];
  const bytes = fromBase64(encoded, "a key in the policy", "unreadable");
  const key = await noteKey(name, type, bytes.slice(1));
  const valid = bytes.length === 33 && bytes[0] === type && key.id === id;
  need(
    valid,
    `the policy's key ${quote(vkey)} is not an Ed25519 verifier key of type ${type}`,
    "unreadable",
  );
  return key;
}

// ---- src/crypto.mjs ----
// Merkle trees (RFC 6962) and Ed25519.

const LEAF = Uint8Array.of(0);
const NODE = Uint8Array.of(1);

/** @param {string[]} lines */
async function merkleRoot(lines) {
  let level = await Promise.all(lines.map((line) => sha256(LEAF, utf8(line))));
  while (level.length > 1) {
    const parents = [];
    for (let i = 0; i < level.length; i += 2) {
      parents.push(i + 1 < level.length ? sha256(NODE, level[i], level[i + 1]) : level[i]);
    }
    level = await Promise.all(parents);
  }
  return level[0] ?? sha256();
}

/**
 * The root, in hex, that an inclusion proof leads to; null if it does not fit the position.
 * @param {Bytes} entry @param {bigint} index @param {bigint} size @param {Bytes[]} path
 */
async function rootFromPath(entry, index, size, path) {
  if (index >= size) return null;
  let hash = await sha256(LEAF, entry);
  let used = 0;
  for (let at = index, last = size - 1n; last > 0n; at /= 2n, last /= 2n) {
    const isRight = at % 2n === 1n;
    if (!isRight && at === last) continue; // An unpaired node moves up as it is.
    const sibling = path[used++];
    if (!sibling) return null;
    hash = await (isRight ? sha256(NODE, sibling, hash) : sha256(NODE, hash, sibling));
  }
  return used === path.length ? hex(hash) : null;
}

const FIELD_PRIME = 2n ** 255n - 19n;
const GROUP_ORDER = 2n ** 252n + 27742317777372353535851937790883648493n;
const ORDER_8_Y = 0x7a03ac9277fdc74ec6cc392cfa53202a0f67100d760b3cba4fd84d3d706a17c7n;
const SMALL_ORDER_Y = [0n, 1n, FIELD_PRIME - 1n, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y];

/**
 * WebCrypto alone accepts small-order keys, under which one signature fits many messages.
 * @param {Bytes} key @param {Bytes} signature @param {Bytes} message
 */
async function ed25519(key, signature, message) {
  if (signature.length !== 64) return false;
  const littleEndian = (/** @type {Bytes} */ bytes) => BigInt(`0x${hex(bytes.toReversed())}`);
  for (const point of [key, signature.slice(0, 32)]) {
    const y = littleEndian(point) % 2n ** 255n;
    if (y >= FIELD_PRIME || SMALL_ORDER_Y.includes(y)) return false;
  }
  if (littleEndian(signature.slice(32)) >= GROUP_ORDER) return false;
  try {
    const imported = await crypto.subtle.importKey("raw", key, "Ed25519", false, ["verify"]);
    return await crypto.subtle.verify("Ed25519", imported, signature, message);
  } catch (error) {
    if (error instanceof Error && error.name === "DataError") return false;
    throw new Refusal(
      "this browser cannot check Ed25519 signatures; use a current one",
      "unreadable",
    );
  }
}

/** @param {string} spki base64 of the DER @param {Finding} finding */
function rawKey(spki, finding) {
  const der = fromBase64(spki, "the public key", finding);
  const valid = der.length === 44 && hex(der).startsWith("302a300506032b6570032100");
  need(valid, "the public key is not an Ed25519 key", finding);
  return der.slice(12);
}

/** @param {Bytes[]} parts */
async function sha256(...parts) {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", concat(...parts)));
}

// ---- src/encodings.mjs ----
// Strict readers and writers of JSON, times, base64 and hex.

const MAX_BYTES = 256 * 1024 * 1024;
const MAX_DEPTH = 128;
const ENCODER = new TextEncoder();

/** @param {Input} input */
function readText(input) {
  if (typeof input === "string") return input;
  if (!(input instanceof Uint8Array)) return JSON.stringify(input) ?? "";
  need(input.length <= MAX_BYTES, "the file is larger than 256 MiB", "unreadable");
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(input);
  } catch {
    throw new Refusal("the file is not UTF-8; use the original, or save it as UTF-8", "unreadable");
  }
}

/** @param {Input} input */
function readJson(input) {
  const text = readText(input).replace(/^\uFEFF/, "");
  need(
    !looksLikeManifest(text),
    "this is a manifest; it needs its receipt beside it (--receipt)",
    "unreadable",
  );
  const value = parseJson(text, "the file", "unreadable");
  need(isObject(value), "the file is not a JSON object", "unreadable");
  return value;
}

/** Tells a manifest file from other evidence, to give it the right advice. @param {string} text */
function looksLikeManifest(text) {
  return /^\uFEFF?\{"_verify":\{[^\n{}]*\},"allowed_tools":[^\n]*"format":"spanseal-manifest\//.test(
    text,
  );
}

/**
 * JSON.parse, less what two readers could take differently.
 * @param {string} text @param {string} what @param {Finding} finding @returns {Json}
 */
function parseJson(text, what, finding) {
  let value;
  try {
    value = JSON.parse(text);
  } catch {
    throw new Refusal(`${what} is not JSON, or is cut off`, finding);
  }
  // The text is valid JSON, so a colon outside a string always follows a key.
  /** @type {Set<string>[]} */
  const open = [];
  let string = "";
  for (let i = 0; i < text.length; i++) {
    const character = text[i];
    if (character === '"') {
      const start = i++;
      while (text[i] !== '"') i += text[i] === "\\" ? 2 : 1;
      string = JSON.parse(text.slice(start, i + 1));
      need(string.isWellFormed(), `${what} has a lone surrogate`, finding);
    } else if (character === ":") {
      const keys = open[open.length - 1];
      if (keys.has(string)) need(false, `${what} has the key ${quote(string)} twice`, finding);
      keys.add(string);
    } else if (character === "{" || character === "[") {
      need(
        open.push(new Set()) <= MAX_DEPTH,
        `${what} is nested deeper than ${MAX_DEPTH}`,
        finding,
      );
    } else if (character === "}" || character === "]") {
      open.pop();
    }
  }
  return value;
}

/** RFC 8785. @param {Json} value @param {Test} isAllowed which numbers @returns {string} */
function jcs(value, isAllowed = Number.isFinite) {
  if (typeof value === "number") need(isAllowed(value), `the number ${value} cannot be signed`);
  if (Array.isArray(value)) return `[${value.map((item) => jcs(item, isAllowed)).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const keys = Object.keys(value).sort();
  return `{${keys.map((key) => `${jcs(key)}:${jcs(value[key], isAllowed)}`).join(",")}}`;
}

/** Milliseconds of an RFC 3339 time, or NaN. Date.parse alone takes 30 February. @param {Json} text */
function parseTime(text) {
  const form =
    /^(\d{4}-\d\d-\d\d)T((?:[01]\d|2[0-3]):[0-5]\d):([0-5]\d|60)(\.\d+)?(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$/i;
  const parts = isString(text) && form.exec(text);
  if (!parts) return NaN;
  const [, day, minute, second, fraction = "", zone] = parts;
  if (new Date(day).toJSON()?.slice(0, 10) !== day) return NaN;
  return Date.parse(`${day}T${minute}:00${zone.toUpperCase()}`) + Number(second + fraction) * 1000;
}

/** Padded standard base64, in its one canonical spelling. @param {string} text @param {string} what @param {Finding} finding */
function fromBase64(text, what, finding = "altered") {
  const decodable = text.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(text);
  need(decodable && btoa(atob(text)) === text, `${what} is not canonical base64`, finding);
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** @param {string} text @param {number} length @param {string} what */
function fromHex(text, length, what) {
  need(hexOf(length * 2)(text), `${what} is not ${length} bytes in lowercase hex`);
  return Uint8Array.from({ length }, (_, i) => parseInt(text.slice(2 * i, 2 * i + 2), 16));
}

/** @param {Bytes} bytes */
function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} text */
function utf8(text) {
  return ENCODER.encode(text);
}

/** @param {Bytes[]} parts */
function concat(...parts) {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return joined;
}

// ---- src/wording.mjs ----
// The words that the terminal and the page share.

/** What no evidence can show. */
const LIMITS = [
  "Calls that the tool layer did not report.",
  "That a tool worked, or that an answer is right.",
  "That no later revision of the run exists. The issuer's ledger shows that.",
];

/** What each finding means, as a heading. */
const HEADINGS = {
  confirmed: "Intact, issuer confirmed",
  unconfirmed: "Intact, issuer not confirmed",
  altered: "Altered or unsound",
  expired: "Expired",
  "wrong-key": "Signed by another key",
  short: "Falls short of what you required",
  unreadable: "Cannot be understood",
};

/** A reason code in plain words, if it is one of spanseal's. @param {string} code */
function explain(code) {
  if (code === SELF_REPORTED)
    return "The issuer sealed what a caller reported, and saw none of it.";
  return REASONS.get(code);
}

/** @param {Call} call @param {Opened} opened */
function toolLabel(call, opened) {
  return nameOf(call.tool, opened) ?? (call.tool === null ? "(unnamed)" : "(hidden)");
}

/** Spells out terminal escapes, bidi controls and other invisible characters. @param {string} text */
function printable(text) {
  return text.replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}

/** A payload value for display. Another issuer's receipt can hold anything. @param {Json} value */
function asText(value) {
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
function describeCoverage({ header }) {
  if (!header) return ["Only the whole manifest says what the list of calls was checked against."];
  const sentences = coverageOf(header).map((by) => COVERAGE[by]);
  if (sentences.length > 0) return sentences;
  return ["There was nothing to check the list of calls against, so calls may be missing from it."];
}

/** What the agent's recording could not show, in sentences. @param {Run} run */
function describeBlindSpots({ header }) {
  if (!header) return ["Only the whole manifest says what could not be recorded."];
  if (!header.blind_spots) return ["This older format does not say what could not be recorded."];
  return header.blind_spots.map((spot) => BLIND_SPOTS[spot]);
}

/** Said beside the verdict of a run that has `continued_in`. */
const PART_ONLY = "The verdict covers only this part of the work.";

/** Said when `unordered` finds calls. */
const ORDER_NOT_PROVEN =
  "Some calls started at the same recorded time, so their order is not proven.";

/** The calls that start at the same time as a neighbour. @param {Call[]} calls */
function unordered(calls) {
  return new Set(
    calls.filter(({ started_at }, i) =>
      [calls[i - 1], calls[i + 1]].some((other) => other?.started_at === started_at),
    ),
  );
}

// ---- src/terminal.mjs ----
// Writes reports as lines of text.

/** @param {Report} report */
function describeReport({ problem, signer, issuerConfirmed, evidence }) {
  /** @type {string[][]} */
  let rows = [];
  if (problem) rows.push(["problem", problem]);
  if (signer) rows.push(["key", `sha256:${signer}`]);
  if (evidence) {
    const {
      receipt: { payload },
      run,
      notes,
    } = evidence;
    if (!issuerConfirmed)
      rows.push(["warning", "Anyone could have made this. Pass the issuer's key with --key."]);
    rows.push([
      "receipt",
      `${asText(payload.id)} from ${quote(payload.issuer)}, ${asText(payload.issuedAt)}`,
    ]);
    if (run)
      rows.push([
        "run",
        `${run.params.run_id}, revision ${run.params.revision}, calls: ${run.params.call_count}`,
      ]);
    if (run?.header) rows.push(...describeOwner(run.header));
    const { verdict, codes } = judgement(evidence);
    rows.push(["verdict", `${asText(verdict)}, confidence ${asText(payload.confidence)}`]);
    for (const code of codes) {
      rows.push(["reason", `${explain(code) ?? "Given by the issuer."} (${asText(code)})`]);
    }
    const scope = run ? describeScope(run) : [];
    rows = rows.concat(
      scope,
      notes.map((note) => ["note", note]),
    );
  }
  const lines = rows.map(([label, text]) => `  ${label.padEnd(8)} ${text}`);
  return evidence?.run ? lines.concat(describeCalls(evidence.run)) : lines;
}

/** Whose run it is, as labelled rows. @param {Header} header */
function describeOwner({ client, policy, conversation }) {
  const rows = [];
  if (isString(client)) rows.push(["client", JSON.stringify(client)]);
  if (policy)
    rows.push(["policy", `${JSON.stringify(policy.name)}, as it stood since ${policy.since}`]);
  if (conversation) rows.push(["part of", `conversation ${conversation}`]);
  return rows;
}

/** How far the verdict reaches, as labelled rows. @param {Run} run */
function describeScope(run) {
  const later = run.header?.continued_in ?? [];
  return [
    ...(later.length > 0 ? [["partial", PART_ONLY]] : []),
    ...later.map((id) => ["goes on", `in run ${id}`]),
    ...describeCoverage(run).map((text) => ["coverage", text]),
    ...describeBlindSpots(run).map((text) => ["unseen", text]),
    ...(unordered(run.calls).size > 0 ? [["order", ORDER_NOT_PROVEN]] : []),
  ];
}

/** @param {Run} run */
function describeCalls({ header, calls, opened }) {
  const disclosed = (/** @type {object} */ line) =>
    Object.entries(line)
      .filter(([, value]) => opened.has(value))
      .map(([field, value]) => `${" ".repeat(11)}${field}: ${jcs(opened.get(value))}`);
  const tied = unordered(calls);
  const lines = calls.flatMap((call) => {
    const remarks = [
      call.outcome,
      call.approved === true && "approved",
      call.approved === false && "refused",
      ranAfterRefusal(call) && "ran although it had been refused",
      call.source === "provider" && "handled by the model's provider",
      tied.has(call) && "order not proven",
    ];
    const summary = `${toolLabel(call, opened)}: ${remarks.filter(Boolean).join(", ")}`;
    return [`  ${`call ${call.seq}`.padEnd(8)} ${call.started_at} ${summary}`, ...disclosed(call)];
  });
  return disclosed(header ?? {}).concat(lines);
}

/** @param {Comparison} comparison */
function describeComparison(comparison) {
  const { earlier, later, wrongSupersedes, vanished, verdict, added, changed, headerFields } =
    comparison;
  const replaced = `the later one supersedes ${later.header?.supersedes}, which is not the earlier one's receipt`;
  /** @type {(call: Call, run: Run) => string} */
  const label = (call, run) => `call ${call.seq} (${toolLabel(call, run.opened)})`;
  return [
    `Run ${later.params.run_id}, revision ${earlier.params.revision} to ${later.params.revision}:`,
    ...(wrongSupersedes ? [`  ALARM    ${replaced}`] : []),
    ...vanished.map((call) => `  ALARM    ${label(call, earlier)} has vanished`),
    ...(verdict ? [`  changed  verdict: from ${verdict.from} to ${verdict.to}`] : []),
    ...added.map((call) => `  added    ${label(call, later)}`),
    ...changed.map(({ call, fields }) => `  changed  ${label(call, later)}: ${fields.join(", ")}`),
    ...headerFields.map((field) => `  changed  header: ${field}`),
  ];
}

// ---- src/command.mjs ----
// The command line.

const USAGE = `Usage: node verify.mjs FILE... [options]

  --key PEM       the issuer's public key, which you got beforehand; may be repeated
  --receipt FILE  the issuer's or a notary's receipt, when FILE is a manifest
  --allow a,b     fail if another tool ran or may have; "a*" matches by prefix
  --require safe  fail unless the verdict is safe
  --policy FILE   fail unless the witnesses of this tlog-policy file have cosigned

--allow and --require accept a run only together with the runs that continue it.

Exit status: 0 intact and issuer confirmed; 1 altered, expired, another key or short of what
you required; 2 cannot be understood; 3 intact, but no key was supplied.`;

/** @returns {Promise<number>} the exit status */
async function main() {
  const { readFile } = await import("node:fs/promises");
  const { parseArgs } = await import("node:util");
  // Taking every option as a list keeps a repeated one from silently replacing a stricter one.
  const list = /** @type {const} */ ({ type: "string", multiple: true });
  const { values, positionals: paths } = parseArgs({
    allowPositionals: true,
    options: {
      key: list,
      receipt: list,
      allow: list,
      require: list,
      policy: list,
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help || paths.length === 0) {
    (values.help ? console.log : console.error)(USAGE);
    return values.help ? 0 : 2;
  }
  for (const name of /** @type {const} */ (["receipt", "require", "policy"])) {
    need((values[name]?.length ?? 0) <= 1, `--${name} can be given only once`, "unreadable");
  }
  /** @type {Options} */
  const options = {
    keys: await Promise.all((values.key ?? []).map((path) => readFile(path, "utf8"))),
    receipt: values.receipt && (await readFile(values.receipt[0])),
    allow: values.allow?.flatMap(splitTools),
    require: /** @type {"safe" | undefined} */ (values.require?.[0]),
    policy: values.policy && (await readFile(values.policy[0], "utf8")),
  };
  await readOptions(options);

  const print = (/** @type {string[]} */ lines) => console.log(lines.map(printable).join("\n"));
  const parts = [];
  for (const path of paths) {
    const report = await readFile(path).then(
      (bytes) => verifyPart(bytes, options),
      (error) => reportOf("unreadable", `the file cannot be read (${error.message})`),
    );
    parts.push(report);
  }
  const reports = acceptTogether(parts, options);
  for (const [i, report] of reports.entries()) {
    print([`${paths[i]}: ${HEADINGS[report.finding]}`, ...describeReport(report)]);
  }
  const statuses = new Set(reports.map((report) => report.status));
  for (const comparison of compareRevisions(reports)) {
    print(describeComparison(comparison));
    if (comparison.alarm) statuses.add(1);
  }
  if (reports.some((report) => report.evidence?.run)) {
    print(["Evidence cannot show:", ...LIMITS.map((limit) => `  ${limit}`)]);
  }
  return /** @type {const} */ ([2, 1, 3]).find((status) => statuses.has(status)) ?? 0;
}

/** Whether Node was started on this file, perhaps through npm's link. */
async function isProgram() {
  const { createRequire } = await import("node:module");
  const { fileURLToPath } = await import("node:url");
  const { resolve } = createRequire(import.meta.url);
  try {
    return resolve(process.argv[1]) === resolve(fileURLToPath(import.meta.url));
  } catch {
    return false;
  }
}

if (globalThis.process?.versions?.node && (await isProgram())) {
  process.exitCode = await main().catch((error) => {
    console.error(`error: ${printable(error.message)}`);
    return 2;
  });
}
