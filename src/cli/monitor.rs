//! Audits a ledger from what anyone may read of it, whether that comes from a store or from an API.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Store;
use crate::archive::logs::{ENTRY_PAGE, Log};
use crate::config::ClientTls;
use crate::evidence::merkle::{self, Frontier};
use crate::evidence::{
    Checkpoint, Hash, KeyRole, LedgerEntry, NoteKey, PublicKey, ReceiptId, RunId, SignedCheckpoint,
    Timestamp, TlogProof, Trust, verify,
};
use crate::server::client;
use crate::store::ledger::Position;

const MAX_REPLY: usize = 4 << 20;
const MAX_LISTED: usize = 20;

/// Where a ledger is read.
pub(super) enum Source {
    Store(Store),
    Api { base: Url, client: reqwest::Client, runtime: tokio::runtime::Runtime },
}

/// What the auditor brings.
pub(super) struct Monitor {
    /// Without any, the keys that the ledger names are used.
    pub(super) keys: Vec<PublicKey>,
    pub(super) earlier: Option<SignedCheckpoint>,
    pub(super) run: Option<RunId>,
}

/// What an audit found.
#[derive(Default, Serialize)]
pub(super) struct Findings {
    pub(super) logs: Vec<Log>,
    pub(super) revisions: Vec<Revision>,
    /// The first few.
    pub(super) problems: Vec<String>,
    pub(super) problem_count: u64,
}

/// A revision of the run that was asked about.
#[derive(Serialize)]
pub(super) struct Revision {
    pub(super) revision: u32,
    pub(super) origin: String,
    pub(super) index: u64,
}

impl Monitor {
    /// Recomputes every log from its entries. An error means that the ledger could not be read.
    pub(super) fn audit(&self, source: &Source) -> anyhow::Result<Findings> {
        let logs = source.logs()?;
        ensure!(!logs.is_empty(), "the server lists no log");
        let mut trust = Trust::keys(self.keys.clone());
        if trust.keys.is_empty() {
            let named = logs.iter().flat_map(|log| &log.keys);
            trust.keys = named.filter_map(|key| Some(NoteKey::parse(key, KeyRole::Log)?.key)).collect();
        }
        let is_signed = |note: &SignedCheckpoint| trust.keys.iter().any(|&key| note.is_signed_by(key));

        let mut findings = Findings::default();
        if let Some(earlier) = &self.earlier {
            if !is_signed(earlier) {
                findings.add("the earlier checkpoint is not signed by the issuer's key".into());
            }
            if logs.iter().all(|log| log.origin != earlier.checkpoint.origin) {
                findings.add(format!(
                    "the log {} of the earlier checkpoint is not here",
                    earlier.checkpoint.origin
                ));
            }
        }
        let mut before = None;
        for (number, log) in (0..).zip(&logs) {
            let note = SignedCheckpoint::parse(&log.checkpoint).filter(|note| {
                (&note.checkpoint.origin, note.checkpoint.size) == (&log.origin, log.size) && is_signed(note)
            });
            let Some(SignedCheckpoint { checkpoint, .. }) = note else {
                findings.add(format!("{}: its checkpoint is not signed by the issuer's key", log.origin));
                continue;
            };
            self.replay(source, number, &checkpoint, &mut findings)?;
            if let Some(before) = &before
                && !cites(source, log, &checkpoint, before, &trust)?
            {
                findings.add(format!("{}: its first entry does not cite the log before it", log.origin));
            }
            before = Some(checkpoint);
        }
        Ok(Findings { logs, ..findings })
    }

    fn replay(
        &self,
        source: &Source,
        number: u32,
        last: &Checkpoint,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        let origin = &last.origin;
        let earlier =
            self.earlier.as_ref().map(|note| &note.checkpoint).filter(|earlier| earlier.origin == *origin);
        let subject = self.run.map(|run| Hash::of(run.to_string()));
        let mut tree = Frontier::default();
        let mut passed_earlier = earlier.is_none_or(|earlier| earlier.head() == tree.head());
        while tree.size() < last.size {
            let count = (last.size - tree.size()).min(ENTRY_PAGE as u64) as usize;
            let page = source.entries(origin, Position::new(number, tree.size()), count)?;
            if page.is_empty() {
                break;
            }
            for entry in page.into_iter().take(count) {
                if let Some(revision) = subject.and_then(|subject| entry.revision_of(subject)) {
                    findings.list(Revision { revision, origin: origin.clone(), index: tree.size() });
                }
                tree.push(merkle::leaf(entry.0));
                passed_earlier |= earlier
                    .is_some_and(|earlier| earlier.size == tree.size() && earlier.head() == tree.head());
            }
        }
        if tree.head() != last.head() {
            findings.add(format!("{origin}: its entries do not lead to its checkpoint"));
        }
        if let (Some(Checkpoint { size, .. }), false) = (earlier, passed_earlier) {
            findings.add(match *size > last.size {
                true => format!(
                    "{origin}: it had {size} entries and now has {}, so it was rolled back",
                    last.size
                ),
                false => format!(
                    "{origin}: its first {size} entries are not the earlier ones, so it was rewritten"
                ),
            });
        }
        Ok(())
    }
}

impl Findings {
    pub(super) fn add(&mut self, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < MAX_LISTED {
            self.problems.push(problem);
        }
    }

    fn list(&mut self, found: Revision) {
        let expected = self.revisions.last().map_or(1, |last| u64::from(last.revision) + 1);
        if u64::from(found.revision) != expected {
            self.add(format!("the run has revision {} where {expected} should come", found.revision));
        }
        self.revisions.push(found);
    }
}

impl Source {
    /// `url` is the API's address, or that of anything under its `/api/`.
    pub(super) fn api(url: &str, tls: &ClientTls) -> anyhow::Result<Self> {
        let mut base: Url = url.parse().context("the URL must begin with http:// or https://")?;
        let path = base.path().to_owned();
        let prefix = path.rsplit_once("/api/trust").map_or(&*path, |(prefix, _)| prefix);
        base.set_path(&format!("{}/api/trust/", prefix.trim_end_matches('/')));
        let client = client::http_client(&base, tls, Duration::from_secs(30))?;
        Ok(Self::Api { base, client, runtime: super::runtime()? })
    }

    fn logs(&self) -> anyhow::Result<Vec<Log>> {
        #[derive(Deserialize)]
        struct Listing {
            logs: Vec<Log>,
        }
        match self {
            Self::Store(store) => Ok(store.logs()?),
            Self::Api { .. } => Ok(parse::<Listing>(&self.get("ledger", &[])?)?.logs),
        }
    }

    fn entries(&self, origin: &str, first: Position, count: usize) -> anyhow::Result<Vec<LedgerEntry>> {
        #[derive(Deserialize)]
        struct Page {
            entries: Vec<String>,
        }
        if let Self::Store(store) = self {
            return Ok(store.log_entries(first, count)?);
        }
        let (start, count) = (first.index().to_string(), count.to_string());
        let page = self.get("ledger/entries", &[("origin", origin), ("start", &start), ("count", &count)])?;
        let entry =
            |hex| const_hex::decode_to_array(hex).map(LedgerEntry).context("an entry is not 68 bytes in hex");
        parse::<Page>(&page)?.entries.into_iter().map(entry).collect()
    }

    fn envelope(&self, id: ReceiptId) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Store(store) => Ok(store.envelope(id)?.to_json().into()),
            Self::Api { .. } => self.get(&format!("receipt/{id}"), &[]),
        }
    }

    fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Vec<u8>> {
        let Self::Api { base, client, runtime } = self else { bail!("a store has no URL") };
        let mut url = base.join(path)?;
        url.query_pairs_mut().extend_pairs(query);
        runtime.block_on(async {
            let response = client.get(url).send().await.map_err(reqwest::Error::without_url)?;
            let status = response.status();
            ensure!(
                status.is_success(),
                "the server answered {status}; give the address of the issuer's API"
            );
            client::body(response, MAX_REPLY).await
        })
    }
}

/// The checkpoint in a checkpoint file, a proof, a bundle or an envelope.
pub(super) fn checkpoint_in(file: &str) -> Option<SignedCheckpoint> {
    let file = file.trim_start_matches('\u{feff}');
    let json: Value = serde_json::from_str(file).unwrap_or_default();
    let text = json["ledger"].as_str().unwrap_or(file).replace("\r\n", "\n");
    let text = format!("{}\n", text.trim_end());
    TlogProof::parse(&text).map(|proof| proof.note).or_else(|| SignedCheckpoint::parse(&text))
}

/// Whether the first entry of `log`, whose checkpoint is `last`, is a receipt that cites `before`.
fn cites(
    source: &Source,
    log: &Log,
    last: &Checkpoint,
    before: &Checkpoint,
    trust: &Trust,
) -> anyhow::Result<bool> {
    let Some(id) = log.citation else { return Ok(false) };
    let file = source.envelope(id)?;
    let place = verify(&file, trust, Timestamp::MIN).ok().and_then(|verified| verified.ledger);
    let is_first = place.is_some_and(|place| place.index == 0 && place.checkpoint.origin == last.origin);
    Ok(is_first && parse::<Value>(&file)?["params"]["recovered_from"] == before.to_string())
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> anyhow::Result<T> {
    serde_json::from_slice(reply).context("the reply is not that of a spanseal API")
}
