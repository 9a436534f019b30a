import assert from "node:assert/strict";
import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { buildScript } from "../build.mjs";
import { judged } from "./examples.mjs";
import { ISSUER, bundleOf, commit, draft, runId, timeAt } from "./issuer.mjs";
import { ROOT, cli, examplePath, run, saved, scratch, vectorPath } from "./support.mjs";

const vectorKey = ["--key", vectorPath("issuer.pem")];
const testKey = ["--key", saved("issuer.pem", ISSUER.pem)];
const [sound, altered, unknown] = ["whole-run.json", "line-edited.json", "unknown-format.json"].map(
  vectorPath,
);

test("verify.mjs is current", () => {
  const script = readFileSync(join(ROOT, "verifier/verify.mjs"), "utf8");
  assert.ok(script === buildScript(), "run `npm run build` in verifier/");
});

test("the worst status wins", () => {
  assert.equal(cli(sound, ...testKey, ...vectorKey).status, 0);
  assert.equal(cli(sound).status, 3);
  assert.equal(cli(sound, altered).status, 1);
  assert.equal(cli(unknown, altered, sound, ...vectorKey).status, 2);
});

test("a call that cannot be understood is status 2", () => {
  const calls = [
    [],
    ["absent.json"],
    [sound, "--keys"],
    [sound, "--key", sound],
    [sound, "--require", "fine"],
    [sound, "--policy", sound],
  ];
  for (const args of calls) assert.equal(cli(...args).status, 2, args.join(" "));
});

test("options reach the verifier", () => {
  const { manifest, receipt } = bundleOf();
  const args = [
    saved("run.jsonl", manifest),
    "--receipt",
    saved("receipt.json", receipt),
    ...testKey,
  ];
  assert.equal(cli(...args, "--allow", "a, lookup_order", "--require", "safe").status, 0);
  assert.equal(cli(...args, "--allow", "").status, 1);
  assert.equal(cli(vectorPath("unsafe-run.json"), "--require", "safe").status, 1);
});

test("nothing from altered evidence is printed", () => {
  assert.match(cli(sound, ...vectorKey).stdout, /lookup_customer/);
  assert.doesNotMatch(cli(altered, ...vectorKey).stdout, /lookup_customer|verdict/);
});

test("a vanished call is an alarm", () => {
  const header = { revision: 2, supersedes: draft().payload.id };
  const first = saved("first.json", bundleOf({ calls: [{}, {}] }));
  const grown = cli(
    first,
    saved("grown.json", bundleOf({ calls: [{}, {}, {}], header })),
    ...testKey,
  );
  assert.equal(grown.status, 0);
  assert.match(grown.stdout, /added +call 3/);
  const shrunk = cli(first, saved("shrunk.json", bundleOf({ header })), ...testKey);
  assert.equal(shrunk.status, 1);
  assert.match(shrunk.stdout, /ALARM +call 2/);
});

test("a wrong supersedes is an alarm, and a changed verdict is reported", () => {
  const header = { revision: 2, supersedes: `rcpt_${"0".repeat(32)}` };
  const later = saved("stray.json", bundleOf(judged(["capture.sampled"], { header })));
  const { status, stdout } = cli(later, saved("plain.json", bundleOf()), ...testKey);
  assert.equal(status, 1);
  assert.match(stdout, /ALARM +the later one supersedes rcpt_0+,/);
  assert.match(stdout, /changed +verdict: from safe to uncertain/);
});

test("a run is accepted only with the run that continues it", () => {
  const [first, next] = ["continued.json", "continuation.json"].map(examplePath);
  const alone = cli(first, ...testKey, "--require", "safe");
  assert.equal(alone.status, 1);
  assert.match(alone.stdout, new RegExp(`problem .*${runId(2)}`));
  const together = cli(first, next, ...testKey, "--require", "safe");
  assert.equal(together.status, 0);
  assert.match(together.stdout, new RegExp(`safe.*\\n.*only this part.*\\n.*${runId(2)}`));
});

test("the report says whose run it is, and how far the record reaches", () => {
  const { stdout } = cli(examplePath("with-disclosures.json"), ...testKey);
  const expected = [
    /client +"shop"/,
    /policy +"shop-support", as it stood since 2027-01-01/,
    /conversation c0c0/,
    /checked against what the model asked for/,
    /Failures were not recorded/,
    /lookup_web: ok, handled by the model's provider, order not proven\n/,
    /lookup_order: ok, order not proven\n/,
    /issue_refund: ok, approved\n +approver: "dana@example.com"\n +definition: /,
    /user: \{"id":4711/,
  ];
  for (const pattern of expected) assert.match(stdout, pattern);
  assert.match(
    cli(examplePath("refusal-ignored.json")).stdout,
    /ok, ran although it had been refused/,
  );
});

test("a report on version 1 names no coverage but a declared count", () => {
  const report = (parts) => cli(saved("old.json", bundleOf({ version: 1, ...parts }))).stdout;
  assert.match(report({ calls: [] }), /nothing to check the list of calls against/);
  const counted = { header: { declared_calls: 1 }, payload: { confidence: "high" } };
  assert.match(report(counted), /checked against the application's own count/);
});

test("escapes and bidi controls do not reach the terminal", () => {
  const nasty = "\u001b[2J\u009b\u202e\r";
  const [tool, result] = [commit(`lookup_${nasty}`, "text"), commit(nasty, "text")];
  const bundle = bundleOf({
    calls: [{ tool: tool.sealed, result: result.sealed }],
    header: { client: nasty, policy: { name: nasty, since: timeAt(0) } },
    payload: { issuer: nasty },
    disclosures: [tool.open(1, "tool"), result.open(1, "result")],
  });
  const { stdout } = cli(saved(`${nasty}.json`, bundle), saved("bad.json", { format: nasty }));
  assert.match(stdout, /lookup_\\u\{1b\}\[2J/);
  assert.doesNotMatch(stdout.replaceAll("\n", ""), /[\p{Cc}\p{Cf}]/u);
});

test("the packed module works when installed elsewhere", () => {
  const cwd = join(scratch, "client");
  mkdirSync(cwd);
  saved("client/package.json", {});
  const tarball = run("npm", ["pack", join(ROOT, "verifier")], { cwd }).stdout.trim();
  const install = run("npm", ["install", "--offline", "--no-audit", `./${tarball}`], { cwd });
  assert.equal(install.status, 0, install.stderr);

  const command = join(cwd, "node_modules/.bin/spanseal-verify");
  assert.equal(run(command, [sound, ...vectorKey]).status, 0);
  assert.equal(run(command, [altered, ...vectorKey]).status, 1);
  const program = `
    import { verify, verifyManifest } from "spanseal-verifier";
    const bundle = ${JSON.stringify(bundleOf())};
    console.log((await verify(bundle.receipt)).valid, (await verifyManifest(bundle)).status);`;
  const env = { ...process.env, FORCE_COLOR: "0" };
  assert.equal(
    run(process.execPath, [saved("client/use.mjs", program)], { env }).stdout,
    "true 3\n",
  );
});
