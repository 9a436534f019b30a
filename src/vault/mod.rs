//! Encryption of salts and originals.
//!
//! What one request brings for one run is encrypted under a fresh key, and that key is wrapped for the
//! vault key. Wrapping needs only the [`IntakeKey`], so a process that receives or seals cannot read
//! what it stored. Erasing a run destroys its wrapped keys.

mod cipher;
mod wrapping;

use aws_lc_rs::aead::Aad;
use parking_lot::Mutex;
use siphasher::sip::SipHasher24;
use x25519_dalek::{PublicKey, StaticSecret};
use zeroize::Zeroizing;

use self::cipher::{FITS, cipher, derive, nonce};
pub(crate) use self::wrapping::MAX_WRAPPED_KEY;
use self::wrapping::Wrapper;
use crate::error::NoRandomness;
use crate::evidence::{Hash, RunId};
use crate::random::Random;

/// The private key that decrypts originals. Only disclosing needs it.
pub(crate) struct VaultKey(StaticSecret);

/// The key that encrypts originals, makes tags and masks names. It decrypts no original.
pub(crate) struct IntakeKey {
    public: PublicKey,
    tags: SipHasher24,
    masks: SipHasher24,
    wrapper: Mutex<Option<Wrapper>>,
}

/// A keyed hash. Equal texts have equal tags, and the store alone gives no way to test a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Tag(pub(crate) u64);

/// Encrypted originals with their wrapped key.
pub(crate) struct Encrypted {
    pub(crate) key: Vec<u8>,
    pub(crate) ciphertext: Vec<u8>,
}

impl VaultKey {
    pub(crate) fn from_bytes(secret: [u8; 32]) -> Self {
        Self(secret.into())
    }

    /// The intake key that belongs to this vault key.
    pub(crate) fn intake(&self) -> IntakeKey {
        let tags: [u8; 16] = *derive(self.0.as_bytes(), &[b"spanseal tags"]);
        IntakeKey::new((&self.0).into(), &tags)
    }

    /// `None` if the originals were encrypted for another key or run, or were changed.
    pub(crate) fn decrypt(
        &self,
        run: RunId,
        Encrypted { key, mut ciphertext }: Encrypted,
    ) -> Option<Vec<u8>> {
        let key = wrapping::unwrap(&self.0, &key, run)?;
        let length = cipher(&key).open_in_place(nonce(0), Aad::empty(), &mut ciphertext).ok()?.len();
        ciphertext.truncate(length);
        Some(ciphertext)
    }
}

impl IntakeKey {
    /// Reads what [`Self::to_bytes`] wrote: the vault key's public half, then the key for tags.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (public, tags) = bytes.split_first_chunk::<32>()?;
        let key = Self::new((*public).into(), tags.try_into().ok()?);
        *key.wrapper.lock() = Some(Wrapper::new(&key.public)?);
        Some(key)
    }

    pub(crate) fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([&self.public.as_bytes()[..], &self.tags.key()].concat())
    }

    /// A hash that the database keeps, to check that a key file belongs to this store.
    pub(crate) fn fingerprint(&self) -> Hash {
        Hash::of(self.to_bytes())
    }

    #[inline]
    pub(crate) fn tag(&self, text: &[u8]) -> Tag {
        Tag(self.tags.hash(text))
    }

    /// Makes a name unreadable without this key, or readable again. `tag` is the tag of the name in clear.
    ///
    /// This is SipHash in counter mode with the tag as the nonce, so equal names look alike, as their tags do.
    #[inline]
    pub(crate) fn toggle_mask(&self, tag: Tag, name: &mut [u8]) {
        for (counter, block) in (0_u64..).zip(name.chunks_mut(8)) {
            let stream = self.masks.hash([tag.0, counter].map(u64::to_le_bytes).as_flattened()).to_le_bytes();
            block.iter_mut().zip(stream).for_each(|(byte, mask)| *byte ^= mask);
        }
    }

    /// Encrypts `clear` in place, under a fresh key.
    pub(crate) fn encrypt(
        &self,
        run: RunId,
        mut clear: Vec<u8>,
        random: &mut Random,
    ) -> Result<Encrypted, NoRandomness> {
        let key = Zeroizing::new(random.bytes::<32>()?);
        // The key is used once, so the nonce can be fixed.
        cipher(&key).seal_in_place_append_tag(nonce(0), Aad::empty(), &mut clear).expect(FITS);

        let mut slot = self.wrapper.lock();
        slot.take_if(|wrapper| wrapper.is_used_up());
        let wrapper = slot.get_or_insert_with(|| {
            Wrapper::new(&self.public)
                .expect("the public key was derived from a private one, or checked when it was read")
        });
        Ok(Encrypted { key: wrapper.wrap(&key, run), ciphertext: clear })
    }

    fn new(public: PublicKey, tags: &[u8; 16]) -> Self {
        let masks = SipHasher24::new_with_key(&derive(tags, &[b"spanseal masks"]));
        Self { public, tags: SipHasher24::new_with_key(tags), masks, wrapper: Mutex::new(None) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_vault_key_opens_and_only_for_that_run() {
        let (vault, run) = (VaultKey::from_bytes([1; 32]), RunId([7; 16]));
        let intake = IntakeKey::from_bytes(&vault.intake().to_bytes()).unwrap();
        let encrypt = || intake.encrypt(run, b"original".to_vec(), &mut Random::default()).unwrap();
        assert_eq!(vault.decrypt(run, encrypt()).unwrap(), b"original");
        assert!(vault.decrypt(RunId([8; 16]), encrypt()).is_none());
        assert!(VaultKey::from_bytes([2; 32]).decrypt(run, encrypt()).is_none());
        assert_ne!(encrypt().ciphertext, encrypt().ciphertext);
    }

    #[test]
    fn one_agreement_serves_many_keys_and_each_names_its_version_and_vault_key() {
        let (vault, run) = (VaultKey::from_bytes([1; 32]), RunId([7; 16]));
        let (intake, mut random) = (vault.intake(), Random::default());
        let mut all: Vec<_> =
            (0..4097).map(|_| intake.encrypt(run, b"original".to_vec(), &mut random).unwrap()).collect();
        let agreement = |index: usize| &all[index].key[9..41];
        assert!(agreement(0) == agreement(4095) && agreement(0) != agreement(4096));
        assert_eq!(all[0].key[..9], [&[2], &Hash::of(intake.public.as_bytes()).0[..8]].concat());
        for encrypted in all.drain(4095..) {
            assert_eq!(vault.decrypt(run, encrypted).unwrap(), b"original");
        }
    }
}
