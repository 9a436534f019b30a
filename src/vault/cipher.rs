//! The symmetric building blocks: AES-256-GCM and HKDF-SHA256.

use aws_lc_rs::aead::{AES_256_GCM, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hkdf;
use zeroize::Zeroizing;

/// Why encrypting cannot fail.
pub(super) const FITS: &str = "AES-GCM takes 64 GiB, far more than a request";

/// A key for one `purpose`, derived from `secret`.
pub(super) fn derive<const N: usize>(secret: &[u8], purpose: &[&[u8]]) -> Zeroizing<[u8; N]> {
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

pub(super) fn cipher(key: &[u8; 32]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("AES-256 takes 32 bytes"))
}

pub(super) fn nonce(counter: u32) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&counter.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}
