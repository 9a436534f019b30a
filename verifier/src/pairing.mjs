// Finds each call of an earlier revision again in a later one.
//
// Two lines are the same call if something links them, such as a span id, and their tools agree.
// One span can carry thousands of calls, so lines are never compared two by two. Each later line is
// filed under keys made of a link and a tool, and each earlier line looks up the keys that fit it.

import { jcs } from "./encodings.mjs";
import { nameOf } from "./manifests.mjs";

/** @import { Call, Opened, Run } from "./types.mjs" */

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
export function pairCalls(earlier, later) {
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
