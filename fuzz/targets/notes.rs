//! Notes, proofs, policies and keys have one spelling, and no text makes their parsers panic.

#![no_main]

use spanseal::evidence::{KeyRole, LedgerEntry, NoteKey, PublicKey, SignedCheckpoint, TlogPolicy, TlogProof};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(note) = SignedCheckpoint::parse(text) {
        assert_eq!(note.to_string(), text);
    }
    if let Some(proof) = TlogProof::parse(text) {
        assert_eq!(TlogProof::parse(&proof.to_string()).as_ref(), Some(&proof));
        let key = PublicKey::all_from_pem(include_str!("../../tests/data/evidence/issuer.pem")).unwrap()[0];
        assert!(proof.check(LedgerEntry([0; 68]), key).is_err());
    }
    if let Some(key) = NoteKey::parse(text, KeyRole::Witness) {
        assert_eq!(key.to_string(), text);
    }
    let _ = (text.parse::<TlogPolicy>(), PublicKey::all_from_pem(text));
});
