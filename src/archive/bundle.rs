//! Bundles of whole runs, and of single calls with their content.

use serde::de::DeserializeOwned;

use super::envelope::{self, Proven};
use super::find;
use crate::capture::commit::Originals;
use crate::capture::record::record_id;
use crate::error::{Error, Result, RunError};
use crate::evidence::manifest::{lines, read_call, read_header};
use crate::evidence::{
    BUNDLE_FORMAT, Bundle, Call, Commitment, Disclosure, Hash, Header, ProvenLine, merkle,
};
use crate::store::ledger::Position;
use crate::store::runs::{Kept, RunRow};
use crate::store::seals::{self, CHUNK_CALLS};
use crate::store::{Access, Database, Tx, originals};
use crate::vault::VaultKey;

/// The bundle of a run's latest revision, or of the revision whose receipt id is given.
pub(crate) fn of_run(database: &Database, run: &str) -> Result<Bundle> {
    database.with(Access::Read, |tx| {
        let named = find::named(tx, run)?;
        let position = find::position(tx, &named)?;
        whole(tx, position)
    })
}

/// A bundle that proves call `seq` and opens these `fields` of it. With `seq` 0 it opens the header.
pub(crate) fn disclose(
    database: &Database,
    key: &VaultKey,
    run: &str,
    seq: u64,
    fields: &[&str],
) -> Result<Bundle> {
    database.with(Access::Read, |tx| {
        let named = find::named(tx, run)?;
        let position = find::position(tx, &named)?;
        if named.run.kept != Kept::Everything {
            return Err(RunError::Erased(named.run.id).into());
        }
        let (mut bundle, available, likely) = if seq == 0 {
            let bundle = whole(tx, position)?;
            let header = header(bundle.manifest.as_deref().unwrap_or_default())?;
            (bundle, commitments(&Header::FIELDS, |field| header.commitment(field)), Vec::new())
        } else {
            let (bundle, call) = of_call(tx, position, seq)?;
            let likely = originals::of_records(
                tx,
                &named.run,
                call.span_ids.iter().copied().map(record_id).collect(),
            )?;
            (bundle, commitments(&Call::FIELDS, |field| call.commitment(field)), likely)
        };
        let wanted = choose(seq, available, fields)?;
        bundle.disclosures = open(tx, &named.run, seq, wanted, likely, key)?;
        Ok(bundle)
    })
}

type Commitments = Vec<(&'static str, Commitment)>;

pub(crate) fn whole(tx: &mut Tx, position: Position) -> Result<Bundle> {
    let manifest = seals::manifest(tx, position, 0..usize::MAX)?;
    let (bundle, _) = without_lines(tx, position, header(&manifest)?)?;
    if Hash::of(&manifest) != bundle.params.manifest_sha256 {
        return Err(Error::damaged("a manifest does not have its sealed hash"));
    }
    Ok(Bundle { manifest: Some(manifest), ..bundle })
}

fn of_call(tx: &mut Tx, position: Position, seq: u64) -> Result<(Bundle, Call)> {
    let first = seals::manifest(tx, position, 0..1)?;
    let header = header(&first)?;
    let version = header.version();
    let (bundle, roots) = without_lines(tx, position, header)?;
    let count = bundle.params.call_count;
    if seq > count {
        return Err(RunError::NoSuchCall { seq, count }.into());
    }
    let (chunk, index) = ((seq as usize - 1) / CHUNK_CALLS, (seq as usize - 1) % CHUNK_CALLS);
    let text = if chunk == 0 { first } else { seals::manifest(tx, position, chunk..chunk + 1)? };
    let lines: Vec<_> = lines(&text).skip(usize::from(chunk == 0)).collect();
    let leaves: Vec<_> = lines.iter().map(merkle::leaf).collect();
    let (Some(&line), true) = (lines.get(index), roots.get(chunk) == Some(&merkle::root(&leaves))) else {
        return Err(Error::damaged("a manifest does not have its sealed root"));
    };
    let path = [merkle::inclusion_path(&leaves, index), merkle::inclusion_path(&roots, chunk)].concat();
    let calls = vec![ProvenLine { line: line.into(), path: path.iter().map(Hash::to_string).collect() }];
    Ok((Bundle { calls, ..bundle }, read_call(line, version).ok_or_else(unreadable)?))
}

/// The bundle without any line, and the roots of its manifest's chunks.
fn without_lines(tx: &mut Tx, position: Position, header: Header) -> Result<(Bundle, Vec<Hash>)> {
    let Proven { seal, receipt, proof, timestamps, .. } =
        envelope::proven(tx, position)?.ok_or_else(|| Error::damaged("a receipt is missing"))?;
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

/// Finds the salt and the original of each `wanted` commitment. It decrypts the vault rows with the `likely` ids
/// first, and the rest of the run's only if something is still missing.
fn open(
    tx: &mut Tx,
    run: &RunRow,
    seq: u64,
    wanted: Commitments,
    likely: Vec<i64>,
    key: &VaultKey,
) -> Result<Vec<Disclosure>> {
    let mut opened = vec![None; wanted.len()];
    for items in [Some(likely), None] {
        for item in items.map_or_else(|| originals::of_run(tx, run), Ok)? {
            let originals = key
                .decrypt(run.id, originals::read(tx, item)?)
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
    lines(manifest).next().and_then(read_header).ok_or_else(unreadable)
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| unreadable())
}

fn unreadable() -> Error {
    Error::damaged("a seal cannot be read")
}
