//! Finding and listing runs.

use serde::Serialize;

use crate::error::{Error, Result, RunError};
use crate::evidence::{ReceiptId, RunId, Timestamp, Verdict};
use crate::keyring::Keyring;
use crate::store::ledger::{self, Position};
use crate::store::runs::{self, Kept, MAX_FAILURES, RunRow, Selection};
use crate::store::{Access, Database, Tx, seals};

const PAGE: usize = 1000;

/// Which runs to list. The default is all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Sealed runs of this service.
    pub service: Option<String>,
    /// Sealed runs with this conversation id.
    pub conversation: Option<String>,
    /// Runs with a span received at or after this time.
    pub since: Option<Timestamp>,
    /// Runs with a span received before this time.
    pub until: Option<Timestamp>,
}

/// One run in a listing. What comes from a seal is that of the latest revision.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// The trace id.
    pub run_id: RunId,
    /// Whether it has spans that are not sealed.
    pub state: RunState,
    /// 0 before the first seal.
    pub revision: u32,
    /// In clear, even where a policy hides it from the manifest.
    pub service: Option<String>,
    /// How many calls it has.
    pub call_count: Option<u64>,
    /// Whether it kept to the rules.
    pub verdict: Option<Verdict>,
    /// The id of its receipt.
    pub receipt_id: Option<ReceiptId>,
    /// When its first span was received.
    pub first_seen: Timestamp,
    /// When its last span was received.
    pub last_seen: Timestamp,
    /// Whether its originals are gone.
    pub erased: bool,
    /// Why it cannot be sealed.
    pub problem: Option<String>,
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunState {
    /// It has spans that are not sealed yet.
    Open,
    /// Every span is in its latest revision.
    Sealed,
    /// Sealing it failed several times. It is tried again every hour.
    SetAside,
    /// Retention has deleted its evidence.
    Expired,
}

/// The run that an id names. A receipt's id also names one revision of it.
pub(super) struct Named {
    pub(super) run: RunRow,
    position: Option<Position>,
}

/// The run with this trace id or receipt id, or an unambiguous prefix of one.
pub(crate) fn summary(database: &Database, name: &str) -> Result<RunSummary> {
    database.with(Access::Read, |tx| named(tx, name)).map(|named| named.run.into())
}

/// The place in the ledger of the revision that `name` stands for.
pub(crate) fn locate(database: &Database, name: &str) -> Result<Position> {
    database.with(Access::Read, |tx| named(tx, name).and_then(|named| position(tx, &named)))
}

/// The matching runs, the newest first, or those of them after the run `last`. They are read a page at a time.
pub(crate) fn list<'s>(
    database: &'s Database,
    keyring: &Keyring,
    filter: &'s Filter,
    last: Option<RunId>,
) -> Result<impl Iterator<Item = Result<RunSummary>> + use<'s>> {
    let last = last.map(|run| database.with(Access::Read, |tx| named(tx, &run.to_string()))).transpose()?;
    let conversation =
        filter.conversation.as_ref().map(|id| keyring.intake_key().map(|key| key.tag(id.as_bytes())));
    let selection = Selection {
        service: filter.service.as_deref(),
        conversation: conversation.transpose()?,
        since: filter.since.map(Timestamp::as_millisecond),
        until: filter.until.map(Timestamp::as_millisecond),
    };
    let mut before = Some(last.map_or(i64::MAX, |last| last.run.no));
    let pages = std::iter::from_fn(move || {
        let bound = before.take()?;
        let page = database.with(Access::Read, |tx| runs::list(tx, &selection, bound, PAGE));
        before = page.as_ref().ok().and_then(|page| page.get(PAGE - 1)).map(|last| last.no);
        Some(page.map_or_else(
            |error| vec![Err(error)],
            |page| page.into_iter().map(|run| Ok(run.into())).collect(),
        ))
    });
    Ok(pages.flatten())
}

pub(super) fn named(tx: &mut Tx, name: &str) -> Result<Named> {
    let not_found = || RunError::NotFound(name.chars().take(80).collect());
    let lowercase = name.trim().to_ascii_lowercase();
    let receipt = lowercase.strip_prefix(ReceiptId::PREFIX);
    let digits = receipt.unwrap_or(&lowercase);
    let bound = |fill: &str| {
        const_hex::decode_to_array([digits, &fill.repeat(32usize.saturating_sub(digits.len()))].concat())
    };
    let (Ok(low), Ok(high), false) = (bound("0"), bound("f"), digits.is_empty()) else {
        return Err(not_found().into());
    };
    let mut found = Vec::new();
    if receipt.is_none() {
        found.extend(runs::between(tx, &low, &high)?.into_iter().map(|no| (no, None)));
    } else {
        for position in ledger::receipts_between(tx, &low, &high)? {
            found.extend(
                ledger::entries(tx, position, 1)?
                    .pop()
                    .and_then(|(_, entry)| entry.run)
                    .map(|no| (no, Some(position))),
            );
        }
    }
    match found[..] {
        [] => Err(not_found().into()),
        [(no, position)] => Ok(Named { run: runs::by_number(tx, &[no])?.swap_remove(0), position }),
        _ => Err(RunError::Ambiguous(name.into()).into()),
    }
}

/// The named revision, else the latest.
pub(super) fn position(tx: &mut Tx, Named { run, position }: &Named) -> Result<Position> {
    match (position, run.revision, &run.problem) {
        _ if run.kept == Kept::Nothing => Err(RunError::Expired(run.id).into()),
        (Some(position), ..) => Ok(*position),
        (None, 0, Some(problem)) if run.failures >= MAX_FAILURES => {
            Err(RunError::Unsealable { run: run.id, problem: problem.clone() }.into())
        }
        (None, 0, _) => Err(RunError::NotSealed(run.id).into()),
        (None, ..) => seals::revision(tx, run.no, run.revision)?
            .ok_or_else(|| Error::damaged("a run's revision is missing")),
    }
}

impl From<RunRow> for RunSummary {
    fn from(run: RunRow) -> Self {
        let time = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
        let latest = run.latest.as_ref();
        Self {
            run_id: run.id,
            state: match run.due {
                _ if run.kept == Kept::Nothing => RunState::Expired,
                _ if run.failures >= MAX_FAILURES => RunState::SetAside,
                Some(_) => RunState::Open,
                None => RunState::Sealed,
            },
            revision: run.revision,
            service: latest.and_then(|latest| latest.service.as_deref()).map(Into::into),
            call_count: latest.map(|latest| latest.calls),
            verdict: latest.map(|latest| latest.verdict),
            receipt_id: latest.map(|latest| latest.receipt_id),
            first_seen: time(run.first_seen),
            last_seen: time(run.last_seen),
            erased: run.kept != Kept::Everything,
            problem: run.problem.filter(|_| run.failures >= MAX_FAILURES),
        }
    }
}
