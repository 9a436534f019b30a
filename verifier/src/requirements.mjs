// What the client requires of a run: its tools and its verdict.

import { need } from "./findings.mjs";
import { nameOf } from "./manifests.mjs";
import { judgement, matcher, ran } from "./ruleset.mjs";
import { toolLabel } from "./wording.mjs";

/** @import { Evidence, Options } from "./types.mjs" */

/** Splits a list of tools at commas and line ends. @param {string} text */
export function splitTools(text) {
  return text
    .split(/[,\n]/)
    .map((tool) => tool.trim())
    .filter((tool) => tool !== "");
}

/** @param {Evidence} evidence @param {Options} options */
export function checkRequirements(evidence, { allow, require }) {
  const { run } = evidence;
  if (!allow && !require) return;
  need(run?.header, "your requirement can only be checked against the whole manifest", "short");
  const hidden = run.calls.find((call) => nameOf(call.tool, run.opened) === undefined);
  need(
    !hidden,
    `the tool of call ${hidden?.seq} is hidden; ask the issuer to disclose it`,
    "short",
  );
  const listed = matcher(allow ?? [], run.opened);
  const mayHaveRun = run.calls.filter(
    (call) => ran(call) || call.outcome === "unknown" || call.source === "result",
  );
  const outside = allow ? mayHaveRun.filter((call) => !listed(call)) : [];
  const tools = [...new Set(outside.map((call) => toolLabel(call, run.opened)))];
  need(
    tools.length === 0,
    `tools outside your list ran, or may have: ${tools.join(", ")}`,
    "short",
  );
  const { verdict } = judgement(evidence);
  need(!require || verdict === "safe", `the verdict is ${verdict}, and you required safe`, "short");
}
