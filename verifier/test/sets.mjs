// Seeded sets of sound files that belong together: runs that continue each other, and revisions.

import { judged } from "./examples.mjs";
import { bundleOf, commit, draft, runId, timeAt } from "./issuer.mjs";
import { randomOf } from "./mutations.mjs";

const TOOLS = [
  "get_order",
  "Get Order",
  "mcp__shop__get_order",
  "get_order_v2",
  "x_get_order_x",
  "get",
  "forget_order",
  "order_get",
  "transfer_to_billing",
  "é_order",
  "É_order",
  "_",
  "-",
  null,
];

export function sets(seed) {
  const { below, pick, some, shuffled } = randomOf(seed);

  /** Up to four runs that name each other in `continued_in`. Some are missing, or fall short. */
  function conversation() {
    const ids = [1, 2, 3, 4].map(runId);
    const runs = ids.map((run_id) => {
      const continued_in = some(some(ids.filter((id) => id !== run_id)));
      const header = { run_id, continued_in };
      if (below(12)) return bundleOf({ header });
      return pick([
        bundleOf({ header }, { only: [1] }),
        bundleOf(judged(["policy.unlisted_tool"], { header, calls: [{ tool: "drop_table" }] })),
      ]);
    });
    return shuffled(runs.filter((_, i) => i === 0 || below(4)));
  }

  /** One revision's bundle, and its calls with each tool as a reader knows it: undefined if hidden. */
  function revision(version, header, size) {
    const disclosures = [];
    const known = [];
    const calls = Array.from({ length: size }, (_, i) => {
      const call = {
        outcome: "denied",
        tool: pick(TOOLS),
        call_id: pick([null, "a", "b"]),
        source: pick([
          "span",
          "event",
          "message",
          ...(version === 2 ? ["provider", "gateway"] : []),
        ]),
        span_ids: some(["1", "2", "3"]).map((digit) => digit.repeat(16)),
        started_at: timeAt(below(2)),
      };
      known.push({ ...call });
      if (call.tool === null || below(5)) return call;
      const { sealed, open } = commit(call.tool, "text");
      // Equal commitments open together, so each tool is either always opened or never.
      if (call.tool.length % 2) disclosures.push(open(i + 1, "tool"));
      else known[i].tool = undefined;
      return { ...call, tool: sealed };
    });
    const unnamed = version === 2 && calls.some(({ tool }) => tool === null);
    const codes = ["policy.no_agreed_list", ...(unnamed ? ["capture.tool_unnamed"] : [])];
    const lists = { allowed_tools: null, allowed_tools_source: null };
    const parts = { version, calls, disclosures, header: { ...lists, ...header } };
    return { bundle: bundleOf(judged(codes, parts)), known };
  }

  /** Two revisions of one run, whose calls are often, but not always, the same. */
  function revisions() {
    const supersedes = below(10) ? draft().payload.id : `rcpt_${"0".repeat(32)}`;
    return [
      revision(pick([1, 2]), {}, 1 + below(2)),
      revision(pick([1, 2, 2]), { revision: pick([2, 2, 3]), supersedes }, 1 + below(5)),
    ];
  }

  return { conversation, revisions, shuffled };
}
