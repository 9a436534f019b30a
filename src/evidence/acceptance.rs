//! Accepts the runs of a conversation together, or not at all.

use std::collections::{BTreeSet, HashMap};

use compact_str::CompactString;

use super::{Error, Header, RunId, Unmet, Verified};

/// Works out which runs meet a client's requirements, when some of them are continued in others.
///
/// Verify every file and [`add`](Self::add) its result. Then put [`accepted_runs`](Self::accepted_runs) into
/// [`Trust::accepted_runs`](super::Trust::accepted_runs), and verify again the files that failed with
/// [`Unmet::Continued`].
#[derive(Debug, Default)]
pub struct Acceptance {
    /// The runs that meet every requirement by themselves.
    candidates: BTreeSet<ClientsRun>,
    /// For each run, the candidates that it continues.
    continues: HashMap<ClientsRun, Vec<ClientsRun>>,
}

/// A run with its client. Only the same client's runs can continue it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientsRun {
    /// The header's `client`.
    pub client: Option<CompactString>,
    /// The trace id.
    pub run_id: RunId,
}

impl Acceptance {
    /// Notes what verifying one file gave.
    pub fn add(&mut self, result: Result<&Verified, &Error>) {
        match result {
            Ok(Verified { run: Some(run), .. }) => self
                .candidates
                .extend(run.header.as_ref().map(|header| ClientsRun::with(header, header.run_id))),
            Err(Error::Unmet(Unmet::Continued { run, missing })) => {
                self.candidates.insert(run.clone());
                for &run_id in missing {
                    self.continues.entry(ClientsRun { run_id, ..run.clone() }).or_default().push(run.clone());
                }
            }
            _ => {}
        }
    }

    /// The runs that meet the requirements, and whose continuations all do.
    pub fn accepted_runs(mut self) -> BTreeSet<ClientsRun> {
        let mut refused: Vec<_> =
            self.continues.keys().filter(|run| !self.candidates.contains(run)).cloned().collect();
        while let Some(run) = refused.pop() {
            let earlier = self.continues.remove(&run).unwrap_or_default();
            refused.extend(earlier.into_iter().filter(|run| self.candidates.remove(run)));
        }
        self.candidates
    }
}

impl ClientsRun {
    /// The run `run_id` of the client that `header` names.
    pub(super) fn with(header: &Header, run_id: RunId) -> Self {
        Self { client: header.client.clone(), run_id }
    }
}
