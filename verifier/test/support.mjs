import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
export const vectorPath = (name) => join(ROOT, "tests/data/evidence", name);
export const vector = (name) => readFileSync(vectorPath(name), "utf8");

export const EXPECTED = vector("expected.tsv")
  .trim()
  .split("\n")
  .map((line) => line.split("\t"))
  .map(([name, status]) => ({ name, status: Number(status) }));

export const examplePath = (name) => join(ROOT, "tests/data/evidence-2", name);

export const scratch = mkdtempSync(join(tmpdir(), "spanseal-verifier-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

/** Writes text, bytes or JSON to a scratch file and returns its path. */
export function saved(name, content) {
  const path = join(scratch, name);
  const raw = typeof content === "string" || content instanceof Uint8Array;
  writeFileSync(path, raw ? content : JSON.stringify(content));
  return path;
}

export function run(program, args, options = {}) {
  const result = spawnSync(program, args, { encoding: "utf8", maxBuffer: 2 ** 30, ...options });
  if (result.error) throw result.error;
  return result;
}

export const cli = (...args) => run(process.execPath, [join(ROOT, "verifier/verify.mjs"), ...args]);

export function spanseal(...args) {
  if (!process.env.SPANSEAL) throw new Error("set SPANSEAL to the path of the spanseal binary");
  return run(process.env.SPANSEAL, args);
}

let sealed;

/** Seals captures of real agents with the binary, once. The run with most calls comes first. */
export function realRuns() {
  if (sealed) return sealed;
  const [data, out] = [join(scratch, "data"), join(scratch, "sealed")];
  const captures = ["pydantic-ai", "openai-agents", "js-sdk-edge"].map((name) =>
    join(ROOT, "../shared/captures", name),
  );
  const result = spanseal("seal", ...captures, "--data", data, "--out", out);
  assert.equal(result.status, 0, result.stderr);
  const bundles = readdirSync(out)
    .map((name) => JSON.parse(readFileSync(join(out, name), "utf8")))
    .sort((a, b) => b.params.call_count - a.params.call_count);
  const keyPath = saved("real.pem", spanseal("key", "public", "--data", data).stdout);
  sealed = { data, bundles, keyPath };
  return sealed;
}
