// The table of a run's calls, with the timeline in its last column.

import {
  ORDER_NOT_PROVEN,
  isOkOrError,
  matcher,
  nameOf,
  ran,
  ranAfterRefusal,
  toolLabel,
  unordered,
} from "../verify.mjs";
import { block, button, counted, element, facts } from "./dom.mjs";

/**
 * @typedef {{ text: string, tone: "bad" | "warn" | "good" | "info" }} Flag
 * @typedef {{ call: import("../verify.mjs").Call, start: number, end: number, flags: Flag[] }} Row
 *   `start` and `end` are milliseconds since the first call began.
 */

const PAGE_SIZE = 100;

/** @type {Record<string, Flag>} */
const OUTCOMES = {
  error: { text: "Failed", tone: "bad" },
  denied: { text: "Denied", tone: "warn" },
  pending: { text: "Awaiting approval", tone: "warn" },
  unknown: { text: "Outcome unknown", tone: "warn" },
};

/** For a failed call in a run whose recording cannot tell a refusal from a failure. @type {Flag} */
const FAILED_OR_REFUSED = { text: "Failed or refused", tone: "warn" };

/** What an outcome rests on, by the call's `source`. @type {Record<string, string>} */
const SOURCES = {
  span: "the application's record of the call",
  event: "the application's record of a decision",
  message: "the messages to and from the model",
  provider: "the report of the model's provider",
  gateway: "a gateway that the call passed",
  result: "the call's own result, and nothing else",
};

/** @param {import("../verify.mjs").Run} run @param {string[]} allow the client's own list */
export function callsSection(run, allow) {
  const { calls, params } = run;
  const part = run.header ? "" : `${calls.length} of `;
  const section = element(
    "section",
    "calls",
    element("h3", "", part + counted(params.call_count, "call")),
  );
  if (calls.length === 0) {
    section.append(element("p", "", "The tool layer reported no call in this run."));
    return section;
  }

  if (unordered(calls).size > 0) section.append(element("p", "remark", ORDER_NOT_PROVEN));
  const rows = rowsOf(run, allow);
  const filter = filterOf(rows);
  const search = Object.assign(element("input", ""), {
    type: "search",
    placeholder: "Find a tool",
    ariaLabel: "Find a tool",
  });
  const position = Object.assign(element("span", ""), { role: "status" });
  const previous = button("Previous", () => show(page - 1));
  const next = button("Next", () => show(page + 1));
  const holder = element("div", "");
  let page = 0;

  /** @param {number} wanted @param {number} size */
  function show(wanted, size = PAGE_SIZE) {
    const query = search.value.trim().toLowerCase();
    const matching = rows.filter(
      ({ call, flags }) =>
        toolLabel(call, run.opened).toLowerCase().includes(query) &&
        (filter.value === "" || flags.some((flag) => flag.text === filter.value)),
    );
    const pages = Math.max(1, Math.ceil(matching.length / size));
    page = Math.min(Math.max(wanted, 0), pages - 1);
    const shown = matching.slice(page * size, (page + 1) * size);
    holder.replaceChildren(shown.length > 0 ? tableOf(shown, run) : "");
    const range = pages > 1 ? `${page * size + 1}–${page * size + shown.length} of ` : "";
    const narrowed = matching.length < rows.length ? ` matching, of ${rows.length}` : "";
    position.textContent =
      range || narrowed ? `Showing ${range}${counted(matching.length, "call")}${narrowed}` : "";
    previous.hidden = next.hidden = pages === 1;
    // Not `disabled`, which would throw the keyboard's focus away at the last page.
    previous.ariaDisabled = String(page === 0);
    next.ariaDisabled = String(page === pages - 1);
  }

  filter.addEventListener("change", () => show(0));
  search.addEventListener("input", () => show(0));
  section.addEventListener("print-all", () => show(0, rows.length));
  section.addEventListener("print-done", () => show(0));
  show(0);
  if (rows.length > 10)
    section.append(
      element("div", "toolbar", filter, search, position, element("div", "pager", previous, next)),
    );
  section.append(holder);
  return section;
}

/** @param {import("../verify.mjs").Name} name @param {import("../verify.mjs").Opened} opened */
export function nameLabel(name, opened) {
  return name === null ? null : (nameOf(name, opened) ?? "(hidden)");
}

/** @param {import("../verify.mjs").Run} run @param {string[]} allow @returns {Row[]} */
function rowsOf({ version, header, calls, opened }, allow) {
  const nanoseconds = (/** @type {string} */ time) =>
    BigInt(Date.parse(`${time.slice(0, 16)}Z`)) * 1_000_000n +
    BigInt(time.slice(17, 29).replace(".", ""));
  const zero = nanoseconds(calls[0].started_at);
  const offset = (/** @type {string} */ time) => Number(nanoseconds(time) - zero) / 1e6;
  const onRunList = header?.allowed_tools ? matcher(header.allowed_tools, opened) : null;
  const onOwnList = allow.length > 0 ? matcher(allow, opened) : null;
  const needsApproval = header?.approval_required
    ? matcher(header.approval_required, opened)
    : null;

  const tied = unordered(calls);
  let busyUntil = "";
  return calls.map((call, i) => {
    const didRun = ran(call, header);
    const heldToList = version === 1 || call.tool !== null;
    const nextStart = calls[i + 1]?.started_at ?? call.ended_at;
    const overlaps = call.started_at < busyUntil || nextStart < call.ended_at;
    if (call.ended_at > busyUntil) busyUntil = call.ended_at;
    const gravity = didRun ? "bad" : "warn";
    /** @type {(Flag | false | undefined)[]} */
    const flags = [
      call.outcome === "error" && !didRun ? FAILED_OR_REFUSED : OUTCOMES[call.outcome],
      ranAfterRefusal(call) && { text: "Ran after refusal", tone: "bad" },
      call.approved === false &&
        !isOkOrError(call) && { text: "Refused by a person", tone: "warn" },
      call.approved === true && { text: "Approved", tone: "good" },
      call.approved === null &&
        isOkOrError(call) &&
        needsApproval?.(call) && { text: "No approval recorded", tone: "warn" },
      heldToList && onRunList?.(call) === false && { text: "Unlisted tool", tone: gravity },
      onOwnList?.(call) === false && { text: "Not on your list", tone: gravity },
      call.source === "provider" && { text: "Handled by the model's provider", tone: "info" },
      tied.has(call) && { text: "Order not proven", tone: "info" },
      overlaps && { text: "Overlaps", tone: "info" },
      Object.values(call).some((value) => opened.has(/** @type {any} */ (value))) && {
        text: "Opened",
        tone: "info",
      },
    ];
    return {
      call,
      start: offset(call.started_at),
      end: offset(call.ended_at),
      flags: flags.filter((flag) => !!flag),
    };
  });
}

/** @param {Row[]} rows */
function filterOf(rows) {
  const counts = new Map();
  for (const { text } of rows.flatMap((row) => row.flags))
    counts.set(text, (counts.get(text) ?? 0) + 1);
  const options = [...counts].map(([text, count]) => new Option(`${text} (${count})`, text));
  const select = element("select", "", new Option("All calls", ""), options);
  select.ariaLabel = "Which calls to show";
  return select;
}

/** The timeline spans the rows that are shown. @param {Row[]} rows @param {import("../verify.mjs").Run} run */
function tableOf(rows, run) {
  const from = rows.reduce((least, row) => Math.min(least, row.start), Infinity);
  const to = rows.reduce((most, row) => Math.max(most, row.start, row.end), -Infinity);
  const percent = (/** @type {number} */ span) => `${(100 * span) / (to - from || 1)}%`;
  const axis = element(
    "span",
    "axis",
    element("span", "", duration(from)),
    "Timeline",
    element("span", "", duration(to)),
  );
  const titles = ["#", "Tool", "Outcome", "Took", axis].map((title) => element("th", "", title));

  const bodies = rows.map(({ call, start, end, flags }) => {
    const tone = ["bad", "warn"].find((worst) => flags.some((flag) => flag.tone === worst)) ?? "";
    const bar = element("span", `bar ${tone}`);
    bar.style.left = percent(start - from);
    bar.style.width = percent(Math.max(0, end - start));
    const track = element("span", "track", bar);
    Object.assign(track, { role: "img", ariaLabel: `Starts at ${duration(start)}` });

    const details = element("td", "", openedValues(call, run.opened));
    details.colSpan = 5;
    const toggle = button(toolLabel(call, run.opened), () => {
      const record = details.querySelector(".record");
      if (record) record.remove();
      else details.append(recordOf(call, run.opened));
      toggle.ariaExpanded = String(!record);
    });
    toggle.ariaExpanded = "false";
    const badges = flags
      .filter(({ text }) => text !== "Opened")
      .map((flag) => element("span", `flag ${flag.tone}`, flag.text));
    const cells = [
      element("td", "seq", String(call.seq)),
      element("td", "tool", toggle, element("small", "", nameLabel(call.server, run.opened))),
      element("td", "outcome", call.outcome === "ok" && element("span", "ran", "Ran"), badges),
      element("td", "took", duration(end - start)),
      element("td", "when", track),
    ];
    return element("tbody", tone, element("tr", "call", cells), element("tr", "details", details));
  });
  return element("table", "", element("thead", "", element("tr", "", titles)), bodies);
}

/** @param {import("../verify.mjs").Call} call @param {import("../verify.mjs").Opened} opened */
function openedValues(call, opened) {
  /** @type {[string, Node][]} */
  const values = [];
  const fields = /** @type {const} */ (["arguments", "result", "error", "approver", "definition"]);
  for (const field of fields) {
    const sealed = call[field];
    if (!sealed || !opened.has(sealed)) continue;
    const value = opened.get(sealed);
    const compact = JSON.stringify(value);
    const json = compact.length > 60 ? JSON.stringify(value, null, 2) : compact;
    const label = `Opened ${field}${sealed.form === "bytes" ? " (base64)" : ""}`;
    values.push([label, block(sealed.form === "json" ? json : value)]);
  }
  return values.length > 0 && facts("opened", values);
}

/** @param {import("../verify.mjs").Call} call @param {import("../verify.mjs").Opened} opened */
function recordOf(call, opened) {
  const seal = (/** @type {import("../verify.mjs").Commitment | null} */ value) =>
    value ? `sealed as ${value.sha256}` : "not captured";
  return facts("record", [
    ["Started", call.started_at],
    ["Ended", call.ended_at],
    ["Agent", nameLabel(call.agent, opened)],
    ["Call id", nameLabel(call.call_id, opened)],
    ["Arguments", seal(call.arguments)],
    ["Result", seal(call.result)],
    ["Error", call.error && seal(call.error)],
    ["Decided by", call.approver && seal(call.approver)],
    ["Tool's definition", call.definition && seal(call.definition)],
    ["Outcome rests on", SOURCES[call.source]],
    ["Spans", call.span_ids.join(", ")],
  ]);
}

/** @param {number} milliseconds */
function duration(milliseconds) {
  /** @type {[string, number][]} */
  const units = [
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ];
  const [unit, size] = units.find(([, size]) => Math.abs(milliseconds) >= size) ?? ["ms", 1];
  return `${Number((milliseconds / size).toPrecision(3))} ${unit}`;
}
