//! From a file's bytes to what it proves.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use jiff::Timestamp;
use serde::Deserialize as _;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::manifest::{Version, read_canonical};
use super::receipt::{Signed, Unchecked};
use super::{
    Altered, BUNDLE_FORMAT, Bundle, Error, Hash, Issuer, Ledger, Params, PublicKey, Ruleset, Run, TlogProof,
    Trust, Unmet, Unreadable, legacy,
};
use crate::json::{jcs, without_bom};

/// Evidence that has passed every check. Look at [`issuer`](Self::issuer) before you believe it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// Whether the signer is one that the client named.
    pub issuer: Issuer,
    /// The key that signed.
    pub key: PublicKey,
    /// The receipt's payload. That of another issuer's receipt can have any keys.
    pub payload: Map<String, Value>,
    /// Absent for a receipt alone.
    pub run: Option<Run>,
    /// Absent if the file has no ledger proof.
    pub ledger: Option<Ledger>,
}

/// Verifies a bundle, a bare Trust Receipt or a receipt in its API envelope.
///
/// Success without a key in `trust` shows only that the file is intact: see [`Verified::issuer`].
///
/// ```
/// use spanseal::evidence::{Altered, Error, PublicKey, Timestamp, Trust, Unmet, verify};
///
/// # let pem = include_str!("../../tests/data/evidence/issuer.pem");
/// # let edited = include_bytes!("../../tests/data/evidence/line-edited.json");
/// # let unsafe_run = include_bytes!("../../tests/data/evidence/unsafe-run.json");
/// let mut trust = Trust::keys(PublicKey::all_from_pem(pem)?);
/// trust.require_safe = true;
/// let now = Timestamp::now();
/// assert!(matches!(verify(edited, &trust, now), Err(Error::Altered(Altered::Manifest))));
/// assert!(matches!(verify(unsafe_run, &trust, now), Err(Error::Unmet(Unmet::Verdict(_)))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn verify(file: &[u8], trust: &Trust, now: Timestamp) -> Result<Verified, Error> {
    if is_manifest(file) {
        return Err(Unreadable::ManifestAlone.into());
    }
    Intact::read(file)?.judge(trust, now)
}

/// Verifies a manifest file against its receipt: bare, in an API envelope or in a bundle.
///
/// The receipt may also be a notary's, which recorded the run's parameters or its manifest's hash.
pub fn verify_manifest(
    manifest: &[u8],
    receipt: &[u8],
    trust: &Trust,
    now: Timestamp,
) -> Result<Verified, Error> {
    let text = utf8(manifest)?;
    let mut intact = Intact::read(receipt)?;
    let payload = intact.receipt.ours().ok_or(Altered::Ruleset)?;
    let run = if payload.ruleset == Ruleset::recorded() {
        let run = Run::of_manifest(text, intact.manifest_sha256.unwrap_or_else(|| Hash::of(text)))?;
        if intact.manifest_sha256.is_none() && run.params.hash() != payload.params_sha256 {
            return Err(Altered::Manifest.into());
        }
        run
    } else {
        let mut run = Run::of_manifest(text, payload.subject.hash)?;
        run.open(intact.run.map(|run| run.disclosures).unwrap_or_default())?;
        check_observed(&mut run, &intact.receipt)?;
        run
    };
    intact.run = Some(run);
    intact.judge(trust, now)
}

/// Whether the file begins like a manifest, which [`verify_manifest`] takes.
pub fn is_manifest(file: &[u8]) -> bool {
    let Some(rest) = without_bom(file).strip_prefix(br#"{"_verify":{"#) else {
        return false;
    };
    let header = rest.split(|&byte| byte == b'\n').next().unwrap_or_default();
    memchr::memmem::find(header, br#","format":"spanseal-manifest/"#).is_some()
}

/// Evidence that is as it was signed, by whomever.
struct Intact {
    receipt: Signed,
    run: Option<Run>,
    /// What the signed parameters in an envelope give as the manifest's hash.
    manifest_sha256: Option<Hash>,
    proof: Option<TlogProof>,
    timestamps: Vec<String>,
}

type Members<'a> = HashMap<String, &'a RawValue>;

impl Intact {
    fn read(file: &[u8]) -> Result<Self, Error> {
        // From here on, every part of the file has one spelling and one meaning.
        let original = utf8(without_bom(file))?;
        let mut canonical = Vec::new();
        jcs::canonicalise(original, &mut canonical).map_err(|error| Unreadable::Json(error.to_string()))?;
        let canonical = utf8(&canonical)?;

        let members: Members = serde_json::from_str(canonical).map_err(Unreadable::from)?;
        match (members.get("format"), members.get("receipt")) {
            (Some(format), _) if format.get().trim_matches('"') != BUNDLE_FORMAT => {
                Err(Unreadable::Unknown { what: "format", found: format.get().chars().take(80).collect() }
                    .into())
            }
            (Some(_), _) => {
                Self::of_bundle(serde_json::from_str(canonical).map_err(Unreadable::from)?, &members)
            }
            (None, Some(receipt)) => {
                let legacy = || legacy::signing_input(original, &["receipt", "payload"]);
                Self::of_envelope(Unchecked::read(receipt.get())?.check(legacy)?, &members)
            }
            (None, None) => {
                let legacy = || legacy::signing_input(original, &["payload"]);
                Ok(Self::of_receipt(Unchecked::read(canonical)?.check(legacy)?))
            }
        }
    }

    fn of_receipt(receipt: Signed) -> Self {
        Self { receipt, run: None, manifest_sha256: None, proof: None, timestamps: Vec::new() }
    }

    fn of_envelope(receipt: Signed, members: &Members) -> Result<Self, Error> {
        let mut intact = Self::of_receipt(receipt);
        let mut revision = 0;
        if let Some(params) =
            members.get("params").map(|params| params.get()).filter(|params| *params != "null")
        {
            let signed = intact.receipt.payload.get("params_sha256").and_then(Value::as_str);
            if signed != Some(&Hash::of(params).to_string()) {
                return Err(Altered::Params.into());
            }
            let params: Value = serde_json::from_str(params).map_err(|_| Altered::Params)?;
            intact.manifest_sha256 = params["manifest_sha256"].as_str().and_then(|hash| hash.parse().ok());
            if intact.receipt.ours().is_some_and(|payload| payload.ruleset.baseline_version().is_some()) {
                revision = serde_json::from_value(params["revision"].clone()).map_err(|_| Altered::Params)?;
            }
        }
        if let Some(Ok(ledger)) =
            members.get("ledger").map(|ledger| serde_json::from_str::<String>(ledger.get()))
        {
            intact.proof = Some(check_proof(&ledger, &intact.receipt, revision)?);
            let timestamps = members.get("timestamps").and_then(|list| serde_json::from_str(list.get()).ok());
            intact.timestamps = timestamps.unwrap_or_default();
        }
        Ok(intact)
    }

    fn of_bundle(bundle: Bundle<&RawValue, &RawValue, &RawValue>, members: &Members) -> Result<Self, Error> {
        check_shape(&bundle, members)?;
        let receipt = Unchecked::read(bundle.receipt.get())?.check(|| None)?;
        let version = ruleset_version(&receipt)?;
        let params = read_canonical::<Params>(bundle.params.get())
            .filter(|params| params.revision > 0 && params.call_count < 1 << 53)
            .ok_or(Altered::Params)?;
        let mut run = match &bundle.manifest {
            Some(_) if !bundle.calls.is_empty() => return Err(Altered::Calls.into()),
            Some(manifest) => Run::of_manifest(manifest, params.manifest_sha256)?,
            None => Run::of_lines(&bundle.calls, params, version)?,
        };
        if run.params != params {
            return Err(Altered::Params.into());
        }
        if run
            .header
            .as_ref()
            .is_some_and(|header| read_canonical(bundle.verify.get()).as_ref() != Some(&header.verify))
        {
            return Err(Altered::Instructions.into());
        }
        run.open(bundle.disclosures)?;
        if bundle.timestamps.iter().any(|timestamp| BASE64_STANDARD.decode(timestamp).is_err()) {
            return Err(Altered::Timestamp.into());
        }
        check_observed(&mut run, &receipt)?;
        Ok(Self {
            proof: Some(check_proof(&bundle.ledger, &receipt, params.revision)?),
            run: Some(run),
            timestamps: bundle.timestamps,
            ..Self::of_receipt(receipt)
        })
    }

    fn judge(self, trust: &Trust, now: Timestamp) -> Result<Verified, Error> {
        let Signed { key, payload, expires_at, .. } = self.receipt;
        let issuer = trust.issuer(key)?;
        if expires_at <= now {
            return Err(Unmet::Expired(expires_at.to_string()).into());
        }
        let ledger = trust.ledger(self.proof, &self.timestamps)?;
        trust.check_requirements(self.run.as_ref())?;
        Ok(Verified { issuer, key, payload, run: self.run, ledger })
    }
}

/// serde also reads a struct from an array, and any count from a u64; the format allows neither.
fn check_shape(
    bundle: &Bundle<&RawValue, &RawValue, &RawValue>,
    members: &Members,
) -> Result<(), Unreadable> {
    let mut objects = vec![bundle.params, bundle.verify];
    for list in ["calls", "disclosures"].into_iter().filter_map(|key| members.get(key)) {
        objects.extend(serde_json::from_str::<Vec<&RawValue>>(list.get())?);
    }
    if !objects.iter().all(|object| object.get().starts_with('{')) {
        return Err(Unreadable::Shape("expected an object".into()));
    }
    if bundle.disclosures.iter().any(|disclosure| disclosure.seq >= 1 << 53) {
        return Err(Unreadable::Shape("a disclosure's seq is not a safe integer".into()));
    }
    Ok(())
}

/// The version of the baseline ruleset that a bundle's receipt names.
///
/// It is read by itself, since the rest of a payload of a later version may not fit today's types.
fn ruleset_version(receipt: &Signed) -> Result<Version, Error> {
    let ruleset = receipt.payload.get("ruleset").and_then(|ruleset| Ruleset::deserialize(ruleset).ok());
    let ruleset = ruleset.filter(Ruleset::is_baseline).ok_or(Altered::Ruleset)?;
    let unknown =
        || Unreadable::Unknown { what: "ruleset's version", found: format!("{:.80?}", ruleset.version) };
    Ok(ruleset.baseline_version().ok_or_else(unknown)?)
}

/// Checks that `receipt` is that of this run, as its issuer observed it.
fn check_observed(run: &mut Run, receipt: &Signed) -> Result<(), Altered> {
    let payload = receipt.ours().ok_or(Altered::Ruleset)?;
    if payload.params_sha256 != run.params.hash()
        || payload.subject.hash != run.params.manifest_sha256
        || payload.subject.name != run.params.run_id.to_string()
    {
        return Err(Altered::Params);
    }
    run.check_verdict(&payload)
}

fn check_proof(text: &str, receipt: &Signed, revision: u32) -> Result<TlogProof, Altered> {
    let proof = TlogProof::parse(text).ok_or(Altered::Ledger("it is not a tlog-proof file"))?;
    let entry = receipt.ledger_entry(revision).ok_or(Altered::Ledger("the receipt has no subject"))?;
    proof.check(entry, receipt.key)?;
    Ok(proof)
}

fn utf8(bytes: &[u8]) -> Result<&str, Unreadable> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| Unreadable::NotUtf8)
}
