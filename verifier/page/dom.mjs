// The only way in which text reaches the page: as text nodes, with invisible characters spelled out.

import { printable } from "../verify.mjs";

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Child | Child[])[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) {
    if (child) node.append(typeof child === "string" ? printable(child) : child);
  }
  return node;
}

/** Text whose line breaks are kept. @param {string} text */
export function block(text) {
  const lines = text.split(/\r?\n/).map((line) => printable(line.replaceAll("\t", "    ")));
  const node = element("pre", "", document.createTextNode(lines.join("\n")));
  node.tabIndex = 0; // A long value scrolls, and the keyboard must be able to scroll it.
  return node;
}

/** @param {string} text @param {() => void} action */
export function button(text, action) {
  const node = element("button", "", text);
  node.addEventListener("click", action);
  return node;
}

/** @param {string} className @param {(Child | Child[])[]} items */
export function bullets(className, items) {
  return element(
    "ul",
    className,
    items.map((item) => element("li", "", item)),
  );
}

/** Labelled values; those that are absent are left out. @param {string} className @param {[string, Child][]} pairs */
export function facts(className, pairs) {
  const rows = pairs
    .filter(([, value]) => value)
    .map(([label, value]) =>
      element("div", "", element("dt", "", label), element("dd", "", value)),
    );
  return element("dl", className, rows);
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
