// An issuer for tests. It signs whatever it is given, so tests can make evidence that is well
// signed and still wrong. It shares no code with the verifier.

import { createHash, createPrivateKey, createPublicKey, sign } from "node:crypto";

export const sha256 = (...parts) =>
  createHash("sha256")
    .update(Buffer.concat(parts.map((part) => Buffer.from(part))))
    .digest();
const hashHex = (...parts) => sha256(...parts).toString("hex");

export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.keys(value)
    .sort()
    .map((key) => `${JSON.stringify(key)}:${canonical(value[key])}`);
  return `{${members.join(",")}}`;
}

/** An Ed25519 key whose seed is 32 times one byte. */
export function keyOf(byte) {
  const der = Buffer.concat([
    Buffer.from("302e020100300506032b657004220420", "hex"),
    Buffer.alloc(32, byte),
  ]);
  const secret = createPrivateKey({ key: der, format: "der", type: "pkcs8" });
  const spki = createPublicKey(secret).export({ format: "der", type: "spki" });
  return {
    spki,
    raw: spki.subarray(12),
    pem: pemOf(spki),
    sign: (text) => sign(null, Buffer.from(text), secret),
  };
}

export function pemOf(spki) {
  return `-----BEGIN PUBLIC KEY-----\n${spki.toString("base64")}\n-----END PUBLIC KEY-----\n`;
}

export const ISSUER = keyOf(7);
export const ORIGIN = "ledger.example/spanseal";

/** A commitment, and the function that opens it on a line. */
export function commit(value, form = "json", text = canonical(value)) {
  const salt = sha256("salt", text).subarray(0, 16);
  return {
    sealed: { form, sha256: hashHex(salt, text) },
    open: (seq, field) => ({ seq, field, salt: salt.toString("hex"), canonical: text }),
  };
}

export function timeAt(milliseconds) {
  return new Date(Date.UTC(2027, 0, 2, 8) + milliseconds).toISOString().replace("Z", "000000Z");
}

export const runId = (n) => n.toString(16).padStart(32, "0");

/** The keys that version 2 adds to the header and to each call. */
const ADDED_IN_2 = {
  header: {
    client: null,
    policy: null,
    conversation: null,
    continued_in: [],
    user: null,
    coverage: ["requests"],
    blind_spots: [],
  },
  call: { approver: null, refusal_ignored: false, definition: null },
};

/** The parts of a sound run; `calls`, `header` and `payload` override the defaults. */
export function draft({
  version = 2,
  calls = [{}],
  header = {},
  payload = {},
  disclosures = [],
} = {}) {
  const added = version === 2 ? ADDED_IN_2 : {};
  return {
    header: {
      format: `spanseal-manifest/${version}`,
      run_id: "4bf92f3577b34da6a3ce929d0e0e4736",
      revision: 1,
      supersedes: null,
      service: "support-agent",
      root: "local",
      call_count: calls.length,
      declared_calls: null,
      allowed_tools: ["issue_refund", "lookup_*"],
      allowed_tools_source: "policy",
      approval_required: ["issue_refund"],
      gaps: [],
      _verify: {
        algorithm: "ed25519",
        cli: "spanseal verify",
        publicKey: "spanseal key public",
        spec: "spanseal spec",
      },
      ...added.header,
      ...header,
    },
    calls: calls.map((call, i) => ({
      seq: i + 1,
      tool: "lookup_order",
      server: null,
      agent: "support",
      call_id: `call_${i + 1}`,
      started_at: timeAt(1000 * i),
      ended_at: timeAt(1000 * i + 400),
      outcome: "ok",
      approved: null,
      arguments: commit({ order: i }).sealed,
      result: null,
      error: null,
      source: "span",
      span_ids: [(i + 1).toString(16).padStart(16, "0")],
      ...added.call,
      ...call,
    })),
    payload: {
      id: `rcpt_${"5e".repeat(16)}`,
      version: 1,
      issuer: "Example Operator",
      ruleset: { id: "spanseal:baseline", version: String(version) },
      ...verdictOf([]),
      detectors: ["gen-ai@1"],
      issuedAt: "2027-01-02T08:00:15.000Z",
      expiresAt: "2127-01-02T08:00:15.000Z",
      ...payload,
    },
    disclosures,
  };
}

/** The payload's fields that follow from these codes. */
export function verdictOf(codes) {
  const unsafe = codes.some((code) => /unlisted_tool|ran_after_denial/.test(code));
  const level = unsafe ? 2 : Math.min(codes.length, 1);
  return {
    reasonCodes: codes.toSorted(),
    verdict: ["safe", "uncertain", "unsafe"][level],
    riskScore: 50 * level,
    confidence: codes.some((code) => code.startsWith("capture.")) ? "low" : "moderate",
  };
}

/**
 * Seals a draft as a bundle. `only` lists the seqs of a bundle without a manifest. `edit` may
 * hold a function for each stage (manifest, params, payload), which runs before that is hashed.
 */
export function seal(
  { header, calls, payload, disclosures },
  { key = ISSUER, only, edit = {} } = {},
) {
  const stage = (name, value) => edit[name]?.(value) ?? value;
  const manifest = stage(
    "manifest",
    [header, ...calls].map((line) => `${canonical(line)}\n`).join(""),
  );
  const lines = manifest.split("\n").slice(1, -1);
  const facts = {
    call_count: lines.length,
    manifest_sha256: hashHex(manifest),
    merkle_root: treeRoot(lines).toString("hex"),
    revision: header.revision ?? 1,
    run_id: header.run_id ?? "",
  };
  const params = stage("params", { ...facts });
  const subject = { kind: "content", name: facts.run_id, hash: facts.manifest_sha256 };
  const receipt = signReceipt(
    stage("payload", { ...payload, subject, params_sha256: hashHex(canonical(params)) }),
    key,
  );
  const proofs = (only ?? []).map((seq) => ({
    line: lines[seq - 1] ?? "",
    path: treePath(seq - 1, lines).map((hash) => hash.toString("hex")),
  }));
  return {
    format: "spanseal-bundle/1",
    receipt,
    params,
    manifest: only ? null : manifest,
    calls: proofs,
    disclosures,
    ledger: ledgerProof(receipt, params.revision, key),
    timestamps: [],
    _verify: header._verify ?? {},
  };
}

export const bundleOf = (parts, options) => seal(draft(parts), options);

/** A notary's answer to `record_ai_run`. */
export function recorded(params, changes = {}) {
  const hash = hashHex(canonical(params));
  const { payload } = draft();
  const receipt = signReceipt({
    ...payload,
    ruleset: { id: "spanseal:recorded", version: "1" },
    subject: { kind: "content", name: payload.id, hash },
    params_sha256: hash,
    ...verdictOf(["record.self_reported"]),
    confidence: "low",
    ...changes,
  });
  return { receipt, params, ledger: ledgerProof(receipt, 0) };
}

export function signReceipt(payload, key = ISSUER) {
  return receiptOver(`jcs-1\n${canonical(payload)}`, { payload, canon: "jcs-1" }, key);
}

/** A receipt whose signature is over exactly this text. */
export function receiptOver(text, fields, key = ISSUER) {
  return {
    ...fields,
    algorithm: "ed25519",
    keyId: hashHex(key.spki).slice(0, 16),
    signature: key.sign(text).toString("base64"),
    publicKey: key.spki.toString("base64"),
  };
}

export function ledgerProof({ payload }, revision, key = ISSUER, extension = "") {
  const number = Buffer.alloc(4);
  number.writeUInt32BE(Number(revision) >>> 0);
  const entry = Buffer.concat([
    sha256(String(payload.subject?.name)),
    number,
    sha256(`jcs-1\n${canonical(payload)}`),
  ]);
  const entries = ["a", "b", "c", "d", entry, "f"];
  const text = `${ORIGIN}\n${entries.length}\n${treeRoot(entries).toString("base64")}\n${extension}`;
  const path = treePath(4, entries).map((hash) => `${hash.toString("base64")}\n`);
  return `c2sp.org/tlog-proof@v1\nindex 4\n${path.join("")}\n${text}\n${signatureLine(ORIGIN, 1, key, key.sign(text))}`;
}

export function cosign(bundle, name, key, time = 1798876815n) {
  const text = `${bundle.ledger.split("\n\n")[1]}\n`;
  const stamp = Buffer.alloc(8);
  stamp.writeBigUInt64BE(time);
  const signature = Buffer.concat([stamp, key.sign(`cosignature/v1\ntime ${time}\n${text}`)]);
  return { ...bundle, ledger: bundle.ledger + signatureLine(name, 4, key, signature) };
}

export function verifierKey(name, type, key) {
  return `${name}+${noteKeyId(name, type, key).toString("hex")}+${Buffer.from([type, ...key.raw]).toString("base64")}`;
}

function noteKeyId(name, type, key) {
  return sha256(`${name}\n`, [type], key.raw).subarray(0, 4);
}

function signatureLine(name, type, key, signature) {
  return `— ${name} ${Buffer.concat([noteKeyId(name, type, key), signature]).toString("base64")}\n`;
}

const leftSize = (entries) => 2 ** Math.ceil(Math.log2(entries.length) - 1);

function treeRoot(entries) {
  if (entries.length <= 1) return entries.length ? sha256([0], entries[0]) : sha256();
  const k = leftSize(entries);
  return sha256([1], treeRoot(entries.slice(0, k)), treeRoot(entries.slice(k)));
}

function treePath(index, entries) {
  if (entries.length <= 1) return [];
  const k = leftSize(entries);
  const [left, right] = [entries.slice(0, k), entries.slice(k)];
  return index < k
    ? [...treePath(index, left), treeRoot(right)]
    : [...treePath(index - k, right), treeRoot(left)];
}

/** Keys of small order, with which "signatures" need no secret. The last two are not canonical. */
export const SMALL_ORDER_KEYS = [
  `01${"00".repeat(31)}`,
  `ec${"ff".repeat(30)}7f`,
  "00".repeat(32),
  `${"00".repeat(31)}80`,
  "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
  "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa",
  "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
  "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85",
  `ee${"ff".repeat(30)}7f`,
  `01${"00".repeat(30)}80`,
].map((point) => {
  const raw = Buffer.from(point, "hex");
  const spki = Buffer.concat([ISSUER.spki.subarray(0, 12), raw]);
  // R is the base point and S is 1, which fits whenever the key's order divides the challenge.
  const signature = Buffer.from(`58${"66".repeat(31)}01${"00".repeat(31)}`, "hex");
  return { raw, spki, pem: pemOf(spki), sign: () => signature };
});

/** The same signature with the group's order added to S. */
export function malleated(base64) {
  const bytes = Buffer.from(base64, "base64");
  const s = BigInt(`0x${Buffer.from(bytes.subarray(32)).reverse().toString("hex")}`);
  const larger = s + 2n ** 252n + 27742317777372353535851937790883648493n;
  Buffer.from(larger.toString(16).padStart(64, "0"), "hex").reverse().copy(bytes, 32);
  return bytes.toString("base64");
}
