// The command line.

import { readOptions, verifyPart } from "./api.mjs";
import { need, reportOf } from "./findings.mjs";
import { acceptTogether, splitTools } from "./requirements.mjs";
import { compareRevisions } from "./revisions.mjs";
import { describeComparison, describeReport } from "./terminal.mjs";
import { HEADINGS, LIMITS, printable } from "./wording.mjs";

/** @import { Options } from "./types.mjs" */

const USAGE = `Usage: node verify.mjs FILE... [options]

  --key PEM       the issuer's public key, which you got beforehand; may be repeated
  --receipt FILE  the issuer's or a notary's receipt, when FILE is a manifest
  --allow a,b     fail if another tool ran or may have; "a*" matches by prefix
  --require safe  fail unless the verdict is safe
  --policy FILE   fail unless the witnesses of this tlog-policy file have cosigned

--allow and --require accept a run only together with the runs that continue it.

Exit status: 0 intact and issuer confirmed; 1 altered, expired, another key or short of what
you required; 2 cannot be understood; 3 intact, but no key was supplied.`;

/** @returns {Promise<number>} the exit status */
async function main() {
  const { readFile } = await import("node:fs/promises");
  const { parseArgs } = await import("node:util");
  // Taking every option as a list keeps a repeated one from silently replacing a stricter one.
  const list = /** @type {const} */ ({ type: "string", multiple: true });
  const { values, positionals: paths } = parseArgs({
    allowPositionals: true,
    options: {
      key: list,
      receipt: list,
      allow: list,
      require: list,
      policy: list,
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help || paths.length === 0) {
    (values.help ? console.log : console.error)(USAGE);
    return values.help ? 0 : 2;
  }
  for (const name of /** @type {const} */ (["receipt", "require", "policy"])) {
    need((values[name]?.length ?? 0) <= 1, `--${name} can be given only once`, "unreadable");
  }
  /** @type {Options} */
  const options = {
    keys: await Promise.all((values.key ?? []).map((path) => readFile(path, "utf8"))),
    receipt: values.receipt && (await readFile(values.receipt[0])),
    allow: values.allow?.flatMap(splitTools),
    require: /** @type {"safe" | undefined} */ (values.require?.[0]),
    policy: values.policy && (await readFile(values.policy[0], "utf8")),
  };
  await readOptions(options);

  const print = (/** @type {string[]} */ lines) => console.log(lines.map(printable).join("\n"));
  const parts = [];
  for (const path of paths) {
    const report = await readFile(path).then(
      (bytes) => verifyPart(bytes, options),
      (error) => reportOf("unreadable", `the file cannot be read (${error.message})`),
    );
    parts.push(report);
  }
  const reports = acceptTogether(parts, options);
  for (const [i, report] of reports.entries()) {
    print([`${paths[i]}: ${HEADINGS[report.finding]}`, ...describeReport(report)]);
  }
  const statuses = new Set(reports.map((report) => report.status));
  for (const comparison of compareRevisions(reports)) {
    print(describeComparison(comparison));
    if (comparison.alarm) statuses.add(1);
  }
  if (reports.some((report) => report.evidence?.run)) {
    print(["Evidence cannot show:", ...LIMITS.map((limit) => `  ${limit}`)]);
  }
  return /** @type {const} */ ([2, 1, 3]).find((status) => statuses.has(status)) ?? 0;
}

/** Whether Node was started on this file, perhaps through npm's link. */
async function isProgram() {
  const { createRequire } = await import("node:module");
  const { fileURLToPath } = await import("node:url");
  const { resolve } = createRequire(import.meta.url);
  try {
    return resolve(process.argv[1]) === resolve(fileURLToPath(import.meta.url));
  } catch {
    return false;
  }
}

if (globalThis.process?.versions?.node && (await isProgram())) {
  process.exitCode = await main().catch((error) => {
    console.error(`error: ${printable(error.message)}`);
    return 2;
  });
}
