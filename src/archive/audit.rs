//! Checks all that a store has sealed, a page at a time, so that a server can go on beside it.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::logs::ENTRY_PAGE;
use super::{bundle, envelope};
use crate::error::{Error, Result, StoreError};
use crate::evidence::merkle::{self, Frontier};
use crate::evidence::{
    Hash, Instructions, KeyRole, NoteKey, ReceiptId, Timestamp, Trust, Verified, rfc3161, verify,
};
use crate::store::ledger::{self, Entry, Position};
use crate::store::runs::{self, Kept};
use crate::store::{Access, Database, Tx, identity, seals, vouches};

/// Walks through a store, and tells `report` of each fault.
pub(crate) struct Audit<'a, R> {
    database: &'a Database,
    instructions: Instructions,
    trust: Trust,
    report: R,
}

impl<'a, R: FnMut(String)> Audit<'a, R> {
    /// Returns how many receipts were verified. `progress` is called for each entry.
    pub(crate) fn run(
        database: &'a Database,
        instructions: Instructions,
        report: R,
        progress: impl Fn(),
    ) -> Result<u64> {
        let (head, logs) = database.with(Access::Read, |tx| Ok((ledger::head(tx)?, ledger::logs(tx)?)))?;
        let mut audit = Self { database, instructions, trust: Trust::default(), report };
        // The keys are read after the logs, so that they include every key that has signed in them, even
        // during a rotation.
        audit.trust.keys = database.with(Access::Read, identity::public_keys)?;
        if logs
            .last()
            .is_none_or(|last| (&last.checkpoint.origin, last.checkpoint.size) != (&head.origin, head.size))
        {
            (audit.report)("the ledger's head is not its last checkpoint".into());
        }
        let mut receipts = 0;
        for (log, note) in (0..).zip(&logs) {
            receipts += audit.log(log, &note.checkpoint.origin, note.checkpoint.size, &progress)?;
        }
        audit.runs()?;
        Ok(receipts)
    }

    fn log(&mut self, log: u32, origin: &str, size: u64, progress: impl Fn()) -> Result<u64> {
        let (mut tree, mut receipts) = (Frontier::default(), 0);
        while tree.size() < size {
            let first = Position::new(log, tree.size());
            let count = (size - tree.size()).min(ENTRY_PAGE as u64) as usize;
            let page = self.database.with(Access::Read, |tx| ledger::entries(tx, first, count))?;
            if !page.iter().map(|(position, _)| position.0).eq((first.0..).take(count)) {
                (self.report)(format!("{origin}: an entry is missing at or after {}", tree.size()));
                break;
            }
            for (position, entry) in page {
                let completed = tree.push(merkle::leaf(entry.bytes.0));
                let place = format!("{origin}, entry {}", position.index());
                self.check(&place, |tx, trust| {
                    ensure(
                        ledger::nodes(tx, position)? == completed,
                        "the tree does not have this entry's hash",
                    )?;
                    check_checkpoint(tx, Position(position.0 + 1), origin, &tree, trust)
                })?;
                let instructions = self.instructions.clone();
                let checked =
                    self.check(&place, |tx, trust| check_seal(tx, position, entry, instructions, trust))?;
                receipts += u64::from(checked == Some(true));
                progress();
            }
        }
        Ok(receipts)
    }

    /// Checks that no run points at a revision that the ledger lacks.
    fn runs(&mut self) -> Result<()> {
        let mut after = -1;
        loop {
            let runs = self.database.with(Access::Read, |tx| runs::after(tx, after, ENTRY_PAGE))?;
            let Some(last) = runs.last() else { return Ok(()) };
            after = last.no;
            for run in runs.iter().filter(|run| run.revision > 0) {
                self.check(&format!("run {}", run.id), |tx, _| {
                    let position = seals::revision(tx, run.no, run.revision)?;
                    let entry = position.map(|position| ledger::entry(tx, position)).transpose()?;
                    let subject = Hash::of(run.id.to_string());
                    let revision = entry.and_then(|entry| entry.bytes.revision_of(subject));
                    ensure(revision == Some(run.revision), "its latest revision is not in the ledger")
                })?;
            }
        }
    }

    /// Damage is reported and gives `None`. Any other error ends the audit.
    fn check<T>(
        &mut self,
        place: &str,
        work: impl FnOnce(&mut Tx, &Trust) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.database.with(Access::Read, |tx| work(tx, &self.trust)) {
            Err(Error::Store(StoreError::Damaged(problem))) => {
                (self.report)(format!("{place}: {problem}"));
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

/// Checks the checkpoint at `position`, if there is one, with its cosignatures and timestamps.
fn check_checkpoint(
    tx: &mut Tx,
    position: Position,
    origin: &str,
    tree: &Frontier,
    trust: &Trust,
) -> Result<()> {
    if !ledger::has_checkpoint(tx, position)? {
        return Ok(());
    }
    let vouched = vouches::vouched(tx, position)?;
    let (note, text) = (&vouched.note, vouched.note.checkpoint.to_string());
    let is_of_tree = note.checkpoint.origin == origin && note.checkpoint.head() == tree.head();
    ensure(is_of_tree, "the entries do not lead to the checkpoint")?;
    ensure(
        trust.keys.iter().any(|&key| note.is_signed_by(key)),
        "no key of this store signed the checkpoint",
    )?;
    for witness in vouched.vouchers.iter().filter_map(|name| NoteKey::parse(name, KeyRole::Witness)) {
        ensure(matches!(note.cosigned_at(&witness), Ok(Some(_))), "a cosignature is not valid")?;
    }
    for response in &vouched.timestamps {
        let response = BASE64_STANDARD.decode(response).unwrap_or_default();
        ensure(rfc3161::Token::read(&response, text.as_bytes(), None).is_ok(), "a timestamp is not valid")?;
    }
    Ok(())
}

/// Verifies the entry's evidence as a client would. `false` if retention has deleted it.
fn check_seal(
    tx: &mut Tx,
    position: Position,
    entry: Entry,
    instructions: Instructions,
    trust: &Trust,
) -> Result<bool> {
    let check = |file: String| -> Result<Verified> {
        let verified = verify(file.as_bytes(), trust, Timestamp::MIN).map_err(Error::damaged)?;
        let id = verified.payload.get("id").and_then(|id| id.as_str()?.parse::<ReceiptId>().ok());
        ensure(id == Some(entry.receipt_id), "the receipt is filed under another id")?;
        Ok(verified)
    };
    ensure(
        ledger::receipts_between(tx, &entry.receipt_id.0, &entry.receipt_id.0)? == [position],
        "its id is not indexed",
    )?;
    let Some(no) = entry.run else {
        let envelope = envelope::at(tx, position, instructions)?
            .ok_or_else(|| Error::damaged("the receipt is missing"))?;
        return check(envelope.to_json()).map(|_| true);
    };
    let run = runs::by_number(tx, &[no])?.swap_remove(0);
    let is_listed =
        entry.revision <= run.revision && seals::revision(tx, no, entry.revision)? == Some(position);
    ensure(is_listed, "its run does not list this revision")?;
    if run.kept == Kept::Nothing {
        return Ok(false);
    }
    let header = check(bundle::whole(tx, position)?.to_json())?.run.and_then(|run| run.header);
    let before = seals::revision(tx, no, entry.revision.saturating_sub(1))?;
    let before = before.map(|before| ledger::entry(tx, before)).transpose()?.map(|before| before.receipt_id);
    let follows = header.is_some_and(|header| {
        (header.run_id, header.revision, header.supersedes) == (run.id, entry.revision, before)
    });
    ensure(follows, "the manifest does not follow its run's revision before").map(|()| true)
}

fn ensure(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(problem)) }
}
