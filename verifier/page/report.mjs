// Says in plain words what a report, or a comparison of revisions, found.

import {
  HEADINGS,
  LIMITS,
  PART_ONLY,
  UNSAFE,
  asText,
  coverageOf,
  describeBlindSpots,
  describeCoverage,
  explain,
  isRecorded,
  judgement,
  toolLabel,
} from "../verify.mjs";
import { callsSection, nameLabel } from "./calls.mjs";
import { bullets, counted, element, facts } from "./dom.mjs";

/** @typedef {{ id: string, found: import("../verify.mjs").Report[] }} Continuation */

const NOT_SHOWN = "Nothing in it is shown, because none of it can be relied on.";

const ADVICE = {
  confirmed: "It has not changed since it was signed.",
  unconfirmed:
    "Anyone could have made this. Add the issuer's key before you rely on anything below.",
  altered: `${NOT_SHOWN} Ask the issuer for the original.`,
  expired: "Its contents are not shown, because the issuer no longer stands by it.",
  "wrong-key": `${NOT_SHOWN} If the issuer changed keys, get the new one by a route that you trust.`,
  short: "The evidence itself is intact.",
  unreadable: "Nothing was checked.",
};

const VERDICTS = new Map([
  ["safe", { title: "Safe", tone: "good", text: "The recorded calls kept to the run's rules." }],
  ["uncertain", { title: "Uncertain", tone: "warn", text: "The record leaves room for doubt." }],
  ["unsafe", { title: "Unsafe", tone: "bad", text: "The record shows that a rule was broken." }],
]);

/** @type {Record<string, string>} */
const CONFIDENCE = {
  high: "High: a count or a gateway confirms the list of calls",
  moderate: "Moderate: no count or gateway confirms the list of calls",
  low: "Low: the record has gaps",
};

/**
 * @param {import("./files.mjs").Result} result
 * @param {{ allow: string[], disputed: boolean, continuations: Continuation[], keyFile?: string }}
 *   context `disputed` marks a revision whose comparison with the one before raised an alarm.
 */
export function reportArticle({ names, report }, { allow, disputed, continuations, keyFile }) {
  const { evidence, issuerConfirmed } = report;
  const article = element(
    "article",
    report.status === 0 && !disputed ? "" : "doubted",
    element("p", "source", names.join(" + ")),
    element(
      "div",
      "findings",
      findingCard(report, allow, keyFile),
      evidence && verdictCard(evidence, issuerConfirmed, continuations),
    ),
  );
  article.dataset.finding = report.finding;
  if (!evidence) return article;

  article.append(aboutRun(evidence));
  if (evidence.run) article.append(scopeOf(evidence.run), callsSection(evidence.run, allow));
  const limits = element(
    "section",
    "",
    element("h3", "", "What this evidence cannot show"),
    bullets("", LIMITS),
  );
  const notes = element(
    "section",
    "",
    element("h3", "", "How far this check goes"),
    bullets("", evidence.notes),
  );
  article.append(
    element("div", "limits", evidence.run && limits, notes),
    identifiers(evidence, report.signer),
  );
  return article;
}

/** @param {import("../verify.mjs").Comparison} comparison */
export function comparisonArticle(comparison) {
  const {
    earlier,
    later,
    alarm,
    wrongSupersedes,
    vanished,
    verdict,
    added,
    changed,
    headerFields,
  } = comparison;
  /** @type {(call: import("../verify.mjs").Call, run: import("../verify.mjs").Run) => string} */
  const label = (call, run) =>
    `call ${call.seq} of revision ${run.params.revision}, ${toolLabel(call, run.opened)}`;
  const changes = [
    ...vanished.map((call) => `Vanished: ${label(call, earlier)}`),
    ...(verdict ? [`Changed: the verdict, from ${verdict.from} to ${verdict.to}`] : []),
    ...added.map((call) => `Added: ${label(call, later)}`),
    ...changed.map(({ call, fields }) => `Changed: ${label(call, later)} (${fields.join(", ")})`),
    ...headerFields.map((field) => `Changed: the run's ${field}`),
  ];
  const list = bullets("changes", changes);
  list.tabIndex = 0;
  const faults = [
    vanished.length > 0 && {
      title: `${counted(vanished.length, "call")} vanished`,
      advice: "A later revision may add to the record, but must not drop a call.",
    },
    wrongSupersedes && {
      title: "the revisions do not fit together",
      advice: `The later one claims to replace the receipt ${later.header?.supersedes}, which is not the earlier one's.`,
    },
  ].filter((fault) => !!fault);
  const advice = `${faults.map((fault) => fault.advice).join(" ")} Ask the issuer why.`;
  return element(
    "article",
    "comparison",
    element("p", "source", `Run ${later.params.run_id}`),
    card(
      alarm ? "alarm" : "plain",
      `Revision ${earlier.params.revision} to ${later.params.revision}`,
      alarm
        ? `Alarm: ${faults.map((fault) => fault.title).join(", and ")}`
        : `${counted(changes.length, "change")}, and no call vanished`,
      alarm && element("p", "", advice),
      changes.length > 0 && list,
    ),
  );
}

/** @param {string} tone @param {string} topic @param {string} title @param {import("./dom.mjs").Child[]} body */
function card(tone, topic, title, ...body) {
  const mark = element("span", "mark");
  mark.ariaHidden = "true";
  const text = element("div", "", element("p", "topic", topic), element("h2", "", title), body);
  return element("section", `card ${tone}`, mark, text);
}

/** @param {import("../verify.mjs").Report} report @param {string[]} allow @param {string} [keyFile] */
function findingCard({ finding, status, problem, signer, issuerConfirmed }, allow, keyFile) {
  const paragraphs = [
    problem && `${problem[0].toUpperCase()}${problem.slice(1)}.`,
    ADVICE[finding],
    keyFile && `The signer's key is the one in ${keyFile}.`,
    finding === "short" && !issuerConfirmed && ADVICE.unconfirmed,
    finding === "wrong-key" && `Its key has the SHA-256 ${signer}.`,
    finding === "confirmed" && allow.length > 0 && "No recorded call ran a tool outside your list.",
  ];
  const tone = ["good", "alarm", "plain", "doubt"][status];
  return card(
    tone,
    "The evidence",
    HEADINGS[finding],
    ...paragraphs.map((text) => text && element("p", "", text)),
  );
}

/** Without a confirmed issuer the verdict is a claim, and never looks like success.
 * @param {import("../verify.mjs").Evidence} evidence @param {boolean} confirmed
 * @param {Continuation[]} continuations */
function verdictCard(evidence, confirmed, continuations) {
  const { run } = evidence;
  const judged = judgement(evidence);
  const verdict = VERDICTS.get(judged.verdict);
  const safe = judged.verdict === "safe";
  const partial = continuations.length > 0;
  const title =
    (verdict?.title ?? asText(judged.verdict)) + (safe && partial ? ", for this part only" : "");
  const unchecked = safe && run?.header && coverageOf(run.header).length === 0;
  // Version 1 could call a run safe that has no calls, although nothing could have shown one.
  const baseless = unchecked && run?.calls.length === 0;
  const reasons = judged.codes
    .map(asText)
    .sort((a, b) => Number(UNSAFE.includes(b)) - Number(UNSAFE.includes(a)))
    .map((code) => [explain(code), " ", element("code", "", code)]);
  const tone = verdict && (confirmed || verdict.tone === "bad") ? verdict.tone : "plain";
  return card(
    baseless ? "plain" : tone,
    run?.header ? "The verdict" : "The issuer's verdict",
    confirmed ? title : `Claims to be ${title.toLowerCase()}`,
    run &&
      element(
        "p",
        "",
        confirmed ? verdict?.text : "This means nothing until you know who signed it.",
      ),
    unchecked && element("p", "", "Nothing could show whether every call was recorded."),
    reasons.length > 0 && bullets("", reasons),
    partial && element("p", "", `${PART_ONLY} It goes on in:`),
    partial && bullets("continuations", continuations.map(continuationItem)),
  );
}

/** @param {Continuation} continuation */
function continuationItem({ id, found }) {
  const evidence = found[0]?.evidence;
  const state = evidence
    ? `whose own verdict is ${judgement(evidence).verdict}`
    : "whose whole record is not among your files";
  return ["Run ", element("code", "", id), `, ${state}`];
}

/** The run's coverage and blind spots. @param {import("../verify.mjs").Run} run */
function scopeOf(run) {
  /** @type {(title: string, sentences: string[]) => HTMLElement | false} */
  const section = (title, sentences) =>
    sentences.length > 0 &&
    element("section", "", element("h3", "", title), bullets("", sentences));
  return element(
    "div",
    "scope",
    section("Whether the list of calls is complete", describeCoverage(run)),
    section("What could not be recorded", describeBlindSpots(run)),
  );
}

/** @param {import("../verify.mjs").Evidence} evidence */
function aboutRun({ receipt, run }) {
  const { payload } = receipt;
  const confidence = isRecorded(receipt) ? "Low: self-reported" : CONFIDENCE[payload.confidence];
  const header = run?.header;
  /** @param {import("../verify.mjs").ToolList} list */
  const tools = (list) => {
    if (list === null) return "No list";
    const entries = Array.isArray(list) ? list : run?.opened.get(list);
    return entries ? entries.join(", ") || "None" : "(hidden)";
  };
  const declared = header?.allowed_tools_source === "declared";
  return facts("about", [
    ["Issuer's own name", asText(payload.issuer)],
    ["Client", header?.client],
    [
      "Policy",
      header?.policy &&
        `${header.policy.name}, as it stood since ${readableTime(header.policy.since)}`,
    ],
    ["On behalf of", run?.header?.user && userLabel(run.header.user, run.opened)],
    ["Service", header && nameLabel(header.service, run.opened)],
    ["Subject", !run && asText(payload.subject?.name)],
    ["Sealed", readableTime(payload.issuedAt) + (run ? `, revision ${run.params.revision}` : "")],
    [
      declared ? "Tools the application declared" : "Allowed tools",
      header && tools(header.allowed_tools),
    ],
    ["Tools that need approval", header && tools(header.approval_required)],
    ["Confidence", run ? confidence : asText(payload.confidence)],
  ]);
}

/** @param {import("../verify.mjs").Commitment} user @param {import("../verify.mjs").Opened} opened */
function userLabel(user, opened) {
  if (!opened.has(user)) return "(hidden)";
  return asText(opened.get(user)) + (user.form === "bytes" ? " (base64)" : "");
}

/** @param {import("../verify.mjs").Evidence} evidence @param {string | null} signer */
function identifiers({ receipt: { payload }, run, checkpoint }, signer) {
  return facts("record", [
    ["Run", run?.params.run_id],
    ["Conversation", run?.header?.conversation],
    ["First call shown", run?.calls[0] && readableTime(run.calls[0].started_at)],
    ["Receipt", `${asText(payload.id)}, valid until ${readableTime(payload.expiresAt)}`],
    ["Supersedes", run?.header?.supersedes],
    ["Key (SHA-256)", signer],
    [
      "Ledger",
      checkpoint && `${checkpoint.origin}, entry ${checkpoint.index + 1n} of ${checkpoint.size}`,
    ],
  ]);
}

/** @param {unknown} time */
function readableTime(time) {
  return asText(time).replace(/^([\d-]{10})T([\d:]{8})(\.\d+)?Z$/, "$1 $2 UTC");
}
