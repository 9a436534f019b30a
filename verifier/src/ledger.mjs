// The ledger: C2SP tlog-proof, signed-note, tlog-cosignature and tlog-policy.

import { ed25519, rootFromPath, sha256 } from "./crypto.mjs";
import { concat, fromBase64, hex, utf8 } from "./encodings.mjs";
import { need, quote } from "./findings.mjs";
import { isString } from "./shapes.mjs";

/** @import { Bytes, Checkpoint, Json, NoteKey, Policy } from "./types.mjs" */

const LOG_KEY = 0x01;
const WITNESS_KEY = 0x04;

/**
 * @param {string} proof @param {{ key: Bytes, message: Bytes }} signed
 * @param {Json} payload @param {number} revision
 */
export async function checkLedger(proof, signed, { subject }, revision) {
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
export async function checkWitnesses(checkpoint, policy) {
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
export async function parsePolicy(text) {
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
