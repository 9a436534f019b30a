//! Gets witnesses and timestamp authorities to vouch for checkpoints. No failure of theirs stops sealing.

mod authority;
mod witness;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, ensure};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use reqwest::Url;

use crate::config::{Authority, ClientTls, Config, ConfigError, Secret, Witness};
use crate::error::Result;
use crate::evidence::rfc3161::MAX_RESPONSE;
use crate::server::{Tasks, Trouble, client, jobs, tls};
use crate::store::ledger::Position;
use crate::store::vouches::Voucher;
use crate::store::{Access, Job, Millis, Store, Tx};

const POLL: Duration = Duration::from_millis(100);

/// Someone who is asked to vouch.
#[derive(Clone, Copy)]
enum Party<'c> {
    Witness(&'c Witness),
    Authority(&'c Authority),
}

/// What a round of submissions is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    /// The checkpoints that are not vouched for yet.
    Pending,
    /// Those, and witnesses get the newest even if they have cosigned it, to learn whether they are ahead.
    Recheck,
}

/// A client for one party, for use outside any async runtime.
struct Line {
    client: reqwest::Client,
    url: Url,
    runtime: tokio::runtime::Runtime,
}

/// Submits for as long as the server runs.
pub(crate) fn start(store: &Store, tasks: &Tasks) {
    if !store.config().ledger.is_vouched_for() {
        return;
    }
    let (store, interval) = (store.clone(), store.config().ledger.interval);
    let (mut kind, mut trouble) = (Round::Recheck, Trouble::default());
    jobs::repeat("vouching", interval, tasks, move || {
        if store.lead(Job::Vouch)? {
            let result = round(&store, parties(store.config()), kind);
            trouble.note("vouching", &result);
            if result.is_ok() {
                kind = Round::Pending;
            }
        }
        Ok(false)
    });
}

/// Checks the settings of a server that is about to start, and notes in the store whom it submits to.
pub(crate) fn enrol(store: &Store) -> Result<()> {
    let names = names(store.config())?;
    store.with(Access::Write, |tx| tx.enrol_vouchers(&names))
}

/// Asks the witnesses whether the store is behind them. One that is ahead halts the log.
pub(crate) fn consult(store: &Store) -> Result<()> {
    names(store.config())?;
    let witnesses = store.config().ledger.witnesses.iter().map(Party::Witness);
    if let Err(error) = round(store, witnesses, Round::Recheck) {
        tracing::warn!("not every witness has confirmed this store's ledger: {error:#}");
    }
    Ok(())
}

/// Waits briefly until all have vouched for a checkpoint that holds `entry`, or else for the newest.
///
/// With their settings it asks them itself, and otherwise leaves that to the server. Returns why it gave up.
pub(crate) fn wait(store: &Store, entry: Option<Position>) -> Result<Option<String>> {
    let settings = &store.config().ledger;
    let head = store.with(Access::Read, |tx| tx.head())?;
    let Some(entry) = entry.or(head.size.checked_sub(1).map(|index| Position::new(head.log, index))) else {
        return Ok(None);
    };
    if head.halted.is_some() {
        return Ok(head.halted);
    }
    let configured = names(store.config())?;
    let is_covered = || {
        let awaited = store.with(Access::Read, |tx| awaited(tx, &configured))?;
        Ok::<_, crate::Error>(
            entry.log() < head.log || awaited.iter().all(|party| party.latest > Some(entry)),
        )
    };
    let deadline = Instant::now() + settings.wait;
    if !is_covered()?
        && let Err(error) = round(store, parties(store.config()), Round::Pending)
    {
        return Ok(Some(format!("{error:#}")));
    }
    while !is_covered()? {
        if Instant::now() >= deadline {
            return Ok(Some(format!("nothing came within {:?}; the server's log says why", settings.wait)));
        }
        std::thread::sleep(POLL);
    }
    Ok(None)
}

/// Whether anyone is meant to vouch, by this process's settings or the server's.
pub(crate) fn is_expected(store: &Store) -> Result<bool> {
    Ok(store.config().ledger.is_vouched_for() || !store.with(Access::Read, |tx| awaited(tx, &[]))?.is_empty())
}

/// Those who should have vouched for the checkpoint that `entry` is proven against, and have not.
pub(crate) fn absent(store: &Store, entry: Position) -> Result<Vec<String>> {
    let configured: Vec<_> = parties(store.config()).map(Party::name).collect();
    store.with(Access::Read, |tx| {
        let mut awaited = awaited(tx, &configured)?;
        if !awaited.is_empty() {
            let present = tx.proven(entry)?.map(|proven| proven.vouchers).unwrap_or_default();
            awaited.retain(|party| !present.contains(&party.name));
        }
        Ok(awaited.iter().map(|party| label(&party.name).into()).collect())
    })
}

/// The last checkpoint that the slowest party has vouched for.
pub(crate) fn slowest(tx: &mut Tx, config: &Config) -> Result<Option<Position>> {
    let names: Vec<_> = parties(config).map(Party::name).collect();
    Ok(awaited(tx, &names)?.into_iter().map(|party| party.latest).min().flatten())
}

/// For how long the oldest entry has waited for the slowest party.
pub(crate) fn lag(tx: &mut Tx, config: &Config) -> Result<Millis> {
    let slowest = slowest(tx, config)?;
    let (head, now) = (tx.head()?, tx.now()?);
    Ok(tx.unvouched_since(&head, slowest)?.map_or(0, |since| (now - since).max(0)))
}

/// The `configured` parties, or without any, those of the server.
fn awaited(tx: &mut Tx, configured: &[String]) -> Result<Vec<Voucher>> {
    let mut known = tx.vouchers()?;
    if configured.is_empty() {
        known.retain(|voucher| voucher.is_enrolled);
        return Ok(known);
    }
    let state =
        |name: &String| Voucher { name: name.clone(), latest: latest(&known, name), is_enrolled: true };
    Ok(configured.iter().map(state).collect())
}

fn latest(known: &[Voucher], name: &str) -> Option<Position> {
    known.iter().find(|voucher| voucher.name == name)?.latest
}

/// Gives every party the same checkpoints, at the same time, so that a slow one delays no other.
fn round<'c>(store: &Store, parties: impl Iterator<Item = Party<'c>>, kind: Round) -> anyhow::Result<()> {
    let work = store.with(Access::Read, |tx| {
        let (head, known) = (tx.head()?, tx.vouchers()?);
        let mut work = Vec::new();
        for party in parties.filter(|_| head.halted.is_none()) {
            let latest = latest(&known, &party.name());
            let mut checkpoints = BTreeSet::from_iter(tx.last_checkpoints(head.log, latest)?);
            match party {
                Party::Witness(_) if kind == Round::Recheck => {
                    checkpoints.insert(Position::new(head.log, head.size));
                }
                Party::Witness(_) => {}
                Party::Authority(_) => checkpoints.retain(|checkpoint| checkpoint.index() > 0),
            }
            if !checkpoints.is_empty() {
                work.push((party, latest, checkpoints));
            }
        }
        Ok(work)
    })?;
    let problems: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = work
            .into_iter()
            .map(|(party, latest, checkpoints)| {
                scope.spawn(move || {
                    party.submit(store, latest, checkpoints).with_context(|| label(&party.name()).to_owned())
                })
            })
            .collect();
        let results =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("a panic"))));
        results.filter_map(|result| Some(format!("{:#}", result.err()?))).collect()
    });
    ensure!(problems.is_empty(), problems.join("; "));
    Ok(())
}

fn parties(config: &Config) -> impl Iterator<Item = Party<'_>> {
    let witnesses = config.ledger.witnesses.iter().map(Party::Witness);
    witnesses.chain(config.ledger.timestamp_authorities.iter().map(Party::Authority))
}

/// The names of the configured parties, if their settings can be used.
fn names(config: &Config) -> Result<Vec<String>> {
    let name = |party: Party| match party.check() {
        Ok(()) => Ok(party.name()),
        Err(error) => Err(ConfigError::at("ledger", format!("{error:#}")).into()),
    };
    parties(config).map(name).collect()
}

/// A party's name for people: that of a witness without its key.
fn label(name: &str) -> &str {
    name.split('+').next().unwrap_or(name)
}

impl Party<'_> {
    /// How the store knows it. A URL is left without what could be a credential.
    fn name(self) -> String {
        match self {
            Self::Witness(witness) => witness.key.to_string(),
            Self::Authority(authority) => url(&authority.endpoint)
                .map(|url| url.origin().ascii_serialization() + url.path())
                .unwrap_or_default(),
        }
    }

    fn check(self) -> anyhow::Result<()> {
        match self {
            Self::Witness(witness) => url(&witness.endpoint).map(drop),
            Self::Authority(settings) => url(&settings.endpoint).and(authority::roots(settings)).map(drop),
        }
    }

    fn submit(
        self,
        store: &Store,
        latest: Option<Position>,
        checkpoints: BTreeSet<Position>,
    ) -> anyhow::Result<()> {
        let timeout = store.config().ledger.timeout;
        match self {
            Self::Witness(settings) => {
                let mut url = url(&settings.endpoint)?;
                url.set_path(&format!("{}/add-checkpoint", url.path().trim_end_matches('/')));
                witness::submit(
                    store,
                    &Line::new(url, &settings.tls, timeout)?,
                    settings,
                    latest,
                    checkpoints,
                )
            }
            Self::Authority(settings) => {
                let line = Line::new(url(&settings.endpoint)?, &settings.tls, timeout)?;
                authority::submit(store, &line, settings, &self.name(), checkpoints)
            }
        }
    }
}

impl Line {
    fn new(url: Url, settings: &ClientTls, timeout: Duration) -> anyhow::Result<Self> {
        // A program that uses this crate as a library may have chosen none.
        let _ = tls::provider().install_default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: client::http_client(&url, settings, timeout)?, url, runtime })
    }

    fn post(&self, content_type: &'static str, body: Vec<u8>) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        self.runtime.block_on(async {
            let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, content_type).body(body);
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            Ok((response.status(), client::body(response, MAX_RESPONSE).await?))
        })
    }
}

fn url(endpoint: &Secret) -> anyhow::Result<Url> {
    let url = endpoint.0.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
    url.context("an `endpoint` must be a URL that begins with http:// or https://")
}
