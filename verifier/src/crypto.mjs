// Merkle trees (RFC 6962) and Ed25519.

import { concat, fromBase64, hex, utf8 } from "./encodings.mjs";
import { Refusal, need } from "./findings.mjs";

/** @import { Bytes, Finding } from "./types.mjs" */

const LEAF = Uint8Array.of(0);
const NODE = Uint8Array.of(1);

/** @param {string[]} lines */
export async function merkleRoot(lines) {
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
export async function rootFromPath(entry, index, size, path) {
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
export async function ed25519(key, signature, message) {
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
export function rawKey(spki, finding) {
  const der = fromBase64(spki, "the public key", finding);
  const valid = der.length === 44 && hex(der).startsWith("302a300506032b6570032100");
  need(valid, "the public key is not an Ed25519 key", finding);
  return der.slice(12);
}

/** @param {Bytes[]} parts */
export async function sha256(...parts) {
  return new Uint8Array(await crypto.subtle.digest("SHA-256", concat(...parts)));
}
