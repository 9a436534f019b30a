import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";

import { verify, verifyFile, verifyManifest } from "../verify.mjs";
import { EXAMPLES, FILES, FOLDER } from "./examples.mjs";
import {
  ISSUER,
  ORIGIN,
  SMALL_ORDER_KEYS,
  bundleOf,
  canonical,
  commit,
  cosign,
  keyOf,
  ledgerProof,
  malleated,
  receiptOver,
  sha256,
  signReceipt,
  verdictOf,
  verifierKey,
} from "./issuer.mjs";
import { EXPECTED, ROOT, vector } from "./support.mjs";

const expiresAt = "2099-01-01T00:00:00Z";

/** Asserts the status and, since a file can fail for the wrong reason, the cause. */
async function expect(input, status, cause, options = {}) {
  const report = await verifyFile(input, { keys: ISSUER.pem, ...options });
  assert.equal(report.status, status, report.problem ?? "it was accepted");
  if (cause) assert.match(report.problem ?? report.evidence.notes.join("\n"), cause);
  return report;
}

describe("vectors", () => {
  for (const { name, status } of EXPECTED) {
    test(name, async () => {
      const report = await expect(vector(name), status, null, { keys: vector("issuer.pem") });
      assert.equal(report.evidence !== null, status === 0);
      if (status === 0) await expect(vector(name), 3, null, { keys: [] });
    });
  }
});

describe("examples of version 2", () => {
  for (const { name, status, cause, text } of EXAMPLES)
    test(name, () => expect(text, status, cause));

  test("the folder is current", () => {
    const stored = readdirSync(FOLDER).map((name) => [
      name,
      readFileSync(new URL(name, FOLDER), "utf8"),
    ]);
    assert.deepEqual(
      Object.fromEntries(stored),
      FILES,
      "run `node test/examples.mjs` in verifier/",
    );
  });
});

describe("receipts", () => {
  const receipt = signReceipt({ expiresAt });

  test("verify answers as the Trust Receipt format says", async () => {
    const good = { valid: true, signatureValid: true, expired: false, issuerConfirmed: true };
    const unconfirmed = { ...good, issuerConfirmed: false };
    assert.deepEqual(await verify(receipt, { keys: ISSUER.pem }), good);
    assert.deepEqual(await verify(receipt), unconfirmed);
    for (const options of [{ checkIssuer: true }, { keys: keyOf(8).pem }]) {
      assert.deepEqual(await verify(receipt, options), { ...unconfirmed, valid: false });
    }
    const late = await verify(receipt, { keys: ISSUER.pem, now: new Date(expiresAt) });
    assert.deepEqual(late, { ...good, valid: false, expired: true });
    for (const junk of [
      undefined,
      null,
      7,
      "x",
      [],
      { ...receipt, payload: { expiresAt, a: 1 } },
    ]) {
      assert.deepEqual(await verify(junk), { ...unconfirmed, valid: false, signatureValid: false });
    }
  });

  test("verifyManifest does not take a receipt for a run", async () => {
    assert.equal((await verifyManifest(receipt)).status, 2);
    assert.equal((await verifyManifest(bundleOf(), { keys: ISSUER.pem })).status, 0);
  });

  test("the older form puts integer-like keys first and leaves inner keys unsorted", async () => {
    const payload = { z: { b: 1.5, a: 2, 7: 0 }, 10: 1, 9: 2, "09": 3, expiresAt };
    const rest = `"expiresAt":"${expiresAt}","z":{"7":0,"b":1.5,"a":2}}`;
    await expect(receiptOver(`{"9":2,"10":1,"09":3,${rest}`, { payload }), 0);
    await expect(receiptOver(`{"09":3,"10":1,"9":2,${rest}`, { payload }), 1, /signature/);
  });

  test("small-order keys never verify", async () => {
    for (const key of SMALL_ORDER_KEYS) {
      for (let n = 0; n < 32; n++) {
        await expect(signReceipt({ expiresAt, n }, key), 1, /signature/, { keys: [] });
      }
    }
  });

  test("a signature has one spelling", async () => {
    await expect({ ...receipt, signature: malleated(receipt.signature) }, 1, /signature does not/);
    await expect({ ...receipt, signature: receipt.signature.replace("==", "") }, 1, /base64/);
  });

  test("numbers count by value, and must be safe integers", async () => {
    await expect(JSON.stringify(signReceipt({ expiresAt, n: 1 })).replace('"n":1', '"n":1.0e0'), 0);
    for (const n of [0.5, 2 ** 53]) await expect(signReceipt({ expiresAt, n }), 1, /number/);
  });

  test("expiresAt is an RFC 3339 time", async () => {
    await expect(signReceipt({ expiresAt: "2099-01-01t05:30:00.5+05:30" }), 0);
    for (const bad of ["2099-02-30T00:00:00Z", "2099-01-01", "2099-01-01T24:00:00Z", 5e12, null]) {
      await expect(signReceipt({ expiresAt: bad }), 1, /RFC 3339/);
    }
  });

  test("a key file may hold several keys, however it was saved", async () => {
    const keys = `\uFEFFretired:\n${keyOf(8).pem}${ISSUER.pem}`.replaceAll("\n", "\r\n");
    await expect(receipt, 0, null, { keys });
    await expect(receipt, 2, /PUBLIC KEY/, { keys: "" });
  });

  test("an envelope's params and ledger are checked", async () => {
    const { receipt, params, ledger } = bundleOf();
    await expect({ receipt, params, ledger }, 0);
    await expect({ receipt, params: { ...params, call_count: 9 }, ledger }, 1, /parameters/);
    await expect({ receipt, params, ledger: ledger.replace("index 4", "index 5") }, 1, /ledger/);
  });

  test("a recorded receipt has revision 0 in the ledger", async () => {
    const params = { revision: 3, temperature: 0.7 };
    const receipt = signReceipt({
      expiresAt,
      ruleset: { id: "spanseal:recorded", version: "1" },
      subject: { name: "rcpt_1" },
      params_sha256: sha256(canonical(params)).toString("hex"),
    });
    await expect({ receipt, params, ledger: ledgerProof(receipt, 0) }, 0, /observed nothing/);
    await expect({ receipt, params, ledger: ledgerProof(receipt, 3) }, 1, /ledger/);
  });
});

describe("files", () => {
  const text = JSON.stringify(signReceipt({ expiresAt }), null, 2);
  const withExtra = (json) => `{"extra":${json},${text.slice(1)}`;
  const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);

  test("a BOM and CRLF around the JSON change nothing", () =>
    expect(Buffer.from(`\uFEFF${text.replaceAll("\n", "\r\n")}`), 0));

  test("what cannot be understood is status 2", async () => {
    await expect(Buffer.from(`\uFEFF${text}`, "utf16le"), 2, /not UTF-8/);
    await expect(text.slice(0, -1), 2, /not JSON/);
    await expect("[]", 2, /not a JSON object/);
    await expect(withExtra(String.raw`{"a":1,"\u0061":1}`), 2, /twice/);
    await expect(withExtra(String.raw`"\ud800"`), 2, /surrogate/);
    await expect(withExtra(nested(127)), 0);
    await expect(withExtra(nested(128)), 2, /deeper/);
    await expect(withExtra(nested(1e6)), 2, /deeper/);
    await expect({ ...bundleOf(), extra: 1 }, 2, /unknown key/);
    await expect(bundleOf({ header: { format: "spanseal-manifest/3" } }), 2, /format/);
  });

  test("a manifest file is checked against its receipt, and resaving is named", async () => {
    const { manifest, receipt } = bundleOf({ calls: [{}, {}] });
    await expect(manifest, 0, null, { receipt });
    await expect(manifest, 2, /--receipt/);
    await expect(manifest.replaceAll("\n", "\r\n"), 1, /CRLF/, { receipt });
    await expect(Buffer.from(`\uFEFF${manifest}`), 1, /BOM/, { receipt });
    await expect(manifest.replace("lookup_order", "lookup_other"), 1, /not the one/, { receipt });
  });
});

describe("well signed, and still unsound", () => {
  const manifest = (change) => ({ edit: { manifest: change } });
  const params = (fields) => ({ edit: { params: (old) => ({ ...old, ...fields }) } });
  const cases = [
    [/unknown key "note"/, { calls: [{ note: 1 }] }],
    [/malformed "outcome"/, { calls: [{ outcome: "fine" }] }],
    [/not numbered/, { calls: [{ seq: 2 }, { seq: 1 }] }],
    [/receipt's version/, { payload: { version: 2 } }],
    [/revision and supersedes/, { header: { revision: 2 } }],
    [/their source/, { header: { allowed_tools: null } }],
    [/call_count/, { header: { call_count: 2 } }],
    [/malformed "gaps"/, { header: { gaps: ["capture.other"] } }],
    [/shows capture.count_mismatch/, { header: { declared_calls: 2, coverage: ["count"] } }],
    [/shows capture.outcome_unknown/, { calls: [{ source: "result" }] }],
    [/leaves out capture.sampled/, { header: { gaps: ["capture.sampled"] } }],
    [/no ground/, { payload: verdictOf(["policy.unlisted_tool"]) }],
    [/verdict/, { payload: { verdict: "uncertain" } }],
    [/riskScore/, { payload: { riskScore: 1 } }],
    [/confidence/, { payload: { confidence: "high" } }],
    [/not canonical/, {}, manifest((text) => text.replace('"seq":1', '"seq":1.0'))],
    [/newline/, {}, manifest((text) => text.trimEnd())],
    [/Merkle root/, {}, params({ merkle_root: "0".repeat(64) })],
    [/another run/, {}, params({ run_id: "0".repeat(32) })],
    [/rising/, { calls: [{}, {}] }, { only: [2, 1] }],
    [/neither/, {}, { only: [] }],
    [/leaves out policy.ran_after/, { calls: [{ approved: false }] }, { only: [1] }],
    [/no commitment/, { disclosures: [commit(1).open(1, "tool")] }],
    [/no commitment/, { disclosures: [commit(1).open(2, "arguments")] }],
  ];
  for (const [cause, parts, options] of cases) {
    test(cause.source, () => expect(bundleOf(parts, options), 1, cause));
  }

  test("a disclosure must fit its form", async () => {
    const statuses = [
      ["json", '{"a":1e+21}', 0],
      ["json", '{"b":1,"a":2}', 1],
      ["json", "9007199254740993", 1],
      ["text", "1", 1],
      ["bytes", '"/w=="', 0],
      ["bytes", '"/x=="', 1],
    ];
    for (const [form, text, status] of statuses) {
      const { sealed, open } = commit(null, form, text);
      await expect(
        bundleOf({ calls: [{ result: sealed }], disclosures: [open(1, "result")] }),
        status,
      );
    }
  });
});

test("of RFC 8785's examples, only the canonical form opens a commitment", async () => {
  for (const [folder, status] of Object.entries({ output: 0, input: 1 })) {
    const path = join(ROOT, "../shared/vectors/jcs", folder);
    for (const name of readdirSync(path)) {
      const { sealed, open } = commit(null, "json", readFileSync(join(path, name), "utf8"));
      await expect(
        bundleOf({ calls: [{ result: sealed }], disclosures: [open(1, "result")] }),
        status,
      );
    }
  }
});

test("every call is proven in trees of 1 to 17 calls", async () => {
  for (let size = 1; size <= 17; size++) {
    const calls = Array(size).fill({});
    await expect(bundleOf({ calls }), 0);
    await expect(bundleOf({ calls }, { only: calls.map((_, i) => i + 1) }), 0, /issuer's word/);
  }
});

describe("ruleset", () => {
  const cases = [
    ["policy.unlisted_tool", { calls: [{ tool: "drop" }] }],
    ["policy.unlisted_tool", { version: 1, calls: [{ tool: null }] }],
    ["policy.unlisted_attempt", { calls: [{ tool: "drop", outcome: "denied" }] }],
    ["policy.ran_after_denial", { calls: [{ approved: false, outcome: "error" }] }],
    ["policy.approval_unknown", { calls: [{ tool: "issue_refund" }] }],
    ["policy.no_agreed_list", { header: { allowed_tools_source: "declared" } }],
  ];
  for (const [code, parts] of cases) {
    test(code, async () => {
      await expect(bundleOf({ ...parts, payload: verdictOf([code]) }), 0);
      await expect(bundleOf(parts), 1, new RegExp(`leaves out ${code}`));
    });
  }

  test("version 1 keeps its own rules", async () => {
    const version = 1;
    await expect(bundleOf({ version, calls: [] }), 0);
    await expect(bundleOf({ version, calls: [{ outcome: "pending" }] }), 0);
    const counted = { version, header: { declared_calls: 1 } };
    await expect(bundleOf({ ...counted, payload: { confidence: "high" } }), 0);
    await expect(bundleOf(counted), 1, /confidence/);
    const payload = verdictOf(["capture.tool_unnamed"]);
    await expect(bundleOf({ version, payload }, { only: [1] }), 1, /ruleset's codes/);
  });

  test("a user's commitment may hold any value, unless it is also a tool list's", async () => {
    const { sealed, open } = commit(7);
    const disclosures = [open(0, "user")];
    await expect(bundleOf({ header: { user: sealed }, disclosures }), 0);
    const header = { user: sealed, approval_required: sealed };
    await expect(bundleOf({ header, disclosures }), 1, /not a sorted list/);
  });

  test("hidden names leave a code open until they are disclosed", async () => {
    const [tool, list] = [commit("drop", "text"), commit(["lookup_*"])];
    const parts = { calls: [{ tool: tool.sealed }], header: { allowed_tools: list.sealed } };
    const payload = verdictOf(["policy.unlisted_tool"]);
    const disclosures = [tool.open(1, "tool"), list.open(0, "allowed_tools")];
    await expect(bundleOf(parts), 0, /Hidden names.*unlisted_tool/);
    await expect(bundleOf({ ...parts, payload }), 0, /Hidden names/);
    await expect(bundleOf({ ...parts, disclosures }), 1, /leaves out/);
    await expect(bundleOf({ ...parts, payload, disclosures }), 0, null, { allow: ["drop"] });
    await expect(bundleOf(parts), 1, /hidden/, { allow: ["drop"] });
    await expect(bundleOf(parts), 1, /hidden/, { require: "safe" });
  });
});

test("the client's requirements", async () => {
  const gaps = ["capture.outcome_unknown"];
  const calls = [
    {},
    { tool: "lookup_a", outcome: "unknown" },
    { tool: "lookup_b", outcome: "denied" },
  ];
  const bundle = bundleOf({ calls, header: { gaps }, payload: verdictOf(gaps) });
  await expect(bundle, 0, null, { allow: ["lookup_o*", "lookup_a"] });
  await expect(bundle, 1, /may have: lookup_a$/, { allow: ["lookup_order"] });
  await expect(bundle, 1, /lookup_order/, { allow: [] });
  await expect(bundle, 1, /uncertain/, { require: "safe" });
  await expect(bundleOf(), 0, null, { require: "safe" });
  await expect(bundleOf({}, { only: [1] }), 1, /whole manifest/, { require: "safe" });
});

describe("witnesses", () => {
  const [a, b, c] = [keyOf(1), keyOf(2), keyOf(3)];
  const lines = [
    "# two of three",
    `log ${verifierKey(ORIGIN, 1, ISSUER)}`,
    `witness A ${verifierKey("a.example", 4, a)} https://a.example/`,
    `witness B ${verifierKey("b.example", 4, b)}`,
    `\twitness  C ${verifierKey("c.example", 4, c)}`,
    "group either any B C",
    "group both all A either",
    "quorum both",
  ];
  const policy = `${lines.join("\n")}\n`;
  const once = cosign(bundleOf(), "a.example", a);
  const twice = cosign(once, "c.example", c);

  test("the quorum decides", async () => {
    await expect(twice, 0, /cosigned by a.example, c.example/, { policy });
    await expect(twice, 0, null, { policy: `\uFEFF${policy.replaceAll("\n", "\r\n")}` });
    await expect(twice, 0, /issuer's word/);
    await expect(once, 1, /too few/, { policy });
    await expect(cosign(once, "a.example", a, 5n), 1, /too few/, { policy });
    await expect(cosign(once, "b.example", c), 1, /too few/, { policy });
    await expect(twice.receipt, 1, /ledger proof/, { policy });
    await expect(twice, 1, /no log/, {
      policy: policy.replace(lines[1], `log ${verifierKey(ORIGIN, 1, a)}`),
    });
  });

  test("a false cosignature sinks the checkpoint", () =>
    expect(cosign(twice, "b.example", { ...b, sign: c.sign }), 1, /not valid/, { policy }));

  test("a policy that could count a witness twice, or has no one meaning, is refused", async () => {
    const faults = [
      ["any B C", "2 B B", /used twice/],
      ["any B C", "0 B C", /threshold/],
      ["any B C", "any B D", /undefined/],
      ["group either", "group A", /taken/],
      [lines[3], `witness B ${verifierKey("b.example", 4, a)}`, /repeats a key/],
      ["a.example+", "x.example+", /verifier key/],
      ["quorum both", "", /no quorum/],
      ["quorum both", "quorum both\nquorum none", /second quorum/],
    ];
    for (const [from, to, cause] of faults) {
      await expect(twice, 2, cause, { policy: policy.replace(from, to) });
    }
  });

  test("the report says that it has not checked a timestamp", () =>
    expect({ ...twice, timestamps: ["MAA="] }, 0, /timestamps were NOT checked/));
});
