//! Accepts the runs of a conversation together, or not at all.

use std::collections::{BTreeSet, HashMap};

use super::{Error, RunId, Unmet, Verified};

/// Works out which runs meet a client's requirements, when some of them are continued in others.
///
/// Verify every file and [`add`](Self::add) its result. Then put [`accepted_runs`](Self::accepted_runs) into
/// [`Trust::accepted_runs`](super::Trust::accepted_runs), and verify again the files that failed with
/// [`Unmet::Continued`].
#[derive(Debug, Default)]
pub struct Acceptance {
    /// The runs that meet every requirement by themselves.
    candidates: BTreeSet<RunId>,
    /// For each run, the candidates that it continues.
    continues: HashMap<RunId, Vec<RunId>>,
}

impl Acceptance {
    /// Notes what verifying one file gave.
    pub fn add(&mut self, result: Result<&Verified, &Error>) {
        match result {
            Ok(Verified { run: Some(run), .. }) if run.header.is_some() => {
                drop(self.candidates.insert(run.params.run_id))
            }
            Err(Error::Unmet(Unmet::Continued { run_id, missing })) => {
                self.candidates.insert(*run_id);
                missing.iter().for_each(|later| self.continues.entry(*later).or_default().push(*run_id));
            }
            _ => {}
        }
    }

    /// The runs that meet the requirements, and whose continuations all do.
    pub fn accepted_runs(mut self) -> BTreeSet<RunId> {
        let mut refused: Vec<_> =
            self.continues.keys().filter(|run| !self.candidates.contains(run)).copied().collect();
        while let Some(run) = refused.pop() {
            let earlier = self.continues.remove(&run).unwrap_or_default();
            refused.extend(earlier.into_iter().filter(|run| self.candidates.remove(run)));
        }
        self.candidates
    }
}
