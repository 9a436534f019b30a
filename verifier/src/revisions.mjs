// Compares the revisions of a run.

import { jcs } from "./encodings.mjs";
import { pairCalls } from "./pairing.mjs";
import { isRecorded } from "./receipts.mjs";

/** @import { Comparison, Json, Report, Run } from "./types.mjs" */

/**
 * Compares each whole manifest among the reports with the revision before it.
 * @param {Report[]} reports
 * @returns {Comparison[]}
 */
export function compareRevisions(reports) {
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
