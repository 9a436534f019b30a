//! What the database knows of the store's keys: every public signing key, and a fingerprint of the vault key.

use super::backend::row;
use super::tx::Tx;
use crate::error::Result;
use crate::evidence::{Hash, PublicKey};

/// The fingerprint of the vault key, or `None` in a store that has no keys yet.
pub(crate) fn vault_fingerprint(tx: &mut Tx) -> Result<Option<Hash>> {
    Ok(tx.first("SELECT vault FROM identity", [], |row| row.get::<Option<_>>(0))?.flatten().map(Hash))
}

pub(crate) fn set_vault_fingerprint(tx: &mut Tx, fingerprint: Hash) -> Result<()> {
    tx.execute("UPDATE identity SET vault = $1", &[row![&fingerprint.0]])
}

/// The current signing key, then the retired ones from the newest on.
pub(crate) fn public_keys(tx: &mut Tx) -> Result<Vec<PublicKey>> {
    tx.all("SELECT key FROM signing_keys ORDER BY no DESC", &[[]], |row| row.get(0))
}

pub(crate) fn add_public_key(tx: &mut Tx, key: PublicKey) -> Result<()> {
    let now = tx.now()?;
    tx.execute(
        "INSERT INTO signing_keys SELECT count(*), $1, $2 FROM signing_keys",
        &[row![key.as_bytes(), now]],
    )
}
