//! Bundles of whole runs, and of single calls with their content.

use serde::de::DeserializeOwned;

use super::envelope::Proven;
use crate::capture::commit::Originals;
use crate::capture::facts::record_id;
use crate::error::{Error, Result, RunError};
use crate::evidence::manifest::lines;
use crate::evidence::{
    BUNDLE_FORMAT, Bundle, Call, Commitment, Disclosure, Hash, Header, ProvenLine, merkle,
};
use crate::store::ledger::Position;
use crate::store::runs::{Kept, RunRow};
use crate::store::seals::CHUNK_CALLS;
use crate::store::{Access, Store, Tx};
use crate::vault::VaultKey;

impl Store {
    /// The bundle of a run's latest revision, or of the revision whose receipt id is given.
    pub fn bundle(&self, run: &str) -> Result<Bundle> {
        self.with(Access::Read, |tx| {
            let named = tx.named(run)?;
            let position = tx.position(&named)?;
            tx.whole_bundle(position)
        })
    }

    /// A bundle that proves call `seq` and opens these `fields` of it, or all its commitments if none is named.
    ///
    /// It shows nothing of the other calls. With `seq` 0 it has the whole manifest and opens the header.
    ///
    /// ```
    /// use spanseal::error::{Error, RunError};
    /// # use spanseal::{Config, Encoding, Recorder, Sealer, Signal, Store};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let request = include_bytes!("../../examples/request.json");
    /// # let store = Store::open_or_create(Config::in_folder(folder.path()))?;
    /// # let runs = Recorder::new(&store)?.record(Signal::Traces, Encoding::Json, request)?.runs;
    /// # Sealer::new(&store)?.seal(&runs)?;
    /// # let run = runs[0].to_string();
    /// let bundle = store.disclose(&run, 1, &["result"])?;
    /// assert_eq!(bundle.disclosures[0].canonical, r#""sunny""#);
    ///
    /// store.erase(&run)?;
    /// assert!(matches!(store.disclose(&run, 1, &[]), Err(Error::Run(RunError::Erased(_)))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn disclose(&self, run: &str, seq: u64, fields: &[&str]) -> Result<Bundle> {
        let key = self.vault_key()?;
        self.with(Access::Read, |tx| {
            let named = tx.named(run)?;
            let position = tx.position(&named)?;
            if named.run.kept != Kept::Everything {
                return Err(RunError::Erased(named.run.id).into());
            }
            let (mut bundle, available, likely) = if seq == 0 {
                let bundle = tx.whole_bundle(position)?;
                let header = header(bundle.manifest.as_deref().unwrap_or_default())?;
                (bundle, commitments(&Header::FIELDS, |field| header.commitment(field)), Vec::new())
            } else {
                let (bundle, call) = tx.call_bundle(position, seq)?;
                let likely =
                    tx.originals_of(&named.run, call.span_ids.iter().copied().map(record_id).collect())?;
                (bundle, commitments(&Call::FIELDS, |field| call.commitment(field)), likely)
            };
            let wanted = choose(seq, available, fields)?;
            bundle.disclosures = tx.open(&named.run, seq, wanted, likely, &key)?;
            Ok(bundle)
        })
    }
}

type Commitments = Vec<(&'static str, Commitment)>;

impl Tx<'_> {
    pub(crate) fn whole_bundle(&mut self, position: Position) -> Result<Bundle> {
        let manifest = self.manifest(position, 0..usize::MAX)?;
        let (bundle, _) = self.bare_bundle(position, header(&manifest)?)?;
        if Hash::of(&manifest) != bundle.params.manifest_sha256 {
            return Err(Error::damaged("a manifest does not have its sealed hash"));
        }
        Ok(Bundle { manifest: Some(manifest), ..bundle })
    }

    fn call_bundle(&mut self, position: Position, seq: u64) -> Result<(Bundle, Call)> {
        let first = self.manifest(position, 0..1)?;
        let (bundle, roots) = self.bare_bundle(position, header(&first)?)?;
        let count = bundle.params.call_count;
        if seq > count {
            return Err(RunError::NoSuchCall { seq, count }.into());
        }
        let (chunk, index) = ((seq as usize - 1) / CHUNK_CALLS, (seq as usize - 1) % CHUNK_CALLS);
        let text = if chunk == 0 { first } else { self.manifest(position, chunk..chunk + 1)? };
        let lines: Vec<_> = lines(&text).skip(usize::from(chunk == 0)).collect();
        let leaves: Vec<_> = lines.iter().map(merkle::leaf).collect();
        let (Some(&line), true) = (lines.get(index), roots.get(chunk) == Some(&merkle::root(&leaves))) else {
            return Err(Error::damaged("a manifest does not have its sealed root"));
        };
        let path = [merkle::inclusion_path(&leaves, index), merkle::inclusion_path(&roots, chunk)].concat();
        let calls = vec![ProvenLine { line: line.into(), path: path.iter().map(Hash::to_string).collect() }];
        Ok((Bundle { calls, ..bundle }, parse(line)?))
    }

    /// The bundle without any line, and the roots of its manifest's chunks.
    fn bare_bundle(&mut self, position: Position, header: Header) -> Result<(Bundle, Vec<Hash>)> {
        let Proven { seal, receipt, proof, timestamps, .. } =
            self.proven(position)?.ok_or_else(|| Error::damaged("a receipt is missing"))?;
        let bundle = Bundle {
            format: BUNDLE_FORMAT.into(),
            receipt,
            params: parse(&seal.params)?,
            manifest: None,
            calls: Vec::new(),
            disclosures: Vec::new(),
            ledger: proof.to_string(),
            timestamps,
            verify: header.verify,
        };
        Ok((bundle, seal.roots))
    }

    /// Looks in the `likely` vault items first, and then in all of the run's.
    fn open(
        &mut self,
        run: &RunRow,
        seq: u64,
        wanted: Commitments,
        likely: Vec<i64>,
        key: &VaultKey,
    ) -> Result<Vec<Disclosure>> {
        let mut opened = vec![None; wanted.len()];
        for items in [Some(likely), None] {
            for item in items.map_or_else(|| self.all_originals(run), Ok)? {
                let originals = key
                    .unlock(run.id, self.originals(item)?)
                    .ok_or_else(|| Error::damaged("an original does not decrypt"))?;
                let originals = Originals(originals);
                for (slot, &(field, commitment)) in
                    opened.iter_mut().zip(&wanted).filter(|(slot, _)| slot.is_none())
                {
                    let disclosure = |(salt, canonical): (crate::evidence::Salt, _)| Disclosure {
                        seq,
                        field: field.into(),
                        salt: salt.to_string(),
                        canonical,
                    };
                    *slot = originals.open(commitment).map(disclosure);
                }
                if opened.iter().all(Option::is_some) {
                    return Ok(opened.into_iter().flatten().collect());
                }
            }
        }
        Err(Error::damaged("an original is missing from the vault"))
    }
}

fn commitments(fields: &[&'static str], get: impl Fn(&str) -> Option<Commitment>) -> Commitments {
    fields.iter().filter_map(|&field| Some((field, get(field)?))).collect()
}

fn choose(seq: u64, mut available: Commitments, fields: &[&str]) -> Result<Commitments, RunError> {
    let names: Vec<_> = available.iter().map(|(name, _)| *name).collect();
    let absent = fields
        .iter()
        .copied()
        .find(|field| !names.contains(field))
        .or(names.is_empty().then_some("arguments"));
    if let Some(field) = absent {
        let available = match (names.is_empty(), seq) {
            (true, 0) => "none, since it is the header and hides nothing; calls count from 1".into(),
            (true, _) => "none, since no content was captured".into(),
            (false, _) => names.join(", "),
        };
        return Err(RunError::NoSuchField { seq, field: field.into(), available });
    }
    available.retain(|(name, _)| fields.is_empty() || fields.contains(name));
    Ok(available)
}

fn header(manifest: &str) -> Result<Header> {
    parse(lines(manifest).next().unwrap_or_default())
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| Error::damaged("a seal cannot be read"))
}
