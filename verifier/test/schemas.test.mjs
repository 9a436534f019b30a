import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import Ajv from "ajv/dist/2020.js";

import { REASONS } from "../verify.mjs";
import { EXAMPLES } from "./examples.mjs";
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
  const suffix = file.receipt?.payload.ruleset.version === "1" ? "-1" : "";
  const parts = [
    [file.format ? "bundle" : file.receipt ? "envelope" : "receipt", file],
    ...(header ? [[`header${suffix}`, JSON.parse(header)]] : []),
    ...calls.map((line) => [`call${suffix}`, JSON.parse(line)]),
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

test("examples of version 2 meet the schemas, unless a key is malformed or missing", () => {
  // Order is no part of a shape, and the format's name is.
  const exceptions = ["blind-spots-unsorted.json", "unknown-format.json"];
  for (const { name, cause, text } of EXAMPLES) {
    const misshapen =
      /malformed|lacks|ruleset has/.test(cause?.source) !== exceptions.includes(name);
    assert.equal(faults(JSON.parse(text)).length > 0, misshapen, name);
  }
});

test("the header's schema lists the gaps that the verifier knows", () => {
  assert.deepEqual(
    ajv.getSchema("header.json").schema.properties.gaps.items.enum,
    [...REASONS.keys()].filter((code) => code.startsWith("capture.")).sort(),
  );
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
