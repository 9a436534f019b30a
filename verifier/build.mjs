// Writes verify.html from verify.mjs and page/. The sources go in as they are, without their
// imports, so that the page can be audited by reading it.

import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const PAGE_MODULES = ["dom", "files", "calls", "report", "main"];
const COMMAND_LINE = "// ---- The command line.";

/** The text of verify.html. */
export function buildPage() {
  const verifier = read("verify.mjs").split(COMMAND_LINE)[0].replace(/^#!.*/, "");
  const modules = PAGE_MODULES.map((name) =>
    read(`page/${name}.mjs`).replace(/^import [^;]*;\n/gm, ""),
  );
  const script = [verifier, ...modules].join("\n");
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

/** @param {string} path */
function read(path) {
  return readFileSync(new URL(path, import.meta.url), "utf8");
}

/** @param {string} text */
function hashSource(text) {
  return `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(new URL("verify.html", import.meta.url), buildPage());
}
