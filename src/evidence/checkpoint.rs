//! The ledger's formats: entries, and C2SP signed notes, checkpoints, cosignatures and proofs.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::{Signer as _, SigningKey};

use super::{Altered, Hash, PublicKey, merkle};

const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1";
const SIGNATURE_PREFIX: &str = "\u{2014} ";
const MAX_SIGNATURES: usize = 100;

/// `H(subject.name) || revision || H(signing input)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerEntry(pub [u8; 68]);

/// A log's size and root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The log's name.
    pub origin: String,
    /// The number of entries.
    pub size: u64,
    /// The RFC 6962 root.
    pub root: Hash,
}

/// A checkpoint with signature lines, none of which has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedCheckpoint {
    /// What the note claims.
    pub checkpoint: Checkpoint,
    /// The signature lines of the log and of witnesses.
    pub signatures: Vec<NoteSignature>,
    text: String,
}

/// One signature line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoteSignature {
    name: String,
    /// The key id, then the signature.
    bytes: Vec<u8>,
}

/// A named key that signs checkpoints. It is written as a C2SP verifier key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoteKey {
    /// For a log, its origin.
    pub name: String,
    /// Which kind of signature it makes.
    pub role: KeyRole,
    /// The key itself.
    pub key: PublicKey,
}

/// The C2SP signature types that spanseal reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    /// Ed25519 over the note's text.
    Log = 1,
    /// A timestamped Ed25519 cosignature.
    Witness = 4,
}

/// A C2SP `tlog-proof` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlogProof {
    /// The entry's position.
    pub index: u64,
    /// The inclusion proof.
    pub path: Vec<Hash>,
    /// The checkpoint that the proof leads to.
    pub note: SignedCheckpoint,
}

impl LedgerEntry {
    /// The entry of a receipt. A recorded receipt has revision 0.
    pub fn new(subject_name: &str, revision: u32, signing_input: Hash) -> Self {
        let mut entry = [0; 68];
        entry[..32].copy_from_slice(&Hash::of(subject_name).0);
        entry[32..36].copy_from_slice(&revision.to_be_bytes());
        entry[36..].copy_from_slice(&signing_input.0);
        Self(entry)
    }

    /// The revision that this entry holds of the subject whose name has the hash `subject`.
    pub fn revision_of(&self, subject: Hash) -> Option<u32> {
        let rest = self.0.strip_prefix(&subject.0)?;
        rest.first_chunk().copied().map(u32::from_be_bytes)
    }
}

impl Checkpoint {
    /// The size and the root, as [`merkle`] takes them.
    pub fn head(&self) -> (u64, Hash) {
        (self.size, self.root)
    }

    /// Signs as the log.
    pub fn sign(self, key: &SigningKey) -> SignedCheckpoint {
        let text = self.to_string();
        let signer = NoteKey::new(&self.origin, KeyRole::Log, key.verifying_key().into());
        let signatures = vec![signer.line(&key.sign(text.as_bytes()).to_bytes())];
        SignedCheckpoint { checkpoint: self, signatures, text }
    }
}

/// The checkpoint's three lines.
impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}", self.origin, self.size, BASE64_STANDARD.encode(self.root.0))
    }
}

impl SignedCheckpoint {
    /// Reads a signed note whose text is a checkpoint.
    pub fn parse(note: &str) -> Option<Self> {
        if note.bytes().any(|byte| byte < b' ' && byte != b'\n') {
            return None;
        }
        let (text, signatures) = note.rsplit_once("\n\n")?;
        let mut lines = text.split('\n');
        let checkpoint = Checkpoint {
            origin: lines.next()?.to_owned(),
            size: decimal(lines.next()?)?,
            root: base64_hash(lines.next()?)?,
        };
        let signatures = NoteSignature::parse_lines(signatures)?;
        (!text.split('\n').any(str::is_empty)).then(|| Self {
            checkpoint,
            signatures,
            text: format!("{text}\n"),
        })
    }

    /// Whether the log with this key signed, under the checkpoint's origin.
    #[must_use]
    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        let signer = NoteKey::new(&self.checkpoint.origin, KeyRole::Log, key);
        let mut lines = self.lines_of(&signer).peekable();
        lines.peek().is_some() && lines.all(|signature| key.has_signed(self.text.as_bytes(), signature))
    }

    /// When `witness` cosigned, in Unix seconds. A line under its name and id that does not verify is an error.
    pub fn cosigned_at(&self, witness: &NoteKey) -> Result<Option<u64>, Altered> {
        let check = |line: &[u8]| {
            let (time, signature) = line.split_first_chunk()?;
            let time = u64::from_be_bytes(*time);
            (time < 1 << 63 && witness.key.has_signed(&self.cosigned_message(time), signature))
                .then_some(time)
        };
        let times: Option<Vec<_>> = self.lines_of(witness).map(check).collect();
        Ok(times.ok_or(Altered::Ledger("a witness's cosignature is not valid"))?.into_iter().min())
    }

    /// The line with which the witness `name` vouches for this checkpoint at `time`, in Unix seconds.
    pub fn cosign(&self, name: &str, key: &SigningKey, time: u64) -> NoteSignature {
        let signature = key.sign(&self.cosigned_message(time)).to_bytes();
        NoteKey::new(name, KeyRole::Witness, key.verifying_key().into())
            .line(&[&time.to_be_bytes()[..], &signature].concat())
    }

    fn cosigned_message(&self, time: u64) -> Vec<u8> {
        format!("cosignature/v1\ntime {time}\n{}", self.text).into_bytes()
    }

    fn lines_of(&self, key: &NoteKey) -> impl Iterator<Item = &[u8]> {
        self.signatures.iter().filter(move |line| line.is_of(key)).map(|line| &line.bytes[4..])
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|line| line.fmt(f))
    }
}

impl NoteSignature {
    /// Reads one or more lines, each with its newline.
    pub fn parse_lines(text: &str) -> Option<Vec<Self>> {
        let parse = |line: &str| {
            let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
            let bytes = BASE64_STANDARD.decode(encoded).ok()?;
            (NoteKey::is_name(name) && bytes.len() > 4).then(|| Self { name: name.to_owned(), bytes })
        };
        let lines = text.strip_suffix('\n')?.split('\n').take(MAX_SIGNATURES + 1);
        lines.map(parse).collect::<Option<Vec<_>>>().filter(|lines| lines.len() <= MAX_SIGNATURES)
    }

    /// Whether the line has this key's name and id, which does not mean that it verifies.
    pub(crate) fn is_of(&self, key: &NoteKey) -> bool {
        self.name == key.name && self.bytes.starts_with(&key.id())
    }
}

impl fmt::Display for NoteSignature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{SIGNATURE_PREFIX}{} {}", self.name, BASE64_STANDARD.encode(&self.bytes))
    }
}

impl NoteKey {
    /// A key with its name and role.
    pub fn new(name: &str, role: KeyRole, key: PublicKey) -> Self {
        Self { name: name.to_owned(), role, key }
    }

    /// Reads a verifier key of this role.
    pub fn parse(vkey: &str, role: KeyRole) -> Option<Self> {
        let mut parts = vkey.splitn(3, '+');
        let (name, encoded) = (parts.next()?, parts.nth(1)?);
        let key = PublicKey::from_bytes(BASE64_STANDARD.decode(encoded).ok()?.get(1..)?)?;
        Some(Self::new(name, role, key)).filter(|key| Self::is_name(name) && key.to_string() == vkey)
    }

    /// Whether `name` can name a key, and so a log.
    pub fn is_name(name: &str) -> bool {
        !name.is_empty() && !name.contains(|c: char| c == '+' || c < ' ' || c.is_whitespace())
    }

    fn id(&self) -> [u8; 4] {
        let Hash([a, b, c, d, ..]) = Hash::of_parts(&[self.name.as_bytes(), b"\n", &self.typed_key()]);
        [a, b, c, d]
    }

    fn typed_key(&self) -> Vec<u8> {
        [&[self.role as u8][..], self.key.as_bytes()].concat()
    }

    fn line(&self, signature: &[u8]) -> NoteSignature {
        NoteSignature { name: self.name.clone(), bytes: [&self.id(), signature].concat() }
    }
}

impl fmt::Display for NoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}+{}+{}",
            self.name,
            const_hex::encode(self.id()),
            BASE64_STANDARD.encode(self.typed_key())
        )
    }
}

impl TlogProof {
    /// Reads a proof file.
    pub fn parse(text: &str) -> Option<Self> {
        let (proof, note) = text.split_once("\n\n")?;
        let mut lines = proof.split('\n').peekable();
        lines.next_if_eq(&PROOF_HEADER)?;
        if let Some(extra) = lines.peek()?.strip_prefix("extra ") {
            BASE64_STANDARD.decode(extra).ok()?;
            lines.next();
        }
        Some(Self {
            index: decimal(lines.next()?.strip_prefix("index ")?)?,
            path: lines.map(base64_hash).collect::<Option<_>>()?,
            note: SignedCheckpoint::parse(note)?,
        })
    }

    /// Checks that the log with this key holds `entry`.
    pub fn check(&self, entry: LedgerEntry, key: PublicKey) -> Result<(), Altered> {
        if !merkle::is_included(merkle::leaf(entry.0), self.index, &self.path, self.note.checkpoint.head()) {
            return Err(Altered::Ledger("the receipt is not at that place in the ledger"));
        }
        if !self.note.is_signed_by(key) {
            return Err(Altered::Ledger("its checkpoint is not signed by the receipt's key"));
        }
        Ok(())
    }
}

impl fmt::Display for TlogProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{PROOF_HEADER}\nindex {}", self.index)?;
        self.path.iter().try_for_each(|hash| writeln!(f, "{}", BASE64_STANDARD.encode(hash.0)))?;
        write!(f, "\n{}", self.note)
    }
}

/// A number with one spelling: no sign, no leading zeros.
pub(crate) fn decimal(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

pub(crate) fn base64_hash(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok().map(Hash)
}
