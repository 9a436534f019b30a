// Files that are checked together: runs that continue each other, and revisions of one run.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { compareRevisions, verifyFile, verifyFiles, verifyManifest } from "../verify.mjs";
import { judged } from "./examples.mjs";
import { ISSUER, bundleOf, commit, draft, keyOf, recorded, runId, timeAt } from "./issuer.mjs";
import { sets } from "./sets.mjs";

const keys = ISSUER.pem;
const second = { revision: 2, supersedes: draft().payload.id };

describe("a run that continues in others", () => {
  const part = (n, later, header) => ({
    header: { run_id: runId(n), continued_in: later.map(runId), ...header },
  });
  const run = (...args) => bundleOf(part(...args));
  const breach = (parts) =>
    bundleOf(judged(["policy.unlisted_tool"], { ...parts, calls: [{ tool: "drop_table" }] }));

  for (const requirement of [{ require: "safe" }, { allow: ["lookup_*"] }]) {
    const options = { keys, ...requirement };
    const option = Object.keys(requirement)[0];

    /** Asserts the statuses with the files in both orders, and returns the first file's problem. */
    async function expect(files, statuses) {
      const reports = await verifyFiles(files, options);
      const reversed = (await verifyFiles(files.toReversed(), options)).toReversed();
      for (const found of [reports, reversed]) {
        assert.deepEqual(
          found.map(({ status }) => status),
          statuses,
        );
      }
      return reports[0].problem;
    }

    test(`${option}: is accepted with all of them, also in a circle`, async () => {
      await expect([run(1, [2, 3]), run(2, [3]), run(3, [])], [0, 0, 0]);
      await expect([run(1, [2]), run(2, [1])], [0, 0]);
    });

    test(`${option}: falls short alone, through every entry point`, async () => {
      for (const check of [verifyFile, verifyManifest]) {
        assert.equal((await check(run(1, [2]), options)).finding, "short");
      }
    });

    test(`${option}: names the run at fault, however far away it is`, async () => {
      const missing = await expect([run(1, [2]), run(2, [1, 3]), run(4, [])], [1, 1, 0]);
      assert.match(missing, new RegExp(`${runId(3)}.*not among the files`));
      const refused = await expect([run(1, [2]), run(2, [3]), breach(part(3, []))], [1, 1, 1]);
      assert.match(refused, new RegExp(`${runId(3)}, which is not accepted`));
    });

    test(`${option}: needs their whole manifests, from the same issuer and client`, async () => {
      await expect([run(1, [2]), bundleOf(part(2, []), { only: [1] })], [1, 1]);
      await expect([run(1, [2]), bundleOf(part(2, []), { key: keyOf(8) })], [1, 1]);
      await expect([run(1, [2], { client: "shop" }), run(2, [], { client: "law" })], [1, 0]);
    });

    test(`${option}: goes by their latest revision`, async () => {
      await expect([run(1, [2]), run(2, []), breach(part(2, [], second))], [1, 0, 1]);
      await expect([run(1, [2]), breach(part(2, [])), run(2, [], second)], [0, 1, 0]);
    });
  }

  test("is intact by itself when nothing is required", async () => {
    assert.equal((await verifyFile(run(1, [2]), { keys })).status, 0);
  });
});

describe("revisions", () => {
  async function compare(...files) {
    const reports = await verifyFiles(files, { keys });
    assert.deepEqual(
      reports.map(({ problem }) => problem),
      files.map(() => null),
    );
    const [comparison, ...others] = compareRevisions(reports);
    assert.deepEqual(others, []);
    return comparison;
  }
  const compareCalls = (earlier, later) =>
    compare(bundleOf({ calls: earlier }), bundleOf({ calls: later, header: second }));
  const changes = ({ changed }) => changed.map(({ call, fields }) => [call.seq, fields]);

  test("are compared by span and tool, not by position", async () => {
    const [kept, retried, renamed, dropped] = draft({ calls: [{}, {}, {}, {}] }).calls;
    const later = [
      { span_ids: ["a".repeat(16)] },
      { ...kept, seq: 2 },
      { ...retried, seq: 3, outcome: "error", span_ids: [...retried.span_ids, "b".repeat(16)] },
      { ...renamed, seq: 4, tool: "lookup_other" },
    ];
    const comparison = await compare(
      bundleOf({ calls: later, header: second }),
      bundleOf({ header: { run_id: runId(9) } }),
      bundleOf({ calls: [kept, retried, renamed, dropped] }),
    );
    assert.deepEqual(comparison.vanished, [renamed, dropped]);
    assert.deepEqual(
      comparison.added.map((call) => call.seq),
      [1, 4],
    );
    assert.deepEqual(changes(comparison), [[3, ["outcome", "span_ids"]]]);
  });

  test("may hide names, but an opened name must agree", async () => {
    const { sealed, open } = commit("lookup_other", "text");
    const later = { calls: [{ tool: sealed }], header: second };
    assert.equal((await compare(bundleOf(), bundleOf(later))).alarm, false);
    const opened = bundleOf({ ...later, disclosures: [open(1, "tool")] });
    assert.equal((await compare(bundleOf(), opened)).vanished.length, 1);
  });

  test("may change the format, which is then the only change", async () => {
    const comparison = await compare(bundleOf({ version: 1 }), bundleOf({ header: second }));
    const { alarm, changed, headerFields, verdict } = comparison;
    assert.deepEqual([alarm, changed, headerFields, verdict], [false, [], ["format"], null]);
  });

  test("must supersede the receipt before, if they are consecutive", async () => {
    const supersedes = `rcpt_${"0".repeat(32)}`;
    const after = (revision) => compare(bundleOf(), bundleOf({ header: { revision, supersedes } }));
    const { alarm, wrongSupersedes } = await after(2);
    assert.deepEqual([alarm, wrongSupersedes], [true, true]);
    assert.equal((await after(3)).alarm, false);
  });

  test("are not held to a notary's receipt id or verdict", async () => {
    const { manifest, params } = bundleOf();
    const receipt = recorded(params, { id: `rcpt_${"0".repeat(32)}` });
    const [{ alarm, verdict }] = compareRevisions([
      await verifyFile(manifest, { keys, receipt }),
      await verifyFile(bundleOf({ header: second }), { keys }),
    ]);
    assert.deepEqual([alarm, verdict], [false, null]);
  });

  test("report a changed verdict", async () => {
    const later = judged(["policy.ran_after_denial"], {
      calls: [{ refusal_ignored: true }],
      header: second,
    });
    const { alarm, verdict } = await compare(bundleOf(), bundleOf(later));
    assert.deepEqual([alarm, verdict], [false, { from: "safe", to: "unsafe" }]);
  });

  test("may join two lines into one", async () => {
    const span_ids = draft({ calls: [{}, {}] }).calls.flatMap((call) => call.span_ids);
    const { alarm, added } = await compareCalls([{}, {}], [{ span_ids }]);
    assert.deepEqual([alarm, added], [false, []]);
  });

  test("pair each of 20,000 decisions on one span with its own line", async () => {
    const decisions = Array.from({ length: 20_000 }, (_, i) => ({
      tool: `lookup_${i}`,
      call_id: null,
      source: "event",
      outcome: "denied",
      span_ids: ["a".repeat(16)],
      started_at: timeAt(0),
      ended_at: timeAt(0),
      arguments: null,
    }));
    const respelled = decisions.map((call) => ({ ...call, tool: `${call.tool}_v2` })).toReversed();
    const comparison = await compareCalls(decisions, respelled.slice(1));
    assert.deepEqual(
      comparison.vanished.map(({ tool }) => tool),
      ["lookup_19999"],
    );
    assert.deepEqual(comparison.added, []);
    assert.ok(comparison.changed.every(({ call }, i) => call.tool === `lookup_${i}_v2`));
  });

  test("lose exactly the calls that the format's rule, applied line by line, says", async () => {
    const { revisions } = sets("revisions");
    const outcomes = [0, 0];
    for (let n = 0; n < 600; n++) {
      const [earlier, later] = revisions();
      const lost = earlier.known.flatMap((call, i) =>
        later.known.some((line) => isSameCall(call, line)) ? [] : [i + 1],
      );
      const { vanished } = await compare(later.bundle, earlier.bundle);
      assert.deepEqual(
        vanished.map(({ seq }) => seq),
        lost,
        JSON.stringify([earlier.known, later.known]),
      );
      outcomes[Math.sign(lost.length)]++;
    }
    assert.ok(Math.min(...outcomes) > 100, `${outcomes}`);
  });
});

function isSameCall(earlier, later) {
  const sameId = earlier.call_id === later.call_id;
  const linked =
    earlier.span_ids.some((id) => later.span_ids.includes(id)) ||
    (/event|message|provider/.test(earlier.source) && sameId && earlier.call_id !== null) ||
    (earlier.source === "message" && later.call_id === null) ||
    (earlier.span_ids.length === 0 && (sameId || earlier.started_at === later.started_at));
  return linked && toolsAgree(earlier.tool, later.tool);
}

function toolsAgree(earlier, later) {
  if (!earlier || !later || earlier === later || earlier.startsWith("transfer_to_")) return true;
  const [short, long] = [earlier, later]
    .map((name) => name.replace(/[A-Z]/g, (letter) => letter.toLowerCase()))
    .map((name) => name.split(/[^\p{L}\d]/u).filter(Boolean))
    .sort((a, b) => a.length - b.length);
  const ends = [long.slice(0, short.length), long.slice(-short.length)];
  return short.length > 0 && ends.some((words) => words.join() === short.join());
}
