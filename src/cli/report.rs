//! What verified evidence shows, for a reader who is not an engineer.

use std::borrow::Cow;
use std::fmt::Write as _;

use serde_json::{Value, json};

use super::terminal::{printable, table};
use super::word;
use crate::evidence::{
    Call, Changes, Code, Header, Issuer, Ledger, ListSource, Name, Outcome, PolicyVersion, Run, Source,
    Timestamp, ToolList, Verified,
};

pub(super) const LIMITS: &str = "\
This evidence cannot show calls that the tool layer did not report, that a tool worked or an
answer is right, or that no later revision exists. The issuer's ledger shows the last.
";

/// The most groups of calls with equal starts that a report lists.
const MAX_TIES: usize = 10;

/// Labelled lines.
#[derive(Default)]
struct Sheet(String);

pub(super) fn heading(verified: &Verified) -> &'static str {
    match verified.issuer {
        Issuer::Confirmed => "INTACT, and signed by the key that you supplied",
        Issuer::Unconfirmed => {
            "ISSUER NOT CONFIRMED: it is intact, but anyone could have made it. Give the issuer's key with --key"
        }
    }
}

pub(super) fn describe(verified: &Verified) -> String {
    let mut sheet = Sheet::default();
    let field = |key: &str| word(verified.payload.get(key));
    sheet.line("Signed by", format!("{:?}, with the key {}", field("issuer"), verified.key.id()));
    sheet.line("Receipt", format!("{}, issued {}", field("id"), field("issuedAt")));
    match &verified.run {
        Some(run) => sheet.run(run),
        None => sheet.line(
            "Subject",
            format!(
                "{} (a receipt alone shows no calls)",
                word(verified.payload.get("subject").map(|subject| &subject["name"]))
            ),
        ),
    }

    let verdict = field("verdict");
    let header = verified.run.as_ref().and_then(|run| run.header.as_ref());
    let is_continued = header.is_some_and(|header| !header.continued_in.is_empty());
    let is_covered = header.is_some_and(|header| !header.coverage.is_empty());
    let meaning = match verdict.as_str() {
        _ if verified.run.is_none() => "as the issuer states it",
        "safe" if is_continued => {
            "this part of the work kept to the agreed rules; check the runs that continue it too"
        }
        "safe" if is_covered => "the run kept to the agreed rules, and its record has no gap",
        "safe" => "the recorded calls kept to the agreed rules",
        "unsafe" => "an agreed rule was broken",
        _ => "no rule is shown to be broken, but something is in doubt",
    };
    sheet.line("Verdict", format!("{}: {meaning}", verdict.to_uppercase()));
    for code in verified.payload.get("reasonCodes").and_then(Value::as_array).into_iter().flatten().map(word)
    {
        sheet.line(
            "",
            format!(
                "- {} ({code})",
                Code::from_name(&code).map_or("A reason that the issuer defines.", Code::meaning)
            ),
        );
    }
    if let Some(run) = verified.run.as_ref().filter(|run| !run.undecided.is_empty()) {
        let codes: Vec<_> = run.undecided.iter().map(|code| code.name()).collect();
        sheet.line("", format!("Names are hidden, so these rest on the issuer's word: {}", codes.join(", ")));
    }
    sheet.line("Confidence", format!("{} that every call was captured", field("confidence")));
    if let Some(header) = header {
        sheet.coverage(header);
    }
    sheet.ledger(verified.ledger.as_ref());
    sheet.0
}

/// The same for programs.
pub(super) fn to_json(verified: &Verified) -> impl serde::Serialize {
    #[derive(serde::Serialize)]
    struct Shown<'v> {
        #[serde(flatten)]
        summary: Value,
        header: Option<&'v Header>,
        calls: Option<&'v [Call]>,
    }
    let run = verified.run.as_ref();
    let ledger = verified.ledger.as_ref().map(|ledger| {
        json!({
            "origin": ledger.checkpoint.origin,
            "size": ledger.checkpoint.size,
            "index": ledger.index,
            "witnesses": ledger.witnesses,
            "timestamp": ledger.timestamp,
            "unchecked_timestamps": ledger.unchecked_timestamps,
        })
    });
    let summary = json!({
        "issuer": verified.issuer,
        "public_key": verified.key.to_base64(),
        "verdict": verified.payload.get("verdict"),
        "payload": verified.payload,
        "params": run.map(|run| run.params),
        "disclosures": run.map(|run| &run.disclosures),
        "undecided": run.map(|run| &run.undecided),
        "ledger": ledger,
    });
    Shown { summary, header: run.and_then(|run| run.header.as_ref()), calls: run.map(|run| &run.calls[..]) }
}

pub(super) fn describe_changes(earlier: &Run, later: &Run, changes: &Changes) -> String {
    let mut sheet = Sheet(format!(
        "Run {}, from revision {} to {}\n",
        later.params.run_id, earlier.params.revision, later.params.revision
    ));
    let label = |run, call: &Call| format!("call {} ({})", call.seq, name(run, &call.tool));
    for call in &changes.vanished {
        sheet.line("ALARM", format!("{} has vanished from the later revision", label(earlier, call)));
    }
    if changes.supersedes_another {
        sheet.line("ALARM", "the later revision supersedes another receipt than the earlier one's");
    }
    if earlier.verdict != later.verdict {
        sheet.line("Verdict", format!("changed from {} to {}", earlier.verdict.name(), later.verdict.name()));
    }
    for call in &changes.added {
        sheet.line("Added", format!("{}, {}", label(later, call), outcome(call)));
    }
    for &(before, after) in &changes.changed {
        sheet.line("Changed", format!("{}: {}", label(later, after), differences(before, after, &["seq"])));
    }
    let header = differences(&earlier.header, &later.header, &["revision", "supersedes"]);
    if !header.is_empty() {
        sheet.line("Changed", format!("the header: {header}"));
    }
    sheet.0
}

impl Sheet {
    fn line(&mut self, label: &str, text: impl AsRef<str>) {
        let _ = writeln!(self.0, "  {label:<11} {}", printable(text.as_ref()));
    }

    fn run(&mut self, run: &Run) {
        self.line("Run", format!("{}, revision {}", run.params.run_id, run.params.revision));
        let mut allowed = None;
        if let Some(header) = &run.header {
            if header.service.is_some() {
                self.line("Service", name(run, &header.service));
            }
            if let Some(client) = &header.client {
                self.line("Client", client);
            }
            if let Some(PolicyVersion { name, since }) = &header.policy {
                self.line("Policy", format!("{name}, as it has been since {:.0}", since.0));
            }
            if let Some(conversation) = header.conversation {
                self.line("Part of", format!("the conversation {conversation}"));
            }
            for later in &header.continued_in {
                self.line("Goes on in", format!("run {later}"));
            }
            allowed = run.list(&header.allowed_tools);
            let entries = |list: &Option<Cow<ToolList>>| match list
                .as_ref()
                .map(|list| list.entries().collect::<Vec<_>>())
            {
                None => "(hidden)".into(),
                Some(entries) if entries.is_empty() => "(none)".into(),
                Some(entries) => entries.join(", "),
            };
            match header.allowed_tools_source {
                Some(ListSource::Policy) => self.line("Allowed", entries(&allowed)),
                Some(ListSource::Declared) => {
                    self.line("Allowed", format!("{} (the application's own list)", entries(&allowed)))
                }
                None => {}
            }
            let required = run.list(&header.approval_required);
            if header.approval_required.is_some()
                && required.as_ref().is_none_or(|list| list.entries().next().is_some())
            {
                self.line("Approval", format!("needed for {}", entries(&required)));
            }
        }
        let count = run.params.call_count;
        self.line(
            "Calls",
            if run.header.is_some() {
                count.to_string()
            } else {
                format!("{count}, of which this file shows {}", run.calls.len())
            },
        );
        if !run.calls.is_empty() {
            self.calls(run, allowed.as_deref());
        }
        for disclosure in &run.disclosures {
            let place =
                if disclosure.seq == 0 { "the header".into() } else { format!("call {}", disclosure.seq) };
            self.line("Opened", format!("{place}, {}: {}", disclosure.field, disclosure.canonical));
        }
    }

    fn coverage(&mut self, header: &Header) {
        let checks: Vec<_> = header.coverage.iter().map(|coverage| coverage.meaning()).collect();
        match checks.is_empty() {
            true => {
                self.line("Checked", "against nothing, so a call that left no record would not be noticed")
            }
            false => self.line("Checked", format!("against {}", checks.join(", and "))),
        }
        for (index, spot) in header.blind_spots.iter().enumerate() {
            self.line(if index == 0 { "Cannot show" } else { "" }, format!("- {}", spot.meaning()));
        }
    }

    fn calls(&mut self, run: &Run, allowed: Option<&ToolList>) {
        let rows: Vec<_> = run.calls.iter().map(|call| row(run, call, allowed)).collect();
        let heads = ["#", "started (UTC)", "took", "tool", "server", "outcome", "a person", "note"];
        let _ = writeln!(self.0, "\n{}", table("    ", heads, &rows));
        let ties = run.calls.chunk_by(|a, b| a.started_at == b.started_at).filter(|tie| tie.len() > 1);
        let mut ties: Vec<_> =
            ties.map(|tie| format!("{} to {}", tie[0].seq, tie[tie.len() - 1].seq)).collect();
        if ties.len() > MAX_TIES {
            let more = format!("and {} more groups", ties.len() - MAX_TIES);
            ties.splice(MAX_TIES.., [more]);
        }
        if !ties.is_empty() {
            self.line(
                "Order",
                format!("not proven among calls that have the same start: {}", ties.join(", ")),
            );
        }
    }

    fn ledger(&mut self, ledger: Option<&Ledger>) {
        let Some(ledger) = ledger else {
            return self
                .line("Ledger", "this file has no proof, so time and history rest on the issuer's word");
        };
        self.line(
            "Ledger",
            format!(
                "entry {} of {} in {}",
                ledger.index + 1,
                ledger.checkpoint.size,
                ledger.checkpoint.origin
            ),
        );
        for witness in &ledger.witnesses {
            let time = Timestamp::from_second(witness.unix_seconds.cast_signed()).unwrap_or(Timestamp::MAX);
            self.line("", format!("Witnessed by {} at {time}.", witness.name));
        }
        if let Some(stamped) = &ledger.timestamp {
            let (authority, time) = (&stamped.authority, stamped.time);
            self.line("", format!("It existed by {time}, says {authority}. Revocation was not checked."));
        } else if ledger.unchecked_timestamps > 0 {
            self.line("", "The file has a timestamp, which was not checked; --timestamp-root does that.");
        }
        if ledger.witnesses.is_empty() && ledger.timestamp.is_some() {
            self.line("", "No witness was checked, so history rests on the issuer's word.");
        } else if ledger.witnesses.is_empty() {
            self.line(
                "",
                "No witness or timestamp was checked, so time and history rest on the issuer's word.",
            );
        }
    }
}

fn row<'r>(run: &Run, call: &'r Call, allowed: Option<&ToolList>) -> [Cow<'r, str>; 8] {
    let mut started = format!("{:.3}", call.started_at.0).replacen('T', " ", 1);
    started.pop();
    let millis = call.ended_at.0.duration_since(call.started_at.0).as_millis();
    let unlisted = allowed.is_some() && call.tool.is_some() && run.is_listed(call, allowed) == Some(false);
    [
        call.seq.to_string().into(),
        started.into(),
        if millis < 10_000 { format!("{millis} ms") } else { format!("{} s", millis / 1000) }.into(),
        name(run, &call.tool),
        if call.server.is_some() { name(run, &call.server) } else { "".into() },
        outcome(call).into(),
        call.approved.map_or("", |approved| if approved { "approved" } else { "refused" }).into(),
        match call.source {
            _ if unlisted => "NOT ON THE LIST",
            _ if call.refusal_ignored || call.outcome.ran() && call.approved == Some(false) => {
                "RAN ALTHOUGH REFUSED"
            }
            Source::Provider => "run by the model's provider",
            _ => "",
        }
        .into(),
    ]
}

fn name<'n>(run: &Run, name: &'n Name) -> Cow<'n, str> {
    run.name(name).unwrap_or(if name.is_some() { "(hidden)" } else { "(unnamed)" }.into())
}

fn outcome(call: &Call) -> &'static str {
    match call.outcome {
        Outcome::Ok => "ok",
        Outcome::Error => "error",
        Outcome::Denied => "denied",
        Outcome::Pending => "pending",
        Outcome::Unknown => "unknown",
    }
}

/// The keys whose values differ.
fn differences<T: serde::Serialize>(before: &T, after: &T, except: &[&str]) -> String {
    let (before, after) = (json!(before), json!(after));
    let keys = after
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| before[key] != **value && !except.contains(&key.as_str()));
    keys.map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(", ")
}
