// Compares the revisions of a run.

import { jcs } from "./encodings.mjs";
import { nameOf } from "./manifests.mjs";

/** @import { Call, Comparison, Json, Report, Run } from "./types.mjs" */

/**
 * Compares each whole manifest among the reports with the next revision of the same run.
 * @param {Report[]} reports
 * @returns {Comparison[]}
 */
export function compareRevisions(reports) {
  /** @type {Map<string, Run[]>} */
  const histories = new Map();
  const runs = reports.flatMap(({ evidence }) => (evidence?.run?.header ? [evidence.run] : []));
  const comparisons = [];
  for (const run of runs.sort((a, b) => a.params.revision - b.params.revision)) {
    const history = histories.get(run.params.run_id) ?? [];
    const earlier = history.findLast((other) => other.params.revision < run.params.revision);
    if (earlier) comparisons.push(compareRuns(earlier, run));
    histories.set(run.params.run_id, [...history, run]);
  }
  return comparisons;
}

/** @param {Run} earlier @param {Run} later @returns {Comparison} */
function compareRuns(earlier, later) {
  // A call known only from a decision changes its spans when its tool span arrives, but keeps its id.
  /** @type {(call: Call, run: Run, withId: boolean) => string[]} */
  const identities = (call, run, withId) => {
    // A later span can supply the name of a tool that had none.
    const spellings = [call.tool, nameOf(call.tool, run.opened), ...(run === later ? [null] : [])];
    const names = spellings.filter((name) => name !== undefined);
    const hasId = withId && (call.call_id !== null || call.span_ids.length === 0);
    const clues = hasId ? [...call.span_ids, jcs(call.call_id)] : call.span_ids;
    return clues.flatMap((clue) => names.map((name) => clue + jcs(name)));
  };
  /** @type {(before: Json, after: Json, ignored: string[]) => string[]} */
  const differences = (before, after, ignored) =>
    Object.keys(before).filter(
      (key) => !ignored.includes(key) && jcs(before[key]) !== jcs(after[key]),
    );

  const successors = new Map(
    later.calls.flatMap((call) => identities(call, later, true).map((id) => [id, call])),
  );
  const added = new Set(later.calls);
  const vanished = [];
  const changed = [];
  for (const call of earlier.calls) {
    const isDecision = call.source === "event" || call.source === "message";
    const found = identities(call, earlier, isDecision).map((id) => successors.get(id));
    const successor = found.find((candidate) => candidate !== undefined);
    if (!successor) {
      vanished.push(call);
      continue;
    }
    added.delete(successor);
    const fields = differences(call, successor, ["seq"]);
    if (fields.length > 0) changed.push({ call: successor, fields });
  }
  const headerFields = differences(earlier.header, later.header, [
    "revision",
    "supersedes",
    "call_count",
  ]);
  return { earlier, later, added: [...added], vanished, changed, headerFields };
}
