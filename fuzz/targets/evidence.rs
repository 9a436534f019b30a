//! No file makes the verifier panic, and none verifies with a manifest that the issuer did not seal.

#![no_main]

use std::sync::LazyLock;

use spanseal::evidence::{Hash, PublicKey, Timestamp, Trust, verify, verify_manifest};

static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    Trust::keys(PublicKey::all_from_pem(include_str!("../../tests/data/evidence/issuer.pem")).unwrap())
});

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let receipt = include_bytes!("../../tests/data/evidence/receipt.json");
    if let Ok(verified) = verify_manifest(file, receipt, &TRUST, Timestamp::MIN) {
        assert_eq!(verified.payload["subject"]["hash"], Hash::of(file).to_string());
    }
    if let Ok(verified) = verify(file, &TRUST, Timestamp::MIN)
        && let Some(run) = verified.run
    {
        assert_eq!(verified.payload["params_sha256"], run.params.hash().to_string());
    }
});
