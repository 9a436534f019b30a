// Writes verify.mjs from src/, and verify.html from src/ and page/. The sources go in as they are,
// without their imports, so that either file can be audited by reading it.

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

// The modules share one scope once they are joined, so their top-level names must differ.
const LIBRARY_MODULES = [
  "types",
  "index",
  "api",
  "findings",
  "shapes",
  "files",
  "receipts",
  "manifests",
  "ruleset",
  "requirements",
  "revisions",
  "pairing",
  "ledger",
  "crypto",
  "encodings",
  "wording",
];
const COMMAND_MODULES = ["terminal", "command"];
const PAGE_MODULES = ["dom", "files", "calls", "report", "main"];

const PREAMBLE = `// An independent verifier of spanseal evidence, for Node 20 and browsers. It has no dependencies
// and makes no request. docs/format.md (\`spanseal spec\`) states every rule that is checked here.
// \`npm run build\` generates this file; to change it, edit the sources that its headings name.
`;

/** The text of verify.mjs. */
export function buildScript() {
  const modules = joined("src", [...LIBRARY_MODULES, ...COMMAND_MODULES]);
  return `#!/usr/bin/env node\n${PREAMBLE}${modules}`;
}

/** The text of verify.html. */
export function buildPage() {
  const script = `\n${PREAMBLE}${joined("src", LIBRARY_MODULES)}${joined("page", PAGE_MODULES)}`;
  const style = `\n${read("page/style.css")}`;
  if (/<\/?script|<!--/i.test(script)) throw new Error("the script would break out of its element");

  const policy = [
    "default-src 'none'",
    `script-src ${hashSource(script)}`,
    `style-src ${hashSource(style)}`,
    "base-uri 'none'",
    "form-action 'none'",
  ].join("; ");
  /** @type {Record<string, string>} */
  const parts = {
    policy: `<meta http-equiv="Content-Security-Policy" content="${policy}" />`,
    style: `<style>${style}</style>`,
    embedded: '<script type="application/json" id="embedded">null</script>',
    script: `<script type="module">${script}</script>`,
  };
  return read("page/template.html").replace(/<!-- (\w+) -->/g, (_, name) => parts[name]);
}

/**
 * Modules as one text, each under a heading. Only the lists in src/index.mjs stay exports.
 * @param {string} folder @param {string[]} names
 */
function joined(folder, names) {
  const sections = names.map((name) => {
    const path = `${folder}/${name}.mjs`;
    const source = read(path)
      .replace(/^(import [^;]*;|\/\*\* @import .*\*\/|export \{\};)\n+/gm, "")
      .replace(/^(export \{[^}]*\}) from "[^"]*";/gm, "$1;")
      .replace(/^export (?!\{)/gm, "");
    return `\n// ---- ${path} ----\n${source.trimEnd()}\n`;
  });
  return sections.join("");
}

/** @param {string} path */
function read(path) {
  return readFileSync(new URL(path, import.meta.url), "utf8");
}

/** @param {string} text */
function hashSource(text) {
  return `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(new URL("verify.mjs", import.meta.url), buildScript());
  writeFileSync(new URL("verify.html", import.meta.url), buildPage());
}
