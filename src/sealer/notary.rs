//! Receipts for what was not observed: a caller's parameters, and the start of a new log.

use serde_json::{Value, json};

use super::RestoreCheck;
use super::receipt::ReceiptWriter;
use crate::config::Issuer;
use crate::error::{Error, Result};
use crate::evidence::{NoteKey, ReceiptId};
use crate::json::jcs::{self, Numbers};
use crate::keyring::Keyring;
use crate::random::Random;
use crate::store::ledger::{self, Head, Position};
use crate::store::{Access, Database, Tx, seals};

/// The most bytes of parameters, in their canonical form.
pub(crate) const MAX_PARAMS: usize = 64 << 10;

/// Signs what was not observed.
pub(crate) struct Notary<'s> {
    pub(crate) issuer: &'s Issuer,
    pub(crate) database: &'s Database,
    pub(crate) keyring: &'s Keyring,
    pub(crate) restore_check: &'s RestoreCheck,
}

impl Notary<'_> {
    /// Seals a JSON object that someone else supplied. It is kept in clear, for whoever has the receipt's id.
    pub(crate) fn record(&self, params: &str) -> Result<ReceiptId> {
        let params = canonical_params(params)?;
        self.restore_check.run()?;
        self.database.with(Access::Write, |tx| {
            let mut head = ledger::lock_head(tx)?;
            self.append_record(tx, &mut head, params)
        })
    }

    /// Ends the current log and starts one whose first entry cites its last checkpoint. Returns the new origin.
    ///
    /// Without an `origin`, the first log's gets a random ending, so that two recoveries from one backup differ.
    pub(crate) fn recover(&self, origin: Option<&str>) -> Result<String> {
        self.database.with(Access::Write, |tx| {
            let old = ledger::lock_head(tx)?;
            let logs = ledger::logs(tx)?;
            let origin = match (origin, logs.first()) {
                (None, Some(first)) => {
                    let ending = const_hex::encode(Random::default().bytes::<4>()?);
                    format!("{}/{ending}", first.checkpoint.origin)
                }
                (origin, _) => origin.unwrap_or_default().into(),
            };
            if !NoteKey::is_name(&origin) || logs.iter().any(|log| log.checkpoint.origin == origin) {
                let problem = "the new log needs a name that no earlier one had, without spaces or `+`";
                return Err(Error::BadRequest(problem.into()));
            }
            let cited = ledger::checkpoint(tx, Position::new(old.log, old.size))?.checkpoint.to_string();
            let params =
                canonical_params(&json!({"recovered_from": cited, "reason": old.halted}).to_string())?;
            let mut head = Head { log: old.log + 1, origin, size: 0, key: old.key, halted: None };
            self.append_record(tx, &mut head, params)?;
            Ok(head.origin)
        })
    }

    fn append_record(&self, tx: &mut Tx, head: &mut Head, params: String) -> Result<ReceiptId> {
        let key = self.keyring.signing_key(head.key)?;
        let seal = ReceiptWriter::new(self.issuer, &key, tx.now()?).record(params, &mut Random::default())?;
        seals::append(tx, head, &[&seal], &key)?;
        Ok(seal.entry.receipt_id)
    }
}

/// The JCS of a JSON object that JCS can carry without loss.
pub(crate) fn canonical_params(text: &str) -> Result<String> {
    let bad =
        |problem: &dyn std::fmt::Display| Error::BadRequest(format!("`params` cannot be sealed: {problem}"));
    let mut params = Vec::new();
    if jcs::canonicalise(text, &mut params).map_err(|error| bad(&error))? != Numbers::Exact {
        return Err(bad(&"a number has more digits than RFC 8785 keeps; send it as a string"));
    }
    // A verifier reads them inside an envelope, one level deeper.
    let params = String::from_utf8_lossy(&params).into_owned();
    if !serde_json::from_str::<Value>(&format!("[{params}]")).is_ok_and(|list| list[0].is_object()) {
        return Err(bad(&"it must be a JSON object, nested at most 126 deep"));
    }
    if params.len() > MAX_PARAMS {
        return Err(Error::TooLarge(format!(
            "`params` can have {MAX_PARAMS} bytes; send hashes of larger data"
        )));
    }
    Ok(params)
}
