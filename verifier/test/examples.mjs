// The examples in tests/data/evidence-2. `node test/examples.mjs` writes them.

import { mkdirSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { ISSUER, bundleOf, commit, runId, timeAt, verdictOf } from "./issuer.mjs";

const user = commit({ id: 4711, tenant: "shop" });
const approver = commit("dana@example.com", "text");
const definition = commit({ name: "issue_refund", description: "Refunds an order in €" });

/** A run that uses each key of version 2. */
export const FULL_RUN = {
  header: {
    client: "shop",
    policy: { name: "shop-support", since: timeAt(-86_400_000) },
    conversation: "c0".repeat(16),
    user: user.sealed,
    blind_spots: ["content", "failures"],
  },
  calls: [
    { source: "provider", tool: "lookup_web" },
    { started_at: timeAt(0), ended_at: timeAt(900) },
    {
      tool: "issue_refund",
      source: "gateway",
      approved: true,
      approver: approver.sealed,
      definition: definition.sealed,
    },
  ],
};
export const DISCLOSURES = [
  user.open(0, "user"),
  approver.open(3, "approver"),
  definition.open(3, "definition"),
];

/** A run whose receipt has these codes, and whose header has the gaps among them. */
export function judged(codes, { header, payload, ...parts } = {}) {
  const gaps = codes.filter((code) => code.startsWith("capture.")).sort();
  return { ...parts, header: { gaps, ...header }, payload: { ...verdictOf(codes), ...payload } };
}

const header = (keys) => ({ header: keys });
const call = (keys) => ({ calls: [keys] });
const ruleset = (version) => ({ payload: { ruleset: { id: "spanseal:baseline", version } } });
const high = { payload: { confidence: "high" } };
const single = { only: [1] };

const unchecked = { calls: [], ...header({ coverage: [] }) };
const waiting = call({ tool: "issue_refund", outcome: "pending", source: "message" });
const unnamed = call({ tool: null });
const ignored = call({ refusal_ignored: true });
const refusedAnyway = call({ refusal_ignored: true, outcome: "denied" });
const failed = call({ tool: "drop_table", outcome: "error" });
const failedOrRefused = { ...failed, ...header({ blind_spots: ["refusals"] }) };
const unseen = ["call_repeated", "output_unreadable", "time_implausible", "tool_span_unread"];

/** Each is a name, the run's parts, and how to seal them. */
const SOUND = [
  ["whole-run", FULL_RUN],
  ["with-disclosures", { ...FULL_RUN, disclosures: DISCLOSURES }],
  ["one-call", { ...FULL_RUN, disclosures: DISCLOSURES.slice(1) }, { only: [3] }],
  ["no-calls", { calls: [] }],
  ["no-coverage", judged(["capture.no_coverage"], unchecked)],
  ["counted", { ...header({ coverage: ["count"], declared_calls: 1 }), ...high }],
  ["behind-gateway", { ...header({ coverage: ["gateway"] }), ...high }],
  ["pending", judged(["capture.request_unmatched"], waiting)],
  ["continued", { ...waiting, ...header({ continued_in: [runId(2)] }) }],
  [
    "continuation",
    { ...call({ tool: "issue_refund", approved: true }), ...header({ run_id: runId(2) }) },
  ],
  ["tool-unnamed", judged(["capture.tool_unnamed"], unnamed)],
  ["refusal-ignored", judged(["policy.ran_after_denial"], ignored)],
  ["failed-or-refused", judged(["policy.unlisted_attempt"], failedOrRefused)],
  [
    "approval-unproven",
    judged(["capture.approval_unproven"], call({ tool: "issue_refund", approved: true })),
  ],
  ["unseen-calls", judged(unseen.map((gap) => `capture.${gap}`))],
];

/** Each is a name, the script's message, the run's parts, and how to seal them. */
const UNSOUND = [
  ["no-coverage-left-out", /shows capture.no_coverage/, unchecked],
  ["pending-left-out", /shows capture.request_unmatched/, waiting],
  ["tool-unnamed-left-out", /shows capture.tool_unnamed/, unnamed],
  ["one-call-unnamed-left-out", /leaves out capture.tool_unnamed/, unnamed, single],
  [
    "tool-unnamed-convicted",
    /no ground for policy.unlisted_tool/,
    judged(["capture.tool_unnamed", "policy.unlisted_tool"], unnamed),
  ],
  ["refusal-ignored-left-out", /leaves out policy.ran_after_denial/, ignored],
  ["one-call-refusal-left-out", /leaves out policy.ran_after_denial/, ignored, single],
  [
    "refusal-ignored-not-run",
    /outcome is denied/,
    judged(["policy.ran_after_denial"], refusedAnyway),
  ],
  [
    "one-call-refusal-not-run",
    /outcome is denied/,
    judged(["policy.ran_after_denial"], refusedAnyway),
    single,
  ],
  [
    "failed-or-refused-convicted",
    /no ground for policy.unlisted_tool/,
    judged(["policy.unlisted_tool"], failedOrRefused),
  ],
  [
    "failed-excused",
    /leaves out policy.unlisted_tool/,
    judged(["policy.unlisted_attempt"], failed),
  ],
  ["confidence-flattered", /confidence/, high],
  [
    "count-not-declared",
    /coverage and declared_calls/,
    { ...header({ coverage: ["count"] }), ...high },
  ],
  ["count-not-in-coverage", /coverage and declared_calls/, header({ declared_calls: 1 })],
  ["coverage-unknown", /malformed "coverage"/, header({ coverage: ["trust"] })],
  [
    "blind-spots-unsorted",
    /malformed "blind_spots"/,
    header({ blind_spots: ["pauses", "content"] }),
  ],
  [
    "continued-in-itself",
    /continue in itself/,
    header({ run_id: runId(1), continued_in: [runId(1)] }),
  ],
  ["continued-in-no-run", /malformed "continued_in"/, header({ continued_in: ["later"] })],
  ["conversation-in-clear", /malformed "conversation"/, header({ conversation: "ticket-7" })],
  ["policy-without-time", /malformed "policy"/, header({ policy: { name: "shop", since: null } })],
  ["user-in-clear", /malformed "user"/, header({ user: "dana" })],
  ["approver-in-clear", /malformed "approver"/, call({ approved: true, approver: "dana" })],
  [
    "user-disclosure-edited",
    /not the value/,
    { ...FULL_RUN, disclosures: [{ ...DISCLOSURES[0], canonical: "7" }] },
  ],
  ["ruleset-of-version-1", /ruleset has version 1/, ruleset("1")],
  ["manifest-of-version-1", /ruleset has version 2/, { version: 1, ...ruleset("2") }],
  ["one-call-of-version-1", /lacks "approver"/, { version: 1, ...ruleset("2") }, single],
  [
    "version-1-with-new-source",
    /malformed "source"/,
    { version: 1, ...call({ source: "provider" }) },
  ],
  ["version-1-with-new-gap", /malformed "gaps"/, judged(["capture.call_repeated"], { version: 1 })],
];

const UNKNOWN = [
  ["unknown-ruleset", /ruleset is unknown/, ruleset("3")],
  ["unknown-format", /format .* is unknown/, header({ format: "spanseal-manifest/3" })],
];

function example(status, name, cause, parts, options) {
  const text = JSON.stringify(bundleOf(parts, options), null, 2).replace(
    /[\u0080-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return { name: `${name}.json`, status, cause, text: `${text}\n` };
}

export const EXAMPLES = [
  ...SOUND.map(([name, ...rest]) => example(0, name, null, ...rest)),
  ...UNSOUND.map((row) => example(1, ...row)),
  ...UNKNOWN.map((row) => example(2, ...row)),
];

export const FOLDER = new URL("../../tests/data/evidence-2/", import.meta.url);

/** The text of each file in the folder, by name. */
export const FILES = {
  ...Object.fromEntries(EXAMPLES.map(({ name, text }) => [name, text])),
  "expected.tsv": EXAMPLES.map(({ name, status }) => `${name}\t${status}\n`).join(""),
  "issuer.pem": ISSUER.pem,
};

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  mkdirSync(FOLDER, { recursive: true });
  for (const [name, text] of Object.entries(FILES)) writeFileSync(new URL(name, FOLDER), text);
}
