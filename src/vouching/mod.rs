//! Gets witnesses and timestamp authorities to vouch for checkpoints. No failure of theirs stops sealing.

mod authority;
mod witness;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, ensure};
use reqwest::Url;

use crate::archive::envelope;
use crate::config::{Authority, ClientTls, Config, ConfigError, Secret, Witness};
use crate::error::Result;
use crate::evidence::rfc3161::MAX_RESPONSE;
use crate::failure_log::FailureLog;
use crate::net::client::{Answer, BlockingClient};
use crate::store::ledger::{self, Position};
use crate::store::vouches::{self, Voucher};
use crate::store::{Access, Database, Job, Millis, Tx};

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
    /// The same, and each witness also gets the newest checkpoint even if it has cosigned it. Its answer
    /// shows whether it has seen more of the log than the store has.
    Recheck,
}

/// The witnesses and timestamp authorities of one store.
#[derive(Clone)]
pub(crate) struct Vouching {
    database: Database,
    config: Arc<Config>,
}

/// The URL of one party, and a client for it.
struct Endpoint {
    client: BlockingClient,
    url: Url,
}

impl Vouching {
    pub(crate) fn new(database: Database, config: Arc<Config>) -> Self {
        Self { database, config }
    }

    /// The job that submits new checkpoints, for a server to repeat.
    pub(crate) fn job(self) -> impl FnMut() -> Result<bool> {
        let (mut kind, mut failures) = (Round::Recheck, FailureLog::default());
        move || {
            if self.database.lead(Job::Vouch)? {
                let result = self.round(parties(&self.config), kind);
                failures.note("vouching", &result);
                if result.is_ok() {
                    kind = Round::Pending;
                }
            }
            Ok(false)
        }
    }

    /// Checks the settings of a server that is about to start, and notes in the store whom it submits to.
    pub(crate) fn enrol(&self) -> Result<()> {
        let names = names(&self.config)?;
        self.database.with(Access::Write, |tx| vouches::enrol(tx, &names))
    }

    /// Asks the witnesses whether the store is behind them. One that is ahead halts the log.
    pub(crate) fn consult(&self) -> Result<()> {
        names(&self.config)?;
        let witnesses = self.config.ledger.witnesses.iter().map(Party::Witness);
        if let Err(error) = self.round(witnesses, Round::Recheck) {
            tracing::warn!("not every witness has confirmed this store's ledger: {error:#}");
        }
        Ok(())
    }

    /// Waits briefly until all have vouched for a checkpoint that holds `entry`, or else for the newest.
    ///
    /// If this process has their settings, it asks them itself. Otherwise it waits for the server to do so.
    /// Returns the reason if it gave up, and `None` if not.
    pub(crate) fn wait(&self, entry: Option<Position>) -> Result<Option<String>> {
        let settings = &self.config.ledger;
        let head = self.database.with(Access::Read, ledger::head)?;
        let Some(entry) = entry.or(head.size.checked_sub(1).map(|index| Position::new(head.log, index)))
        else {
            return Ok(None);
        };
        if head.halted.is_some() {
            return Ok(head.halted);
        }
        let configured = names(&self.config)?;
        let is_covered = || {
            let awaited = self.database.with(Access::Read, |tx| awaited(tx, &configured))?;
            Ok::<_, crate::error::Error>(
                entry.log() < head.log || awaited.iter().all(|party| party.latest > Some(entry)),
            )
        };
        let deadline = Instant::now() + settings.wait;
        if !is_covered()?
            && let Err(error) = self.round(parties(&self.config), Round::Pending)
        {
            return Ok(Some(format!("{error:#}")));
        }
        while !is_covered()? {
            if Instant::now() >= deadline {
                return Ok(Some(format!(
                    "nothing came within {:?}; the server's log says why",
                    settings.wait
                )));
            }
            std::thread::sleep(POLL);
        }
        Ok(None)
    }

    /// Whether anyone is meant to vouch, by this process's settings or the server's.
    pub(crate) fn is_expected(&self) -> Result<bool> {
        Ok(self.config.ledger.is_vouched_for()
            || !self.database.with(Access::Read, |tx| awaited(tx, &[]))?.is_empty())
    }

    /// Those who should have vouched for the checkpoint that `entry` is proven against, and have not.
    pub(crate) fn absent(&self, entry: Position) -> Result<Vec<String>> {
        let configured: Vec<_> = parties(&self.config).map(Party::name).collect();
        self.database.with(Access::Read, |tx| {
            let mut awaited = awaited(tx, &configured)?;
            if !awaited.is_empty() {
                let present = envelope::proven(tx, entry)?.map(|proven| proven.vouchers).unwrap_or_default();
                awaited.retain(|party| !present.contains(&party.name));
            }
            Ok(awaited.iter().map(|party| label(&party.name).into()).collect())
        })
    }

    /// Gives every party the same checkpoints, at the same time, so that a slow one delays no other.
    fn round<'c>(&self, parties: impl Iterator<Item = Party<'c>>, kind: Round) -> anyhow::Result<()> {
        let work = self.database.with(Access::Read, |tx| {
            let (head, known) = (ledger::head(tx)?, vouches::vouchers(tx)?);
            let mut work = Vec::new();
            for party in parties.filter(|_| head.halted.is_none()) {
                let latest = latest(&known, &party.name());
                let mut checkpoints = BTreeSet::from_iter(vouches::last_checkpoints(tx, head.log, latest)?);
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
                        party
                            .submit(&self.database, self.config.ledger.timeout, latest, checkpoints)
                            .with_context(|| label(&party.name()).to_owned())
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
}

/// The last checkpoint that the slowest party has vouched for.
pub(crate) fn slowest(tx: &mut Tx, config: &Config) -> Result<Option<Position>> {
    let names: Vec<_> = parties(config).map(Party::name).collect();
    Ok(awaited(tx, &names)?.into_iter().map(|party| party.latest).min().flatten())
}

/// For how long the oldest entry has waited for the slowest party.
pub(crate) fn lag(tx: &mut Tx, config: &Config) -> Result<Millis> {
    let slowest = slowest(tx, config)?;
    let (head, now) = (ledger::head(tx)?, tx.now()?);
    Ok(vouches::unvouched_since(tx, &head, slowest)?.map_or(0, |since| (now - since).max(0)))
}

/// The parties to wait for: the `configured` ones, or if there are none, those that the last server enrolled.
fn awaited(tx: &mut Tx, configured: &[String]) -> Result<Vec<Voucher>> {
    let mut known = vouches::vouchers(tx)?;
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
    /// The name under which the store keeps its vouches. A URL loses its user, password and query, which
    /// could hold a credential.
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
        database: &Database,
        timeout: Duration,
        latest: Option<Position>,
        checkpoints: BTreeSet<Position>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Witness(settings) => {
                let mut url = url(&settings.endpoint)?;
                url.set_path(&format!("{}/add-checkpoint", url.path().trim_end_matches('/')));
                witness::submit(
                    database,
                    &Endpoint::new(url, &settings.tls, timeout)?,
                    settings,
                    latest,
                    checkpoints,
                )
            }
            Self::Authority(settings) => {
                let endpoint = Endpoint::new(url(&settings.endpoint)?, &settings.tls, timeout)?;
                authority::submit(database, &endpoint, settings, &self.name(), checkpoints)
            }
        }
    }
}

impl Endpoint {
    fn new(url: Url, tls: &ClientTls, timeout: Duration) -> anyhow::Result<Self> {
        Ok(Self { client: BlockingClient::new(&url, tls, timeout)?, url })
    }

    fn post(&self, content_type: &'static str, body: Vec<u8>) -> anyhow::Result<Answer> {
        self.client.post(self.url.clone(), content_type, body, MAX_RESPONSE)
    }
}

fn url(endpoint: &Secret) -> anyhow::Result<Url> {
    let url = endpoint.0.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
    url.context("an `endpoint` must be a URL that begins with http:// or https://")
}
