//! Our JSON reader and canonicaliser agree with other crates, and a canonical text is its own.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../src/json/mod.rs"]
mod json;

use json::jcs::{self, Numbers};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut reader = json::Reader::new(text.as_bytes());
    let is_json = reader.skip().and_then(|_| reader.end()).is_ok();
    let theirs = serde_json::from_str::<serde_json::Value>(text);
    assert!(is_json || theirs.is_err());

    let mut ours = Vec::new();
    if jcs::canonicalise(text, &mut ours).is_err() {
        return;
    }
    assert!(is_json);
    let (ours, mut again) = (String::from_utf8(ours).unwrap(), Vec::new());
    assert_eq!(jcs::canonicalise(&ours, &mut again), Ok(Numbers::Exact));
    assert_eq!(again, ours.as_bytes());
    // serde_json gives one key a meaning of its own.
    if let (Ok(value), false) = (theirs, ours.contains("$serde_json")) {
        assert_eq!(serde_json_canonicalizer::to_string(&value).unwrap(), ours);
    }
});
