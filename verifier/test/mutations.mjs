// Seeded ways to damage evidence. Each takes a sound file and returns the bytes of another.

import {
  ISSUER,
  ORIGIN,
  SMALL_ORDER_KEYS,
  canonical,
  commit,
  cosign,
  keyOf,
  ledgerProof,
  malleated,
  receiptOver,
  runId,
  seal,
  sha256,
  signReceipt,
  verdictOf,
  verifierKey,
} from "./issuer.mjs";

const WITNESSES = [1, 2, 3].map((n) => ({ name: `w${n}.example`, key: keyOf(n) }));

export const POLICY = [
  `log ${verifierKey(ORIGIN, 1, ISSUER)}`,
  ...WITNESSES.map(({ name, key }) => `witness ${name} ${verifierKey(name, 4, key)}`),
  `group most 2 ${WITNESSES.map(({ name }) => name).join(" ")}`,
  "quorum most\n",
].join("\n");

const TIMES = [
  "2099-01-01T00:00:00Z",
  "2099-01-01t00:00:00.1z",
  "2099-01-01T00:00:00.0123456789+05:30",
  "2099-01-01T00:00:00+24:00",
  "2099-01-01T00:00:00+0530",
  "2099-01-01 00:00:00Z",
  "2099-01-01T00:00Z",
  "2099-01-01T24:00:00Z",
  "2099-01-01T00:00:00",
  "2098-12-31T23:59:60Z",
  "2098-12-31T23:59:60.000000000Z",
  "2099-02-29T00:00:00.000000000Z",
  "2096-02-29T00:00:00.000000000Z",
  "2001-01-01T00:00:00.000Z",
];
const VALUES = [
  null,
  true,
  false,
  0,
  1,
  2,
  -1,
  0.5,
  50,
  2 ** 32,
  2 ** 53,
  "",
  "1",
  "é😀",
  "ok",
  "safe",
  "high",
  "policy",
  "missing",
  "text",
  "2",
  "count",
  "gateway",
  "provider",
  "pending",
  "spanseal-manifest/1",
  "spanseal-manifest/2",
  runId(7),
  [runId(7)],
  ["count"],
  ["refusals"],
  commit(1).sealed,
  [],
  ["b", "a"],
  ["a", "a"],
  ["*"],
  [1],
  {},
];
const TOKENS = [
  "1.0",
  "1e0",
  "-0",
  "01",
  "1e400",
  "9007199254740993",
  "NaN",
  '"\\ud800"',
  '"\\ud83d\\ude00"',
  '"\\u0000"',
  "[".repeat(130) + "]".repeat(130),
];
const FRAGMENTS = [
  "\n",
  "\n\n",
  "\r",
  " ",
  "\t",
  "0",
  "A",
  "=",
  "+",
  "\\",
  '"',
  ",",
  "}",
  "\0",
  "\u007f",
  "\u00a0",
  "\uFEFF",
  "—",
];
const ODD_KEYS = [
  "0",
  "7",
  "10",
  "09",
  "-1",
  "1.5",
  "4294967294",
  "4294967295",
  "a",
  "Z",
  "__proto__",
  "\uFFFF",
  "😀",
];

/** Choices that are the same for the same seed. */
export function randomOf(seed) {
  let draws = 0;
  const below = (limit) => sha256(`${seed} ${draws++}`).readUInt32BE() % limit;
  return {
    below,
    pick: (items) => items[below(items.length)],
    some: (items) => items.filter(() => below(2)),
    shuffled: (items) =>
      items
        .map((item) => [below(2 ** 32), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item),
  };
}

/** Whether each code's condition holds, in a run whose names are in clear. */
function conditions(header, calls) {
  const isNew = header.format.endsWith("2");
  const on = (entries, tool) =>
    tool !== null && entries.some((entry) => (entry === "a*" ? tool[0] === "a" : entry === tool));
  const ended = calls.filter(({ outcome }) => ["ok", "error"].includes(outcome));
  const ran = ended.filter(
    ({ outcome }) => outcome === "ok" || !header.blind_spots?.includes("refusals"),
  );
  const unlisted = calls.filter(
    ({ tool }) =>
      header.allowed_tools && !on(header.allowed_tools, tool) && !(isNew && tool === null),
  );
  return {
    "policy.unlisted_tool": unlisted.some((call) => ran.includes(call)),
    "policy.unlisted_attempt": unlisted.some((call) => !ran.includes(call)),
    "policy.ran_after_denial": ended.some(
      (call) => call.approved === false || call.refusal_ignored,
    ),
    "policy.approval_unknown": ended.some(
      ({ approved, tool }) => approved === null && on(header.approval_required, tool),
    ),
    "policy.no_agreed_list": header.allowed_tools_source !== "policy",
    "capture.root_missing": header.root === "missing",
    "capture.outcome_unknown": calls.some(
      ({ outcome, source }) => outcome === "unknown" || source === "result",
    ),
    "capture.count_mismatch": header.declared_calls === 9,
    "capture.tool_unnamed": isNew && calls.some(({ tool }) => tool === null),
    "capture.no_coverage": isNew && calls.length === 0 && header.coverage.length === 0,
    "capture.request_unmatched":
      isNew &&
      header.continued_in.length === 0 &&
      calls.some(({ outcome }) => outcome === "pending"),
    "capture.sampled": false,
    "capture.approval_unproven": false,
    "capture.call_repeated": false,
    "capture.output_unreadable": false,
    "capture.time_implausible": false,
    "capture.tool_span_unread": false,
  };
}

/** Returns the mutations by name, all drawing on one generator. */
export function mutations(seed) {
  const { below, pick, some } = randomOf(seed);
  const pretty = (value) => JSON.stringify(value, null, below(3));

  function spliced(text) {
    const at = below(text.length + 1);
    return (
      text.slice(0, at) +
      pick(["", pick(FRAGMENTS)]) +
      text.slice(at + below(2))
    ).toWellFormed();
  }

  function replacedOnce(text, pattern, replacement) {
    const match = pick([...text.matchAll(pattern)]);
    if (!match) return text;
    return (
      text.slice(0, match.index) + replacement(match[0]) + text.slice(match.index + match[0].length)
    );
  }

  /** A copy in which one value, at any depth, is replaced, changed, removed or joined by another. */
  function edited(original) {
    const copy = structuredClone(original);
    const places = [];
    (function walk(parent) {
      for (const [key, value] of Object.entries(parent)) {
        places.push([parent, key]);
        if (typeof value === "object" && value !== null) walk(value);
      }
    })(copy);
    const [parent, key] = pick(places);
    const value = parent[key];
    pick([
      () => (parent[key] = pick(VALUES)),
      () =>
        (parent[key] =
          typeof value === "string" ? pick([spliced(value), value.toUpperCase()]) : pick(VALUES)),
      () => (Array.isArray(parent) ? parent.splice(key, 1) : delete parent[key]),
      () => (Array.isArray(parent) ? parent.push(value) : (parent.extra = value)),
    ])();
    return copy;
  }

  function draftOf({ manifest, receipt, disclosures }) {
    const [header, ...calls] = manifest
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
    return structuredClone({ header, calls, payload: receipt.payload, disclosures });
  }

  /** The run under other rules, with hidden names, and with codes that are right but for a slip. */
  function rejudged(bundle) {
    const draft = { ...draftOf(bundle), disclosures: [] };
    const { header } = draft;
    const calls = (draft.calls = draft.calls.slice(0, below(8) ? 1 + below(3) : 0));
    const list = () => some(["a", "a*", "b", "c"]);
    for (const call of calls) {
      call.tool = pick(["a", "ab", "b", "d", null]);
      call.outcome = pick(["ok", "ok", "error", "denied", "pending", "unknown"]);
      call.approved = pick([null, null, true, false]);
      call.source = below(10) ? "span" : "result";
    }
    header.call_count = calls.length;
    header.declared_calls = pick([null, null, calls.length, 9]);
    header.root = pick(["local", "local", "remote", "missing"]);
    header.allowed_tools_source = pick(["policy", "policy", "declared", null]);
    header.allowed_tools = header.allowed_tools_source && list();
    header.approval_required = list();
    if (header.format.endsWith("2")) {
      const counted = (header.declared_calls !== null) === below(20) > 0;
      header.coverage = [...(counted ? ["count"] : []), ...some(["gateway", "requests"])];
      header.blind_spots = some(["content", "failures", "hosted_tools", "pauses", "refusals"]);
      header.continued_in = below(4) ? [] : [pick([runId(7), runId(7), header.run_id])];
      for (const call of calls) call.refusal_ignored = below(8) === 0;
    }

    const raised = Object.entries(conditions(header, calls));
    const slip = below(3 * raised.length);
    const codes = raised.filter(([, holds], i) => holds !== (i === slip)).map(([code]) => code);
    header.gaps = codes.filter((code) => code.startsWith("capture.")).sort();
    Object.assign(draft.payload, verdictOf(codes));
    const confirmed =
      header.declared_calls !== null || Boolean(header.coverage?.includes("gateway"));
    if (!header.gaps.length && confirmed === below(10) > 0) draft.payload.confidence = "high";

    const names = [
      [header, "allowed_tools"],
      [header, "approval_required"],
      ...calls.map((call) => [call, "tool"]),
    ];
    for (const [line, field] of below(2) ? some(names) : []) {
      if (line[field] === null) continue;
      const { sealed, open } = commit(line[field], field === "tool" ? "text" : "json");
      line[field] = sealed;
      if (below(2)) draft.disclosures.push(open(line.seq ?? 0, field));
    }
    return draft;
  }

  /** Mutations of any file, which leave its signature as it is. */
  const unsigned = {
    "flip a bit": (file) => {
      const bytes = Buffer.from(pretty(file));
      bytes[below(bytes.length)] ^= 1 << below(8);
      return bytes;
    },
    "splice text": (file) => spliced(pretty(file)),
    "edit a value": (file) => pretty(edited(file)),
    "replace a token": (file) =>
      replacedOnce(pretty(file), /(?<=[^\\]": ?)(\d+|null|"\w*")/g, () => pick(TOKENS)),
    "respell a number": (file) =>
      replacedOnce(
        pretty(file),
        /(?<=[^\\]": ?)\d+/g,
        (digits) => digits + pick([".0", "e0", "E-0", ".00000000000000000001"]),
      ),
    "duplicate a key": (file) =>
      replacedOnce(pretty(file), /(?<!\\)"\w+":/g, (key) => {
        const escaped = `"\\u00${key.charCodeAt(1).toString(16)}${key.slice(2)}`;
        return `${pick([key, escaped])}null,${key}`;
      }),
    resave: (file) =>
      pick(["", "\uFEFF", "\uFEFF\uFEFF"]) +
      pretty(file).replaceAll("\n", "\r\n") +
      pick(["", "\n", "{}"]),
  };

  /** Mutations of a whole run, most of them signed again with the test key. */
  const signed = {
    "edit the header": (bundle) => {
      const draft = draftOf(bundle);
      return seal({ ...draft, header: edited(draft.header) });
    },
    "edit a call": (bundle) => {
      const draft = draftOf(bundle);
      const at = below(draft.calls.length);
      draft.calls[at] = below(8)
        ? edited(draft.calls[at])
        : { ...draft.calls[at], ended_at: pick(TIMES) };
      return seal(draft, { only: pick([undefined, undefined, [at + 1]]) });
    },
    "splice the manifest": (bundle) => seal(draftOf(bundle), { edit: { manifest: spliced } }),
    "edit the params": (bundle) => seal(draftOf(bundle), { edit: { params: edited } }),
    "edit the payload": (bundle) => seal(draftOf(bundle), { edit: { payload: edited } }),
    "change a version": (bundle) => {
      const draft = draftOf(bundle);
      if (below(2)) draft.payload.ruleset.version = pick(["1", "2", "3", "02", ""]);
      if (below(2)) draft.header.format = `spanseal-manifest/${pick([1, 2, 3])}`;
      return seal({ ...draft, disclosures: [] }, { only: pick([undefined, [1]]) });
    },
    "judge again": (bundle) => seal(rejudged(bundle)),
    "judge again, single calls": (bundle) => {
      const draft = rejudged(bundle);
      const only = some(draft.calls.map(({ seq }) => seq));
      const disclosures = draft.disclosures.filter(({ seq }) => only.includes(seq));
      return seal({ ...draft, disclosures }, { only: below(6) ? only : only.toReversed() });
    },
    "disclose an odd value": (bundle) => {
      const draft = draftOf(bundle);
      const text = pick([
        canonical(pick(VALUES)),
        pick(TOKENS),
        pick(['"/w=="', '"/x=="', '"\\u0061"', "1e+21", "1e21", '{"a":1,"a":1}', " 1"]),
      ]);
      const { sealed, open } = commit(null, pick(["json", "text", "bytes"]), text);
      const [line, field] = pick([
        [draft.calls[0], pick(["result", "agent", "approver", "definition"])],
        [draft.header, pick(["service", "approval_required", "user"])],
      ]);
      line[field] = sealed;
      return seal({ ...draft, disclosures: Array(1 + below(2)).fill(open(line.seq ?? 0, field)) });
    },
    "cosign, and damage the proof": (bundle) => {
      let sealed = seal(draftOf(bundle));
      sealed.ledger = ledgerProof(
        sealed.receipt,
        sealed.params.revision,
        ISSUER,
        pick(["", "", "extension\n"]),
      );
      for (const { name, key } of [...some(WITNESSES), ...some(WITNESSES)])
        sealed = cosign(sealed, name, key);
      const damage = pick([
        (proof) => proof,
        spliced,
        (proof) => proof.replace("index", `extra ${pick(["AA==", "!"])}\nindex`),
        (proof) => replacedOnce(proof, /.*\n/g, (line) => pick(["", line + line])),
      ]);
      return { ...sealed, ledger: damage(sealed.ledger) };
    },
    "attach a timestamp": (bundle) => ({
      ...bundle,
      timestamps: [pick(["MAA=", spliced("MAA=")])],
    }),
    "use a small-order key": (bundle) => {
      const sealed = seal(draftOf(bundle), { key: pick(SMALL_ORDER_KEYS) });
      return pick([sealed, sealed.receipt]);
    },
    "malleate the signature": ({ receipt }) => ({
      ...receipt,
      signature: malleated(receipt.signature),
    }),
    "wrap in an envelope": (bundle) => {
      const { receipt, params, ledger } = seal(draftOf(bundle), {
        edit: { params: pick([undefined, edited]) },
      });
      const envelope = { params, ledger, superseded_by: null };
      return { receipt, ...pick([envelope, edited(envelope)]) };
    },
    "sign a bare receipt": ({ receipt: { payload } }) =>
      signReceipt(pick([edited(payload), { ...payload, expiresAt: pick(TIMES) }])),
    "sign in the older form": ({ receipt: { payload } }) => {
      // Written by hand, because JavaScript would put the file's integer-like keys in order.
      const members = (value) =>
        some(ODD_KEYS)
          .toSorted(() => below(3) - 1)
          .map((key) => `"${key}":${value()}`);
      const leaf = () =>
        pick(["1.50", "1e21", "1e-7", "-0", "12345678901234567890", '"\\u00e9"', "[]"]);
      const inner = () => pick([leaf(), `{${members(leaf)}}`]);
      const text = `{${[...members(inner), `"expiresAt":"${payload.expiresAt}"`]}}`;
      const sorted = Object.entries(JSON.parse(text)).sort(([a], [b]) => (a < b ? -1 : 1));
      const literal = `{${sorted.map(([key, value]) => `"${key}":${JSON.stringify(value)}`)}}`;
      const message = below(4) ? JSON.stringify(Object.fromEntries(sorted)) : literal;
      return JSON.stringify(receiptOver(message, { payload: "?" })).replace('"?"', text);
    },
  };
  return { unsigned, signed, pick };
}
