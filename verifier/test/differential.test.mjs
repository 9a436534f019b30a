// The two verifiers share no code, so where they agree on damaged evidence both have read the
// format the same way. SEED and MUTATIONS choose other cases; KEEP names a folder for those that differ.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";

import { compareRevisions, splitTools, verifyFile, verifyFiles } from "../verify.mjs";
import { EXAMPLES, judged } from "./examples.mjs";
import { ISSUER, bundleOf, commit, draft, recorded, runId, verdictOf } from "./issuer.mjs";
import { POLICY, mutations } from "./mutations.mjs";
import { sets } from "./sets.mjs";
import {
  EXPECTED,
  cli,
  examplePath,
  realRuns,
  saved,
  scratch,
  spanseal,
  vector,
  vectorPath,
} from "./support.mjs";

const SEED = process.env.SEED ?? "1";
const MUTATIONS = Number(process.env.MUTATIONS ?? 5000);

const { bundles, data, keyPath } = realRuns();
const keys = [readFileSync(keyPath, "utf8"), vector("issuer.pem"), ISSUER.pem].join("");
const keyArgs = ["--key", saved("keys.pem", keys)];

function disclosure({ params }) {
  const out = join(scratch, "disclosure.json");
  const result = spanseal("disclose", params.run_id, "1", "--data", data, "--out", out);
  assert.equal(result.status, 0, result.stderr);
  return JSON.parse(readFileSync(out, "utf8"));
}

/** Asserts that both give each file the same status, and returns how often each status came up. */
async function compare(paths, args, options) {
  const tally = [0, 0, 0, 0];
  const differences = [];
  for (let start = 0; start < paths.length; start += 500) {
    const batch = paths.slice(start, start + 500);
    const { stdout, stderr } = spanseal("verify", "--json", ...batch, ...args);
    const lines = stdout
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    for (const path of batch) {
      const theirs = lines.find((line) => line.path === path);
      assert.ok(theirs, `the binary said nothing about ${path}: ${stderr}`);
      const ours = await verifyFile(readFileSync(path), options);
      tally[ours.status]++;
      if (ours.status === theirs.status) continue;
      differences.push(
        `${basename(path)}: script ${ours.status} (${ours.problem}), binary ${theirs.status} (${theirs.problem})`,
      );
      if (process.env.KEEP) copyFileSync(path, join(process.env.KEEP, basename(path)));
    }
  }
  assert.ok(differences.length === 0, `${differences.length} differ:\n${differences.join("\n")}`);
  return tally;
}

const sound = [...EXPECTED, ...EXAMPLES]
  .filter(({ status }) => status === 0)
  .map(({ name, text }) => JSON.parse(text ?? vector(name)));
const files = [...bundles, disclosure(bundles[0]), ...sound];
const wholeRuns = files.filter((file) => file.manifest && file.params.call_count > 0);
// The version is drawn first, so that the few runs of version 1 get their share of the mutations.
const wholeRunsByVersion = ["1", "2", "2"].map((version) =>
  wholeRuns.filter(({ receipt }) => receipt.payload.ruleset.version === version),
);
const { unsigned, signed, pick } = mutations(SEED);
const kinds = [...Object.entries(unsigned), ...Object.entries(signed)];
const mutants = Array.from({ length: MUTATIONS }, (_, n) => {
  const [kind, mutate] = kinds[n % kinds.length];
  return saved(
    `${kind.replace(/\W+/g, "-")}-${n}.json`,
    mutate(pick(kind in signed ? pick(wholeRunsByVersion) : files)),
  );
});
const mutantsOf = (kind) => mutants.filter((path) => basename(path).startsWith(kind));

test("both give the vectors their status, and accept real runs", async () => {
  await compare(
    [
      ...EXPECTED.map(({ name }) => vectorPath(name)),
      ...EXAMPLES.map(({ name }) => examplePath(name)),
    ],
    keyArgs,
    { keys },
  );
  const paths = files.map((file, n) => saved(`sound-${n}.json`, file));
  assert.deepEqual(await compare(paths, keyArgs, { keys }), [files.length, 0, 0, 0]);
});

test(`both agree on ${MUTATIONS} mutations`, async (t) => {
  const tally = await compare(mutants, keyArgs, { keys });
  t.diagnostic(`files by status: ${tally}`);
  // Agreement would be cheap if every mutant failed the first check.
  assert.ok(
    tally.slice(0, 3).every((count) => count > MUTATIONS / 20),
    `${tally}`,
  );
});

test("with no key to fall back on, both refuse small-order keys", async () => {
  const [weak, older] = [mutantsOf("use-a-small-order-key"), mutantsOf("sign-in-the-older-form")];
  assert.deepEqual(await compare(weak, [], {}), [0, weak.length, 0, 0]);
  assert.ok((await compare(older, [], {}))[3] > older.length / 2);
});

test("both agree on the client's requirements", async () => {
  const allow = "a*,b";
  const tallies = [
    await compare(mutantsOf("judge"), [...keyArgs, "--allow", allow], {
      keys,
      allow: splitTools(allow),
    }),
    await compare(
      [...mutantsOf("judge"), vectorPath("whole-run.json")],
      [...keyArgs, "--require", "safe"],
      { keys, require: "safe" },
    ),
    await compare(mutantsOf("cosign"), [...keyArgs, "--policy", saved("policy", POLICY)], {
      keys,
      policy: POLICY,
    }),
  ];
  for (const [passed, failed] of tallies) assert.ok(passed > 0 && failed > 0);
});

test("both command lines agree on revisions and on manifest files", () => {
  const header = { revision: 2, supersedes: draft().payload.id };
  const stray = { ...header, supersedes: `rcpt_${"0".repeat(32)}` };
  const first = bundleOf({ calls: [{}, {}] });
  const second = (name, calls) => [
    saved(name, bundleOf({ calls, header })),
    saved("first.json", first),
  ];
  const receipt = ["--receipt", saved("receipt.json", first.receipt)];
  const cases = [
    [0, ...second("grown.json", [{}, { outcome: "error" }, {}])],
    [1, ...second("shrunk.json", [{}])],
    [1, ...second("renamed.json", [{}, { tool: "lookup_other" }])],
    [0, ...second("hidden.json", [{}, { tool: commit("lookup_order", "text").sealed }])],
    [0, ...second("respelled.json", [{}, { tool: "lookup_order_v2" }])],
    [0, saved("older.json", bundleOf({ version: 1 })), saved("newer.json", bundleOf({ header }))],
    [
      1,
      saved("first.json", first),
      saved("stray.json", bundleOf({ calls: [{}, {}], header: stray })),
    ],
    [0, saved("run.jsonl", first.manifest), ...receipt],
    [1, saved("crlf.jsonl", first.manifest.replaceAll("\n", "\r\n")), ...receipt],
    [1, saved("bom.jsonl", `\uFEFF${first.manifest}`), ...receipt],
    [2, saved("alone.jsonl", first.manifest)],
  ];
  assertStatuses(cases);
});

test("both command lines agree on a manifest with a notary's receipt", () => {
  const { manifest, params } = bundleOf({ calls: [{}, {}] });
  const path = saved("notarised.jsonl", manifest);
  const other = saved("other.jsonl", bundleOf({ calls: [{}] }).manifest);
  const receipt = (name, file) => ["--receipt", saved(`notary-${name}.json`, file)];
  const named = recorded({ ticket: 7, manifest_sha256: params.manifest_sha256 });
  const whole = receipt("whole", recorded(params));
  const bare = receipt("bare", recorded(params).receipt);
  const boastful = receipt("boastful", recorded(params, verdictOf([])));
  const gapless = bundleOf({ calls: [{ outcome: "unknown" }] });
  assertStatuses([
    [0, path, ...whole],
    [0, path, ...bare],
    [0, path, ...receipt("named", named)],
    [0, path, ...boastful],
    [1, path, ...receipt("named-bare", named.receipt)],
    [1, path, ...receipt("unsigned", { ...recorded({ ticket: 7 }), params: named.params })],
    [1, other, ...whole],
    [1, other, ...bare],
    [1, path, ...whole, "--require", "safe"],
    [1, path, ...boastful, "--require", "safe"],
    [1, path, ...whole, "--allow", "another_tool"],
    [1, saved("gapless.jsonl", gapless.manifest), ...receipt("gapless", recorded(gapless.params))],
  ]);
  assert.match(cli(path, ...boastful, ...keyArgs).stdout, /uncertain.*\n.*record\.self_reported/);
});

test("both command lines agree on runs that continue in others", () => {
  const [first, next] = ["continued.json", "continuation.json"].map(examplePath);
  const variant = (name, header, parts) =>
    saved(name, bundleOf({ ...parts, header: { run_id: runId(2), ...header } }));
  const breach = judged(["policy.unlisted_tool"], { calls: [{ tool: "drop_table" }] });
  for (const requirement of [
    ["--require", "safe"],
    ["--allow", "lookup_*,issue_refund"],
  ]) {
    const cases = [
      [1, first],
      [0, first, next],
      [0, next, first],
      [0, first, variant("circle.json", { continued_in: [draft().header.run_id] })],
      [1, first, variant("onward.json", { continued_in: [runId(3)] })],
      [1, first, variant("breach.json", {}, breach)],
      [1, first, variant("other-client.json", { client: "law" })],
    ];
    assertStatuses(cases.map((args) => [...args, ...requirement]));
  }
});

test("both agree on seeded conversations", async () => {
  const { conversation } = sets(SEED);
  await compareSets(conversation, ["--require", "safe"], { require: "safe" });
  await compareSets(conversation, ["--allow", "lookup_*"], { allow: ["lookup_*"] });
});

test("both agree on seeded pairs of revisions", async () => {
  const { revisions, shuffled } = sets(SEED);
  await compareSets(() => shuffled(revisions().map(({ bundle }) => bundle)), [], {});
});

/** Asserts that both accept the same sets of intact files, and that they accept some but not all. */
async function compareSets(nextSet, args, options) {
  const seen = new Set();
  for (let n = 0; n < Math.max(50, MUTATIONS / 20); n++) {
    const set = nextSet();
    const reports = await verifyFiles(set, { keys, ...options });
    const alarm = compareRevisions(reports).some((comparison) => comparison.alarm);
    const ours = alarm || reports.some(({ valid }) => !valid) ? 1 : 0;
    const paths = set.map((file, i) => saved(`set-${i}.json`, file));
    const { status, stdout } = spanseal("verify", ...paths, ...keyArgs, ...args);
    assert.equal(status, ours, `${set.map(({ manifest }) => manifest).join("\n")}\n${stdout}`);
    seen.add(status);
  }
  assert.equal(seen.size, 2);
}

function assertStatuses(cases) {
  for (const [status, ...args] of cases) {
    const statuses = [
      cli(...args, ...keyArgs).status,
      spanseal("verify", ...args, ...keyArgs).status,
    ];
    assert.deepEqual(statuses, [status, status], args.map((arg) => basename(arg)).join(" "));
  }
}
