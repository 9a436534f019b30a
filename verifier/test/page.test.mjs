import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";

import axe from "axe-core";
import { chromium } from "playwright-core";

import { buildPage } from "../build.mjs";
import { judged } from "./examples.mjs";
import {
  ISSUER,
  ORIGIN,
  bundleOf,
  commit,
  cosign,
  draft,
  keyOf,
  recorded,
  runId,
  timeAt,
  verdictOf,
  verifierKey,
} from "./issuer.mjs";
import {
  EXPECTED,
  ROOT,
  examplePath,
  realRuns,
  run,
  saved,
  scratch,
  spanseal,
  vectorPath,
} from "./support.mjs";

const PAGE = join(ROOT, "verifier/verify.html");
const GREEN = "rgb(20, 101, 58)";
const key = saved("issuer.pem", ISSUER.pem);
const sound = saved("sound.json", bundleOf({ calls: [{ approved: true }, {}] }));
let browser;

before(async () => {
  browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? run("which", ["chromium"]).stdout.trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
});
after(() => browser.close());

/** Opens the page from file://, and fails the test on any request, script error or CSP report. */
function pageTest(name, body, path = () => PAGE) {
  test(name, async () => {
    const page = await browser.newPage();
    page.setDefaultTimeout(120_000);
    await page.goto(pathToFileURL(path()).href);
    const faults = [];
    page.on("request", (request) => faults.push(request.url()));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => faults.push(message.text()));
    await body(page);
    assert.deepEqual(faults, []);
    await page.close();
  });
}

const settled = (page) =>
  page.waitForSelector('#results[aria-busy="false"]', { state: "attached" });
const texts = (page, selector) => page.locator(selector).allInnerTexts();
const findings = (page) =>
  page.$$eval("[data-finding]", (nodes) => nodes.map((node) => node.dataset.finding));
const showsGreen = (page) =>
  page.$$eval(
    "#results *",
    (nodes, green) => nodes.some((node) => getComputedStyle(node).color === green),
    GREEN,
  );

async function add(page, picker, ...paths) {
  const count = await page.locator(".files li").count();
  await page.setInputFiles(picker, paths);
  await page
    .locator(".files li")
    .nth(count + paths.length - 1)
    .waitFor();
  await settled(page);
}

test("verify.html is current, and has one place for evidence", () => {
  const page = readFileSync(PAGE, "utf8");
  assert.ok(page === buildPage(), "run `npm run build` in verifier/");
  assert.equal(page.split('<script type="application/json" id="embedded">null</script>').length, 2);
  assert.match(page, /Content-Security-Policy" content="default-src 'none'; script-src 'sha256-/);
});

pageTest("only a confirmed issuer looks like success", async (page) => {
  await add(page, "#evidence", sound);
  assert.deepEqual(await texts(page, ".card h2"), [
    "Intact, issuer not confirmed",
    "Claims to be safe",
  ]);
  assert.equal(await showsGreen(page), false);
  assert.equal(await page.isVisible("#from-issuer"), false);

  await add(page, "#key", vectorPath("issuer.pem"));
  assert.deepEqual(await texts(page, ".card h2"), ["Signed by another key"]);
  assert.deepEqual(await texts(page, ".call"), []);

  await add(page, "#key", saved("right.txt", ISSUER.pem));
  assert.deepEqual(await texts(page, ".card h2"), ["Intact, issuer confirmed", "Safe"]);
  assert.match(await page.innerText(".findings"), /the one in right\.txt/);
  assert.equal(await showsGreen(page), true);
});

pageTest("every vector gets its status, and unsound ones show nothing", async (page) => {
  await add(page, "#key", vectorPath("issuer.pem"));
  const allowed = [["confirmed"], ["altered", "expired", "wrong-key"], ["unreadable"]];
  for (const { name, status } of EXPECTED) {
    await add(page, "#evidence", vectorPath(name));
    assert.ok(allowed[status].includes((await findings(page)).join()), name);
    assert.equal(await page.locator(".about").count(), status === 0 ? 1 : 0, name);
    await page.locator("#evidence-files button").press("Enter");
  }
});

pageTest("a manifest finds its notary's receipt, and is never called safe", async (page) => {
  const { manifest, params } = bundleOf({ calls: [{}, {}] });
  const receipt = saved("notary.json", recorded(params, verdictOf([])).receipt);
  await add(page, "#evidence", saved("notarised.jsonl", manifest), receipt, key);
  assert.deepEqual(await texts(page, ".card h2"), ["Intact, issuer confirmed", "Uncertain"]);
  assert.match(await page.innerText(".findings"), /saw none of it\. record\.self_reported/);
  assert.match(await page.innerText(".about"), /self-reported/);
  assert.equal(await page.locator(".call").count(), 2);

  await add(page, "#evidence", saved("other.jsonl", bundleOf({ calls: [{}] }).manifest));
  assert.deepEqual((await findings(page)).sort(), ["altered", "confirmed"]);
});

pageTest("a key slipped in among the evidence confirms nothing", async (page) => {
  await add(page, "#evidence", sound, saved("disclosure.json", ISSUER.pem));
  assert.deepEqual(await findings(page), ["unreadable", "unconfirmed"]);
});

pageTest("files can be dropped, and a key pasted", async (page) => {
  await page.evaluate(
    ([bundle, pem]) => {
      const [dataTransfer, clipboardData] = [new DataTransfer(), new DataTransfer()];
      dataTransfer.items.add(new File([bundle], "run.json"));
      clipboardData.setData("text", pem);
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
      document.body.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
    },
    [readFileSync(sound, "utf8"), ISSUER.pem],
  );
  await page.waitForSelector("[data-finding=confirmed]");
});

pageTest("calls that matter stand out, also against the client's own list", async (page) => {
  const calls = [
    { ended_at: timeAt(1200) },
    { outcome: "error" },
    { tool: "issue_refund", approved: true },
    { tool: "issue_refund", approved: false, outcome: "denied" },
    { tool: "drop_table" },
  ];
  const flags = async () => (await texts(page, ".outcome")).map((text) => text.replace(/\s+/g, ""));
  await add(
    page,
    "#evidence",
    saved("flags.json", bundleOf({ calls, payload: verdictOf(["policy.unlisted_tool"]) })),
    key,
  );
  assert.deepEqual(await flags(), [
    "RanOverlaps",
    "FailedOverlaps",
    "RanApproved",
    "DeniedRefusedbyaperson",
    "RanUnlistedtool",
  ]);
  assert.match(await page.innerText(".findings"), /Unsafe[^]*outside the run's list/);

  await page.fill("#allow", "lookup_*,\ndrop_table");
  await page.waitForSelector("[data-finding=short]");
  assert.equal((await flags())[2], "RanApprovedNotonyourlist");
  assert.equal(await showsGreen(page), false);
});

pageTest("a disclosure opens beside its call, and markup stays text", async (page) => {
  const markup = `<img src=x onerror="console.log(1)"></pre></script><b>\u202egnp.exe`;
  const shown = markup.replace("\u202e", "\\u{202e}");
  const [tool, result] = [commit(`lookup_${markup}`, "text"), commit(markup, "text")];
  const parts = {
    calls: [{}, { tool: tool.sealed, result: result.sealed }],
    header: { client: markup, policy: { name: markup, since: timeAt(0) } },
    payload: { issuer: markup },
  };
  const opening = bundleOf(
    { ...parts, disclosures: [tool.open(2, "tool"), result.open(2, "result")] },
    { only: [2] },
  );
  await add(page, "#evidence", saved("<b>whole.json", bundleOf(parts)), key);
  assert.deepEqual(await texts(page, ".tool button"), ["lookup_order", "(hidden)"]);

  await add(page, "#evidence", saved("opening.json", opening));
  assert.deepEqual(await findings(page), ["confirmed"]);
  assert.deepEqual(await texts(page, ".tool button"), ["lookup_order", `lookup_${shown}`]);
  assert.deepEqual(await texts(page, "tbody:nth-of-type(2) pre"), [shown]);
  assert.equal((await texts(page, ".about dd"))[0], shown);
  assert.equal(await page.locator("main :is(img, b, script)").count(), 0);

  opening.disclosures[1].canonical = '"forged"';
  await add(page, "#evidence", saved("forged.json", opening));
  assert.deepEqual(await findings(page), ["altered", "confirmed"]);
  assert.deepEqual(await texts(page, "pre"), [shown]);
});

pageTest("a vanished call is an alarm", async (page) => {
  const header = { revision: 2, supersedes: draft().payload.id };
  await add(page, "#evidence", sound, saved("second.json", bundleOf({ header })), key);
  assert.match(
    await page.innerText(".comparison .alarm"),
    /1 call vanished[^]*call 2 of revision 1[^]*\(approved\)/,
  );
  assert.equal(await page.locator(".doubted").count(), 1);
});

pageTest("a wrong supersedes is an alarm, and a changed verdict is shown", async (page) => {
  const header = { revision: 2, supersedes: `rcpt_${"0".repeat(32)}` };
  const later = bundleOf(judged(["capture.sampled"], { calls: [{ approved: true }, {}], header }));
  await add(page, "#evidence", sound, saved("stray.json", later), key);
  assert.match(
    await page.innerText(".comparison .alarm"),
    /do not fit together[^]*verdict, from safe to uncertain/,
  );
  assert.doesNotMatch(await page.innerText("#summary"), /vanished/);
});

pageTest(
  "a run that goes on is safe in part, and meets a list only with the rest",
  async (page) => {
    await add(page, "#evidence", examplePath("continued.json"), key);
    assert.deepEqual(await texts(page, ".card h2"), [
      "Intact, issuer confirmed",
      "Safe, for this part only",
    ]);
    assert.deepEqual(await texts(page, ".continuations li"), [
      `Run ${runId(2)}, whose whole record is not among your files`,
    ]);

    await page.fill("#allow", "issue_refund");
    await page.waitForSelector("[data-finding=short]");
    assert.match(await page.innerText(".alarm"), new RegExp(runId(2)));
    assert.equal(await showsGreen(page), false);

    await add(page, "#evidence", examplePath("continuation.json"));
    assert.deepEqual(await findings(page), ["confirmed", "confirmed"]);
    assert.match(await page.innerText(".continuations"), /own verdict is safe/);
  },
);

pageTest("it says whose run it is, and how far the record reaches", async (page) => {
  await add(page, "#evidence", examplePath("with-disclosures.json"), key);
  assert.match(
    await page.innerText(".about"),
    /Client\s+shop\s+Policy\s+shop-support, .*2027-01-01[^]*4711/,
  );
  assert.match(await page.innerText(".scope"), /what the model asked for[^]*Failures were not/);
  assert.match(await page.innerText("article > .record"), /Conversation\s+c0c0/);
  assert.deepEqual(await texts(page, ".flag"), [
    "Handled by the model's provider",
    "Order not proven",
    "Overlaps",
    "Order not proven",
    "Overlaps",
    "Approved",
  ]);
  assert.deepEqual(await texts(page, ".opened dt"), ["Opened approver", "Opened definition"]);
});

pageTest("a call is marked as a breach only where the rules find one", async (page) => {
  const expected = {
    "refusal-ignored.json": ["Ran after refusal"],
    "failed-or-refused.json": ["Failed or refused", "Unlisted tool"],
    "tool-unnamed.json": [],
  };
  for (const [name, flags] of Object.entries(expected)) {
    await add(page, "#evidence", examplePath(name));
    assert.deepEqual(await texts(page, ".flag"), flags);
    assert.equal(await page.locator(".flag.bad").count(), name === "refusal-ignored.json" ? 1 : 0);
    await page.locator("#evidence-files button").press("Enter");
  }
});

pageTest(
  "an empty run of version 1 that nothing could check has no green verdict",
  async (page) => {
    await add(page, "#evidence", saved("empty.json", bundleOf({ version: 1, calls: [] })), key);
    assert.match(
      await page.innerText(".card.plain"),
      /Safe[^]*Nothing could show whether every call/,
    );
    assert.match(await page.innerText(".scope"), /calls may be missing/);
  },
);

pageTest("a manifest is paired with its receipt", async (page) => {
  const { manifest, receipt } = bundleOf();
  await add(page, "#evidence", saved("run.jsonl", manifest), saved("receipt.json", receipt), key);
  assert.deepEqual(await findings(page), ["confirmed"]);
  await add(page, "#evidence", saved("resaved.jsonl", manifest.replaceAll("\n", "\r\n")));
  assert.match(await page.innerText("[data-finding=altered]"), /CRLF/);
});

pageTest("a witness policy is applied", async (page) => {
  const witness = keyOf(1);
  const policy = `log ${verifierKey(ORIGIN, 1, ISSUER)}\nwitness w ${verifierKey("w.example", 4, witness)}\nquorum w\n`;
  await add(page, "#key", key, saved("policy", policy));
  await add(page, "#evidence", saved("alone.json", bundleOf()));
  assert.deepEqual(await findings(page), ["short"]);
  await add(page, "#evidence", saved("cosigned.json", cosign(bundleOf(), "w.example", witness)));
  assert.deepEqual(await findings(page), ["confirmed"]);
  assert.match(await page.innerText(".limits"), /cosigned by w\.example/);
});

pageTest("10,000 calls are paged and filtered by keyboard, and all of them print", async (page) => {
  const calls = Array.from({ length: 10_000 }, (_, i) => (i === 9876 ? { outcome: "error" } : {}));
  await add(page, "#evidence", saved("large.json", bundleOf({ calls })), key);
  assert.equal(await page.locator(".call").count(), 100);
  await page.locator(".pager button").last().press("Enter");
  assert.equal((await texts(page, ".seq"))[0], "101");
  const printed = await page.evaluate(() => {
    dispatchEvent(new Event("beforeprint"));
    const count = document.querySelectorAll(".call").length;
    dispatchEvent(new Event("afterprint"));
    return count;
  });
  assert.equal(printed, 10_000);
  await page.locator("select").press("ArrowDown");
  assert.deepEqual(await texts(page, ".seq"), ["9877"]);
  await page.locator(".tool button").press("Space");
  assert.match(await page.innerText(".details"), /call_9877/);
});

pageTest("it passes axe and fits a phone", async (page) => {
  const files = [
    "with-disclosures.json",
    "unsafe-run.json",
    "line-edited.json",
    "duplicate-key.json",
  ];
  await add(
    page,
    "#evidence",
    ...files.map(vectorPath),
    examplePath("continued.json"),
    examplePath("whole-run.json"),
  );
  await page.evaluate(axe.source);
  for (const width of [1200, 340]) {
    if (width === 340) await add(page, "#key", vectorPath("issuer.pem"), key);
    await page.setViewportSize({ width, height: 800 });
    const { violations } = await page.evaluate("axe.run({ preload: false })");
    assert.deepEqual(
      violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`),
      [],
    );
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
  }
});

pageTest(
  "the page of `spanseal export --html` shows its run, and is no check by itself",
  async (page) => {
    await settled(page);
    assert.match(await page.innerText("#from-issuer"), /a convenience, not a check/);
    assert.deepEqual(await findings(page), ["unconfirmed"]);
    const { bundles, keyPath } = realRuns();
    await add(page, "#key", keyPath);
    assert.deepEqual(await findings(page), ["confirmed"]);
    assert.equal(await page.locator(".call").count(), bundles[0].params.call_count);

    const [download] = await Promise.all([
      page.waitForEvent("download"),
      page.click("text=/^Save$/"),
    ]);
    assert.equal(spanseal("verify", await download.path(), "--key", keyPath).status, 0);
  },
  () => {
    const { bundles, data } = realRuns();
    const out = join(scratch, "export.html");
    const result = spanseal(
      "export",
      bundles[0].params.run_id,
      "--data",
      data,
      "--html",
      "--out",
      out,
    );
    assert.equal(result.status, 0, result.stderr);
    return out;
  },
);
