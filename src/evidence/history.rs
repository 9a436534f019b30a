//! What several files of one run show together: a fork, or revisions that can be compared.

use std::collections::{BTreeMap, HashMap};

use super::{Hash, PublicKey, RunId, Verified};

/// The revisions that a client has verified. It keeps a label for each, such as its file's path, and no calls.
///
/// ```
/// use spanseal::evidence::{History, Timestamp, Trust, compare_revisions, verify};
///
/// # let files = [
/// #     &include_bytes!("../../tests/data/released/0.1.0/revision-1.json")[..],
/// #     &include_bytes!("../../tests/data/released/0.1.0/revision-2.json")[..],
/// # ];
/// let (mut history, mut runs) = (History::default(), Vec::new());
/// for (index, file) in files.iter().enumerate() {
///     let verified = verify(file, &Trust::default(), Timestamp::now())?;
///     history.add(index, &verified);
///     runs.extend(verified.run);
/// }
/// assert!(history.forks().is_empty());
/// for (&earlier, &later) in history.successions() {
///     assert!(compare_revisions(&runs[earlier], &runs[later]).vanished.is_empty());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct History<Label> {
    /// The first manifest that was seen of each revision.
    manifests: HashMap<SignedRevision, (Hash, Label)>,
    /// The files that have a whole manifest, by run and revision.
    whole: BTreeMap<RunId, BTreeMap<u32, Label>>,
    forks: Vec<Fork<Label>>,
}

/// One key has signed two different manifests as the same revision of a run.
///
/// Each file is sound by itself, but together they show that the issuer rewrote the revision.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fork<Label> {
    /// The run.
    pub run_id: RunId,
    /// The revision that exists twice.
    pub revision: u32,
    /// The two files, in the order in which they were added.
    pub files: [Label; 2],
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SignedRevision {
    key: PublicKey,
    run_id: RunId,
    revision: u32,
}

impl<Label: Clone> History<Label> {
    /// Notes a file. A receipt without a run adds nothing.
    pub fn add(&mut self, label: Label, verified: &Verified) {
        let Some(run) = &verified.run else { return };
        let (run_id, revision, hash) = (run.params.run_id, run.params.revision, run.params.manifest_sha256);
        let signed = SignedRevision { key: verified.key, run_id, revision };
        let (first_hash, first) = self.manifests.entry(signed).or_insert_with(|| (hash, label.clone()));
        if *first_hash != hash {
            self.forks.push(Fork { run_id, revision, files: [first.clone(), label.clone()] });
        }
        if run.header.is_some() {
            self.whole.entry(run_id).or_default().insert(revision, label);
        }
    }

    /// Every fork among the files.
    pub fn forks(&self) -> &[Fork<Label>] {
        &self.forks
    }

    /// Each whole manifest, paired with the next later one of its run, for [`compare_revisions`](super::compare_revisions).
    pub fn successions(&self) -> impl Iterator<Item = (&Label, &Label)> {
        self.whole.values().flat_map(|revisions| revisions.values().zip(revisions.values().skip(1)))
    }
}

impl<Label> Default for History<Label> {
    fn default() -> Self {
        Self { manifests: HashMap::new(), whole: BTreeMap::new(), forks: Vec::new() }
    }
}
