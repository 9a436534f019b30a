//! Wraps a part's key, so that only the vault key can get it back.
//!
//! A key agreement costs as much CPU as a whole run, so one agreement serves many keys. It is RFC 9180 HPKE in
//! its export-only mode, with DHKEM(X25519, HKDF-SHA256). The exported secret is an AES-256-GCM key, and each
//! wrapped key names its own nonce. HPKE's own encryption would not do: its messages must be opened in order.
//!
//! | version | bytes |
//! |---|---|
//! | 2 | the version (1), the vault key's id (8), the encapsulated key (32), a counter (4), the key (32), a tag (16) |
//! | 1 | an ephemeral X25519 key (32), a counter (4), the key (32), a tag (16). Only its length marks it |

use aws_lc_rs::aead::{Aad, LessSafeKey};
use hpke::aead::ExportOnlyAead;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable as _, Kem, OpModeR, OpModeS, Serializable as _};
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use super::cipher::{FITS, cipher, derive, nonce};
use crate::evidence::{Hash, RunId};

/// The size of the longest wrapped key of any version.
pub(crate) const MAX_WRAPPED_KEY: usize = PREFIX + VERSION_1_SIZE;

const VERSION: u8 = 2;
const VERSION_1_SIZE: usize = 32 + 4 + 32 + 16;

/// The size of the version and the vault key's id.
const PREFIX: usize = 1 + 8;

const KEYS_PER_AGREEMENT: u32 = 4096;
const HPKE_INFO: &[u8] = b"spanseal vault 2";

/// The key of one part.
pub(super) type PartKey = Zeroizing<[u8; 32]>;

type Agreement = X25519HkdfSha256;

/// The sender's side of one key agreement.
pub(super) struct Wrapper {
    /// What every key that it wraps begins with: the prefix and the encapsulated key.
    head: Vec<u8>,
    cipher: LessSafeKey,
    used: u32,
}

impl Wrapper {
    /// Agrees on a key with the holder of the vault key whose public half is `vault`.
    ///
    /// `None` if that is not a usable X25519 key.
    pub(super) fn new(vault: &PublicKey) -> Option<Self> {
        let recipient = <Agreement as Kem>::PublicKey::from_bytes(vault.as_bytes()).ok()?;
        let (encapsulated, context) = hpke::setup_sender::<ExportOnlyAead, HkdfSha256, Agreement>(
            &OpModeS::Base,
            &recipient,
            HPKE_INFO,
        )
        .ok()?;
        let mut secret = Zeroizing::new([0; 32]);
        context.export(&[], &mut *secret).ok()?;
        Some(Self {
            head: [&prefix(vault)[..], &encapsulated.to_bytes()].concat(),
            cipher: cipher(&secret),
            used: 0,
        })
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.used >= KEYS_PER_AGREEMENT
    }

    /// The result opens only for this `run`.
    pub(super) fn wrap(&mut self, key: &PartKey, run: RunId) -> Vec<u8> {
        self.used += 1;
        let mut body = **key;
        let tag = self
            .cipher
            .seal_in_place_separate_tag(nonce(self.used), Aad::from(run.0), &mut body)
            .expect(FITS);
        [&self.head[..], &self.used.to_le_bytes(), &body, tag.as_ref()].concat()
    }
}

/// `None` if the key was wrapped for another vault key or another run, or was changed.
pub(super) fn unwrap(vault: &StaticSecret, wrapped: &[u8], run: RunId) -> Option<PartKey> {
    let is_version_1 = wrapped.len() == VERSION_1_SIZE;
    let rest = if is_version_1 { wrapped } else { wrapped.strip_prefix(&prefix(&vault.into()))? };
    let (sender, rest) = rest.split_first_chunk::<32>()?;
    let (counter, body) = rest.split_first_chunk()?;
    let secret = if is_version_1 { version_1_secret(vault, sender) } else { exported_secret(vault, sender)? };
    let mut body = Zeroizing::new(body.to_vec());
    let key = cipher(&secret)
        .open_in_place(nonce(u32::from_le_bytes(*counter)), Aad::from(run.0), &mut body)
        .ok()?;
    Some(Zeroizing::new(<[u8; 32]>::try_from(&*key).ok()?))
}

/// The version, and the vault key's id: the start of the SHA-256 of its public half.
fn prefix(vault: &PublicKey) -> [u8; PREFIX] {
    let mut prefix = [VERSION; PREFIX];
    prefix[1..].copy_from_slice(&Hash::of(vault.as_bytes()).0[..PREFIX - 1]);
    prefix
}

fn exported_secret(vault: &StaticSecret, encapsulated: &[u8; 32]) -> Option<Zeroizing<[u8; 32]>> {
    let recipient = <Agreement as Kem>::PrivateKey::from_bytes(vault.as_bytes()).ok()?;
    let encapsulated = <Agreement as Kem>::EncappedKey::from_bytes(encapsulated).ok()?;
    let context = hpke::setup_receiver::<ExportOnlyAead, HkdfSha256, Agreement>(
        &OpModeR::Base,
        &recipient,
        &encapsulated,
        HPKE_INFO,
    )
    .ok()?;
    let mut secret = Zeroizing::new([0; 32]);
    context.export(&[], &mut *secret).ok()?;
    Some(secret)
}

fn version_1_secret(vault: &StaticSecret, ephemeral: &[u8; 32]) -> Zeroizing<[u8; 32]> {
    derive(vault.diffie_hellman(&(*ephemeral).into()).as_bytes(), &[b"spanseal vault", ephemeral])
}
