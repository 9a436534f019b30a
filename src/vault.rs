//! Encryption of salts and originals.
//!
//! What one request brings for one run is encrypted under a fresh key, and that key is wrapped for the
//! vault key. Wrapping needs only the [`IntakeKey`], so a process that receives or seals cannot read
//! what it stored. Erasing a run destroys its wrapped keys.

use parking_lot::Mutex;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use crate::evidence::{Hash, RunId};

/// An ephemeral public key, a counter, the encrypted key and its tag.
pub(crate) const WRAPPED_KEY: usize = 32 + 4 + 32 + 16;

/// A key agreement costs as much as a whole run, so one serves this many keys.
const KEYS_PER_AGREEMENT: u32 = 4096;

/// Opens the vault.
pub(crate) struct VaultKey(StaticSecret);

/// Writes to the vault and makes tags, but opens nothing.
pub(crate) struct IntakeKey {
    public: PublicKey,
    tags: SipHasher24,
    wrapper: Mutex<Option<Wrapper>>,
}

/// A keyed hash. Equal texts have equal tags, and the store alone gives no way to test a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Tag(#[serde(with = "postcard::fixint::le")] pub(crate) u64);

/// Encrypted originals with their wrapped key.
pub(crate) struct Locked {
    pub(crate) key: [u8; WRAPPED_KEY],
    pub(crate) ciphertext: Vec<u8>,
}

/// Bytes from the operating system's generator, fetched in bulk and each used once.
#[derive(Default)]
pub(crate) struct Random {
    pool: Vec<u8>,
}

/// The operating system's generator failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the operating system gave no random bytes: {0}")]
pub struct NoRandomness(#[from] getrandom::Error);

struct Wrapper {
    ephemeral: PublicKey,
    cipher: LessSafeKey,
    used: u32,
}

impl VaultKey {
    pub(crate) fn from_bytes(secret: [u8; 32]) -> Self {
        Self(secret.into())
    }

    pub(crate) fn intake(&self) -> IntakeKey {
        let tags: [u8; 16] = *derive(self.0.as_bytes(), &[b"spanseal tags"]);
        IntakeKey::new((&self.0).into(), &tags)
    }

    /// `None` if the key is another, or anything was changed.
    pub(crate) fn unlock(&self, run: RunId, Locked { mut key, mut ciphertext }: Locked) -> Option<Vec<u8>> {
        let (ephemeral, rest) = key.split_first_chunk_mut::<32>()?;
        let (counter, wrapped) = rest.split_first_chunk_mut()?;
        let ephemeral = PublicKey::from(*ephemeral);
        let wrapping = wrapping_cipher(&self.0, &ephemeral, &ephemeral);
        let key =
            wrapping.open_in_place(nonce(u32::from_le_bytes(*counter)), Aad::from(run.0), wrapped).ok()?;
        let length =
            cipher(key.first_chunk()?).open_in_place(nonce(0), Aad::empty(), &mut ciphertext).ok()?.len();
        ciphertext.truncate(length);
        Some(ciphertext)
    }
}

impl IntakeKey {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (public, tags) = bytes.split_first_chunk::<32>()?;
        Some(Self::new((*public).into(), tags.try_into().ok()?))
    }

    pub(crate) fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([&self.public.as_bytes()[..], &self.tags.key()].concat())
    }

    /// What the store remembers of its vault key.
    pub(crate) fn fingerprint(&self) -> Hash {
        Hash::of(self.to_bytes())
    }

    #[inline]
    pub(crate) fn tag(&self, text: &[u8]) -> Tag {
        Tag(self.tags.hash(text))
    }

    pub(crate) fn lock(
        &self,
        run: RunId,
        mut clear: Vec<u8>,
        random: &mut Random,
    ) -> Result<Locked, NoRandomness> {
        const FITS: &str = "AES-GCM takes 64 GiB, far more than a request";
        let secret = Zeroizing::new(random.bytes::<32>()?);
        // The key is used once, so the nonce can be fixed.
        cipher(&secret).seal_in_place_append_tag(nonce(0), Aad::empty(), &mut clear).expect(FITS);

        let mut slot = self.wrapper.lock();
        let wrapper = match slot.take().filter(|wrapper| wrapper.used < KEYS_PER_AGREEMENT) {
            Some(wrapper) => slot.insert(wrapper),
            None => {
                let ephemeral_secret = StaticSecret::from(random.bytes::<32>()?);
                let ephemeral = PublicKey::from(&ephemeral_secret);
                slot.insert(Wrapper {
                    ephemeral,
                    cipher: wrapping_cipher(&ephemeral_secret, &self.public, &ephemeral),
                    used: 0,
                })
            }
        };
        wrapper.used += 1;
        let mut key = [0; WRAPPED_KEY];
        key[..32].copy_from_slice(wrapper.ephemeral.as_bytes());
        key[32..36].copy_from_slice(&wrapper.used.to_le_bytes());
        key[36..68].copy_from_slice(&*secret);
        let tag = wrapper
            .cipher
            .seal_in_place_separate_tag(nonce(wrapper.used), Aad::from(run.0), &mut key[36..68])
            .expect(FITS);
        key[68..].copy_from_slice(tag.as_ref());
        Ok(Locked { key, ciphertext: clear })
    }

    fn new(public: PublicKey, tags: &[u8; 16]) -> Self {
        Self { public, tags: SipHasher24::new_with_key(tags), wrapper: Mutex::new(None) }
    }
}

impl Random {
    #[inline]
    pub(crate) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], NoRandomness> {
        if self.pool.len() < N {
            // A small request pays for a small pool.
            self.pool = vec![0; (self.pool.capacity() * 4).clamp(128, 4096)];
            getrandom::fill(&mut self.pool).inspect_err(|_| self.pool.clear())?;
        }
        let mut bytes = [0; N];
        let rest = self.pool.len() - N;
        bytes.copy_from_slice(&self.pool[rest..]);
        self.pool.truncate(rest);
        Ok(bytes)
    }
}

fn wrapping_cipher(own: &StaticSecret, other: &PublicKey, ephemeral: &PublicKey) -> LessSafeKey {
    cipher(&derive(own.diffie_hellman(other).as_bytes(), &[b"spanseal vault", ephemeral.as_bytes()]))
}

fn derive<const N: usize>(secret: &[u8], purpose: &[&[u8]]) -> Zeroizing<[u8; N]> {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut key = Zeroizing::new([0; N]);
    let material = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret);
    material
        .expand(purpose, Length(N))
        .and_then(|output| output.fill(&mut *key))
        .expect("a key is far below HKDF's limit");
    key
}

fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("AES-256 takes 32 bytes"))
}

fn nonce(counter: u32) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&counter.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_vault_key_opens_and_only_for_that_run() {
        let (vault, run) = (VaultKey::from_bytes([1; 32]), RunId([7; 16]));
        let intake = IntakeKey::from_bytes(&vault.intake().to_bytes()).unwrap();
        let lock = || intake.lock(run, b"original".to_vec(), &mut Random::default()).unwrap();
        assert_eq!(vault.unlock(run, lock()).unwrap(), b"original");
        assert!(vault.unlock(RunId([8; 16]), lock()).is_none());
        assert!(VaultKey::from_bytes([2; 32]).unlock(run, lock()).is_none());
        assert_ne!(lock().ciphertext, lock().ciphertext);
    }
}
