//! Seals one batch of runs.
//!
//! Manifests are written and signed outside any lock. The transaction that stores them then checks that
//! no other sealer came first, and a receipt that loses that race never leaves this process.

use super::Sealer;
use super::manifest::{Draft, client_of};
use super::notice::notices;
use super::receipt::ReceiptWriter;
use super::timers::Schedule;
use crate::capture::Part;
use crate::capture::assemble::{Assembly, ConversationKeys, Facts};
use crate::capture::facts::Name;
use crate::error::{Error, Result, StoreError};
use crate::evidence::{RunId, Verdict};
use crate::random::Random;
use crate::store::conversations::RunKeys;
use crate::store::intake::{self, Origin};
use crate::store::queue::{self, CopyQueue};
use crate::store::runs::{self, Latest, MAX_FAILURES, RunRow};
use crate::store::seals::{self, NewSeal};
use crate::store::{Access, Millis, ParentLinks, Tx, ledger, parent_links, parts};
use crate::vault::Tag;

/// A run this large could exhaust the memory, so its try is counted before it is made.
const RISKY_RECORDS: u32 = 50_000;

const RETRY: Millis = 1000;
const SET_ASIDE_RETRY: Millis = 3_600_000;

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) failed: Vec<(RunId, String)>,
    /// Runs that are still open because another sealer, or a new key, came between.
    pub(super) overtaken: Vec<RunRow>,
    /// Runs outside the batch that gained a fact from one in it. Those that were sealed before are due again.
    pub(super) joined: Vec<RunRow>,
}

/// A run as it was read, and what to do with it.
struct Prepared {
    run: RunRow,
    step: Step,
    joining: Option<Joining>,
}

/// What is needed to join a run with the others of its conversation.
struct Joining {
    client: Tag,
    keys: ConversationKeys,
    /// The tools of the calls that may answer another run's requests.
    tools: Vec<Name>,
}

enum Step {
    Wait(Millis),
    /// The new spans change nothing that the manifest says, or the trace is no run yet.
    Unchanged,
    Seal(Box<Revision>),
    Fail(String),
}

struct Revision {
    seal: NewSeal,
    latest: Latest,
    hidden: Option<Part>,
    forced: bool,
}

impl Sealer {
    /// Without a `schedule`, no run waits.
    pub(super) fn attempt(&mut self, runs: Vec<RunRow>, schedule: Option<Schedule>) -> Result<Outcome> {
        match self.seal_batch(runs.clone(), schedule) {
            // One run's damage must not block the others.
            Err(Error::Store(StoreError::Damaged(problem))) => match &runs[..] {
                [run] => self.finish(vec![Prepared {
                    run: run.clone(),
                    step: Step::Fail(StoreError::Damaged(problem).to_string()),
                    joining: None,
                }]),
                _ => runs.into_iter().try_fold(Outcome::default(), |mut all, run| {
                    let one = self.attempt(vec![run], schedule)?;
                    all.failed.extend(one.failed);
                    all.overtaken.extend(one.overtaken);
                    all.joined.extend(one.joined);
                    Ok(all)
                }),
            },
            result => result,
        }
    }

    fn seal_batch(&mut self, runs: Vec<RunRow>, schedule: Option<Schedule>) -> Result<Outcome> {
        let mut batch = self.prepare(runs, schedule)?;
        let joining_runs =
            || batch.iter().filter_map(|prepared| Some((&prepared.run, prepared.joining.as_ref()?)));
        let keys: Vec<_> = joining_runs()
            .map(|(run, joining)| RunKeys { run, client: joining.client, keys: &joining.keys })
            .collect();
        let name_of = |id, tool| {
            joining_runs()
                .find(|(run, _)| run.id == id)?
                .1
                .tools
                .iter()
                .find(|name| name.tag == tool)
                .cloned()
        };
        let place = |batch: &[Prepared], run: &RunRow| {
            batch.binary_search_by_key(&run.id, |prepared| prepared.run.id).ok()
        };
        let (inside, joined): (Vec<_>, Vec<_>) = self
            .join_conversations(&keys, name_of)?
            .into_iter()
            .partition(|run| place(&batch, run).is_some());
        // What a run has just learnt from the others goes into this revision, and does not need one of its own.
        if !inside.is_empty() {
            for again in self.prepare(inside, schedule)? {
                if let Some(place) = place(&batch, &again.run) {
                    batch[place] = again;
                }
            }
        }
        Ok(Outcome { joined, ..self.finish(batch)? })
    }

    /// The result is sorted by run id.
    fn prepare(&mut self, mut runs: Vec<RunRow>, schedule: Option<Schedule>) -> Result<Vec<Prepared>> {
        self.restore_check.run()?;
        runs.sort_unstable_by_key(|run| run.id);
        let ids: Vec<_> = runs.iter().map(|run| run.id).collect();
        self.database.await_links()?;
        let (head, now, links) = self.database.with(Access::Read, |tx| {
            Ok((ledger::head(tx)?, tx.now()?, parent_links::of_traces(tx, &ids)?))
        })?;
        self.add_parent_links(links, &mut runs)?;
        if let Some(reason) = head.halted {
            return Err(Error::Halted(reason));
        }
        if head.key != self.key.verifying_key().into() {
            self.key = self.keyring.signing_key(head.key)?;
        }

        let waits = |run: &RunRow| {
            schedule
                .filter(|schedule| !schedule.is_overdue(run))
                .map(|schedule| schedule.earliest(run))
                .filter(|&time| Some(time) > schedule.map(|schedule| schedule.now))
        };
        let ready: Vec<&RunRow> = runs.iter().filter(|run| waits(run).is_none()).collect();
        if let [run] = ready[..]
            && run.records >= RISKY_RECORDS
        {
            self.count_try(run, now)?;
        }
        let mut facts: Vec<Result<Facts>> =
            ready.iter().map(|run| Ok(Facts::with_capacity(run.records))).collect();
        self.database.with(Access::Read, |tx| {
            parts::for_each(tx, &ready, |index, records| {
                if let Ok(Err(error)) = facts[index].as_mut().map(|facts| facts.add(records)) {
                    facts[index] = Err(error.into());
                }
            })
        })?;

        let receipts = ReceiptWriter::new(&self.config.issuer, &self.key, now);
        let mut random = Random::default();
        let mut facts = facts.into_iter();
        let step = |run: RunRow| {
            let step = match waits(&run) {
                Some(until) => Ok((Step::Wait(until), None)),
                // `facts` has one item for each run that does not wait, in the same order.
                None => facts
                    .next()
                    .unwrap_or_else(|| Ok(Facts::default()))
                    .and_then(|facts| self.step(&run, facts, schedule, &receipts, &mut random)),
            };
            let (step, joining) = step.unwrap_or_else(|error| (Step::Fail(error.to_string()), None));
            Prepared { run, step, joining }
        };
        Ok(runs.into_iter().map(step).collect())
    }

    fn step(
        &self,
        run: &RunRow,
        mut facts: Facts,
        schedule: Option<Schedule>,
        receipts: &ReceiptWriter,
        random: &mut Random,
    ) -> Result<(Step, Option<Joining>)> {
        if facts.records() != run.records {
            return Err(Error::damaged("some of the run's spans are missing"));
        }
        if !facts.is_run() {
            return Ok((Step::Unchanged, None));
        }
        let earlier = std::mem::take(&mut facts.hidden);
        facts.unmask(&self.intake);
        let mut assembly = facts.assemble(|senders| client_of(&self.config, senders, &self.intake));
        let mut forced = false;
        if let Some(schedule) = schedule {
            let ready = schedule.ready(run, assembly.root, assembly.rooted);
            forced = ready > schedule.now;
            if forced && !schedule.is_overdue(run) {
                return Ok((Step::Wait(ready), None));
            }
        }
        let (detectors, conversation) =
            (assembly.dialects.iter().map(|&name| name.into()).collect(), assembly.conversation);
        let joining = Joining::take(run, &mut assembly);
        let draft = Draft::new(run, assembly, &earlier, &self.config, &self.intake, random)?;
        // A large run's facts and its text need not be in memory together.
        drop(facts);
        let mut manifest = draft.write(run);
        if run.latest.as_ref().is_some_and(|latest| latest.digest == manifest.digest) {
            return Ok((Step::Unchanged, joining));
        }
        let (digest, calls, verdict) =
            (manifest.digest, manifest.params.call_count, Verdict::of(manifest.codes.iter().copied()));
        let (service, hidden) = (manifest.service.take(), manifest.hidden.take());
        let seal = receipts.seal(run.no, manifest, detectors, random)?;
        let latest =
            Latest { receipt_id: seal.entry.receipt_id, digest, verdict, calls, service, conversation };
        Ok((Step::Seal(Box::new(Revision { seal, latest, hidden, forced })), joining))
    }

    /// `steps` is sorted by run id.
    fn finish(&mut self, steps: Vec<Prepared>) -> Result<Outcome> {
        let signs = steps.iter().any(|prepared| matches!(prepared.step, Step::Seal(_)));
        let mut tx = self.database.begin(if signs { Access::Write } else { Access::Relaxed })?;
        let mut head = signs.then(|| ledger::lock_head(&mut tx)).transpose()?;
        let has_key = head.as_ref().is_none_or(|head| head.key == self.key.verifying_key().into());
        let now = tx.now()?;
        let current = runs::lock(&mut tx, &steps.iter().map(|prepared| prepared.run.id).collect::<Vec<_>>())?;

        let mut outcome = Outcome::default();
        let (mut rows, mut sealed) = (Vec::new(), Vec::new());
        for (Prepared { run: seen, step, .. }, mut run) in
            steps.iter().zip(current).filter_map(|(step, run)| Some((step, run?)))
        {
            if run.revision != seen.revision || run.kept != seen.kept || !has_key {
                outcome.overtaken.extend(run.due.map(|_| run));
                continue;
            }
            let mut due = None;
            (run.failures, run.problem) = (0, None);
            match step {
                Step::Wait(until) => due = Some(*until),
                Step::Unchanged => {}
                Step::Seal(revision) => {
                    run.revision += 1;
                    run.forced += u32::from(revision.forced);
                    run.latest = Some(revision.latest.clone());
                    run.opened = now;
                    sealed.push((rows.len(), revision));
                }
                Step::Fail(problem) => {
                    tracing::error!(run = %run.id, "the run cannot be sealed: {problem}");
                    (run.failures, run.problem) = (seen.failures + 1, Some(problem.clone()));
                    due = Some(retry_time(run.failures, now));
                    outcome.failed.push((run.id, problem.clone()));
                }
            }
            // A span that landed meanwhile leaves the run due.
            run.due = if run.parts == seen.parts || run.failures > 0 { due } else { Some(now + 1) };
            rows.push(run);
        }
        runs::save_progress(&mut tx, &rows)?;
        if let (Some(head), false) = (&mut head, sealed.is_empty()) {
            seals::append(
                &mut tx,
                head,
                &sealed.iter().map(|(_, revision)| &revision.seal).collect::<Vec<_>>(),
                &self.key,
            )?;
            self.add_parts(
                &mut tx,
                &sealed.iter().filter_map(|(_, revision)| revision.hidden.as_ref()).collect::<Vec<_>>(),
            )?;
            if self.announces {
                let copies = notices(&sealed.iter().map(|&(row, _)| &rows[row]).collect::<Vec<_>>(), now);
                queue::push(&mut tx, CopyQueue::Outgoing, &copies.iter().collect::<Vec<_>>())?;
            }
        }
        tx.commit()?;
        self.sealed += sealed.len() as u64;
        Ok(outcome)
    }

    /// Moves the links that arrived before their traces became runs into those runs, which are sorted by id.
    fn add_parent_links(&self, links: Vec<ParentLinks>, runs: &mut [RunRow]) -> Result<()> {
        if links.is_empty() {
            return Ok(());
        }
        let parts: Vec<_> = links.iter().map(|links| Part::from_links(links.trace, &links.records)).collect();
        for grown in
            self.database.with(Access::Write, |tx| self.add_parts(tx, &parts.iter().collect::<Vec<_>>()))?
        {
            if let Ok(index) = runs.binary_search_by_key(&grown.id, |run| run.id) {
                runs[index] = grown;
            }
        }
        Ok(())
    }

    fn add_parts(&self, tx: &mut Tx, parts: &[&Part]) -> Result<Vec<RunRow>> {
        if parts.is_empty() {
            return Ok(Vec::new());
        }
        Ok(intake::admit(tx, parts, &self.intake, Origin::Sealer)?.runs)
    }

    /// If this process dies on the run, the next one does not try it for ever.
    fn count_try(&self, run: &RunRow, now: Millis) -> Result<()> {
        self.database.with(Access::Write, |tx| {
            let mut rows: Vec<_> =
                runs::lock(tx, &[run.id])?.into_iter().flatten().filter(|row| row.due.is_some()).collect();
            for row in &mut rows {
                row.failures += 1;
                row.problem = Some(
                    "the process ended while sealing it, perhaps for lack of memory; give it more".into(),
                );
                row.due = Some(retry_time(row.failures, now));
            }
            runs::save_progress(tx, &rows)
        })
    }
}

impl Joining {
    /// `None` if the run has none, and has no earlier revision whose open requests it may have closed.
    fn take(run: &RunRow, assembly: &mut Assembly) -> Option<Self> {
        let keys = std::mem::take(&mut assembly.keys);
        let was_in_doubt = run.latest.as_ref().is_some_and(|latest| latest.verdict != Verdict::Safe);
        if keys.is_empty() && !was_in_doubt {
            return None;
        }
        let mut wanted: foldhash::HashSet<_> =
            keys.answers.iter().chain(&keys.unlikely_answers).filter_map(|answer| answer.tool).collect();
        let tools = assembly
            .lines
            .iter()
            .filter_map(|line| line.tool)
            .filter(|tool| wanted.remove(&tool.tag))
            .cloned()
            .collect();
        Some(Self { client: assembly.client, keys, tools })
    }
}

fn retry_time(failures: u32, now: Millis) -> Millis {
    now + if failures < MAX_FAILURES { RETRY } else { SET_ASIDE_RETRY }
}
