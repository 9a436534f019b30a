//! Tells each run which later runs took up its work.

use super::Sealer;
use crate::capture::Part;
use crate::capture::assemble::Decided;
use crate::capture::facts::{Continuation, Fact, Name};
use crate::capture::record::{NO_FINGERPRINT, Record};
use crate::error::Result;
use crate::evidence::RunId;
use crate::store::conversations::{self, Match, RunKeys};
use crate::store::intake::{self, Origin};
use crate::store::runs::RunRow;
use crate::store::{Access, ledger};
use crate::vault::Tag;

impl Sealer {
    /// Matches these runs' keys with those of all others, and returns the runs that gained a fact by it.
    ///
    /// `name_of` finds a tool's name by its tag, among the calls of one of these runs.
    pub(super) fn join_conversations(
        &self,
        runs: &[RunKeys],
        name_of: impl Fn(RunId, Tag) -> Option<Name>,
    ) -> Result<Vec<RunRow>> {
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        // The seal that follows makes this durable. If it does not come, the runs are still due and are joined again.
        self.database.with(Access::Relaxed, |tx| {
            ledger::lock_head(tx)?;
            let mut parts = Vec::new();
            for Match { request, answer } in conversations::join(tx, runs)? {
                let tool = answer.key.tool.and_then(|tool| name_of(answer.run, tool));
                parts.push(self.continuation(
                    request.run,
                    Continuation {
                        run: answer.run,
                        client: answer.client,
                        request: Some(request.key.call),
                        tool,
                    },
                ));
                let call = answer.key.call;
                let learnt = match (request.key.decided, answer.key.decided) {
                    _ if request.client != answer.client => None,
                    (Decided::Asked, Decided::Allowed) => Some((&b"\0asked"[..], Fact::AskedEarlier(call))),
                    (Decided::Refused, _) => Some((&b"\0refused"[..], Fact::RefusedEarlier(call))),
                    _ => None,
                };
                parts.extend(
                    learnt.map(|(kind, fact)| self.note(answer.run, &[kind, &call.0.to_le_bytes()], &fact)),
                );
            }
            for &RunKeys { run, client, keys } in runs {
                parts.extend(keys.links.iter().map(|&earlier| {
                    self.continuation(
                        earlier,
                        Continuation { run: run.id, client, request: None, tool: None },
                    )
                }));
            }
            if parts.is_empty() {
                return Ok(Vec::new());
            }
            Ok(intake::admit(tx, &parts.iter().collect::<Vec<_>>(), &self.intake, Origin::LaterRun)?.grown)
        })
    }

    fn continuation(&self, earlier: RunId, later: Continuation) -> Part {
        let [client, request] =
            [Some(later.client), later.request].map(|tag| tag.map_or(0, |tag| tag.0).to_le_bytes());
        let run = later.run;
        self.note(earlier, &[b"\0continued", &run.0, &client, &request], &Fact::Continued(later))
    }

    /// A fact for `run`, which is stored once however often one with this `identity` is added.
    fn note(&self, run: RunId, identity: &[&[u8]], fact: &Fact) -> Part {
        // A span can link to a run whose own spans have yet to arrive.
        let mut part = Part { run, creates_run: true, ..Part::default() };
        Record::put(
            &mut part.records,
            self.intake.tag(&identity.concat()).0.cast_signed(),
            NO_FINGERPRINT,
            fact,
        );
        part
    }
}
