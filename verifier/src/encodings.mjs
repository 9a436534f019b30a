// Strict readers and writers of JSON, times, base64 and hex.

import { Refusal, need, quote } from "./findings.mjs";
import { hexOf, isObject, isString } from "./shapes.mjs";

/** @import { Bytes, Finding, Input, Json, Test } from "./types.mjs" */

const MAX_BYTES = 256 * 1024 * 1024;
const MAX_DEPTH = 128;
const ENCODER = new TextEncoder();

/** @param {Input} input */
export function readText(input) {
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
export function readJson(input) {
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
export function looksLikeManifest(text) {
  return /^\uFEFF?\{"_verify":\{[^\n{}]*\},"allowed_tools":[^\n]*"format":"spanseal-manifest\//.test(
    text,
  );
}

/**
 * JSON.parse, less what two readers could take differently.
 * @param {string} text @param {string} what @param {Finding} finding @returns {Json}
 */
export function parseJson(text, what, finding) {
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
export function jcs(value, isAllowed = Number.isFinite) {
  if (typeof value === "number") need(isAllowed(value), `the number ${value} cannot be signed`);
  if (Array.isArray(value)) return `[${value.map((item) => jcs(item, isAllowed)).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const keys = Object.keys(value).sort();
  return `{${keys.map((key) => `${jcs(key)}:${jcs(value[key], isAllowed)}`).join(",")}}`;
}

/** Milliseconds of an RFC 3339 time, or NaN. Date.parse alone takes 30 February. @param {Json} text */
export function parseTime(text) {
  const form =
    /^(\d{4}-\d\d-\d\d)T((?:[01]\d|2[0-3]):[0-5]\d):([0-5]\d|60)(\.\d+)?(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$/i;
  const parts = isString(text) && form.exec(text);
  if (!parts) return NaN;
  const [, day, minute, second, fraction = "", zone] = parts;
  if (new Date(day).toJSON()?.slice(0, 10) !== day) return NaN;
  return Date.parse(`${day}T${minute}:00${zone.toUpperCase()}`) + Number(second + fraction) * 1000;
}

/** Padded standard base64, in its one canonical spelling. @param {string} text @param {string} what @param {Finding} finding */
export function fromBase64(text, what, finding = "altered") {
  const decodable = text.length % 4 === 0 && /^[A-Za-z0-9+/]*={0,2}$/.test(text);
  need(decodable && btoa(atob(text)) === text, `${what} is not canonical base64`, finding);
  return Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
}

/** @param {string} text @param {number} length @param {string} what */
export function fromHex(text, length, what) {
  need(hexOf(length * 2)(text), `${what} is not ${length} bytes in lowercase hex`);
  return Uint8Array.from({ length }, (_, i) => parseInt(text.slice(2 * i, 2 * i + 2), 16));
}

/** @param {Bytes} bytes */
export function hex(bytes) {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} text */
export function utf8(text) {
  return ENCODER.encode(text);
}

/** @param {Bytes[]} parts */
export function concat(...parts) {
  const joined = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    joined.set(part, offset);
    offset += part.length;
  }
  return joined;
}
