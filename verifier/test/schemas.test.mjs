import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import Ajv from "ajv/dist/2020.js";

import { REASONS } from "../verify.mjs";
import { bundleOf, commit } from "./issuer.mjs";
import { EXPECTED, ROOT, realRuns, vector } from "./support.mjs";

const ajv = new Ajv({ strict: true });
for (const name of readdirSync(join(ROOT, "docs/schemas"))) {
  ajv.addSchema(JSON.parse(readFileSync(join(ROOT, "docs/schemas", name), "utf8")), name);
}

/** The schemas that the parts of a file do not meet. */
function faults(file) {
  const [header, ...lines] = file.manifest?.trimEnd().split("\n") ?? [];
  const calls = [...lines, ...(file.calls ?? []).map(({ line }) => line)];
  const parts = [
    [file.format ? "bundle" : file.receipt ? "envelope" : "receipt", file],
    ...(header ? [["header", JSON.parse(header)]] : []),
    ...calls.map((line) => ["call", JSON.parse(line)]),
  ];
  return parts.flatMap(([schema, value]) =>
    ajv.validate(`${schema}.json`, value) ? [] : [`${schema}: ${ajv.errorsText()}`],
  );
}

test("sound vectors meet the schemas", () => {
  for (const { name } of EXPECTED.filter(({ status }) => status === 0)) {
    assert.deepEqual(faults(JSON.parse(vector(name))), [], name);
  }
});

test("what the binary seals meets the schemas", () => {
  assert.deepEqual(realRuns().bundles.flatMap(faults), []);
});

test("malformed parts do not", () => {
  assert.match(faults(JSON.parse(vector("salt-swallows-digit.json"))).join(), /salt/);
  assert.match(faults(bundleOf({}, { only: [] })).join(), /^bundle/);
  assert.match(faults(bundleOf({ header: { gaps: ["other"] } })).join(), /^header/);
  assert.match(faults(bundleOf({ calls: [{ tool: commit("a").sealed }] })).join(), /^call/);
});

test("the format document lists the codes that the verifier knows", () => {
  const rows = readFileSync(join(ROOT, "docs/format.md"), "utf8").matchAll(
    /^\| `((?:policy|capture)\.\w+)`/gm,
  );
  assert.deepEqual(
    [...rows].map((row) => row[1]),
    [...REASONS.keys()],
  );
});
