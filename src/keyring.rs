//! A store's private keys: the key files, checked against what the database knows of them.

use ed25519_dalek::SigningKey;

use crate::error::{KeyError, Result};
use crate::evidence::PublicKey;
use crate::keys::{KeyFile, KeyFolder};
use crate::random::Random;
use crate::store::{Access, Database, Tx, identity, ledger};
use crate::vault::{IntakeKey, VaultKey};

/// Gives the keys that belong to one database, and refuses any others.
#[derive(Clone)]
pub(crate) struct Keyring {
    folder: KeyFolder,
    database: Database,
}

/// Gives a new store its keys, which are made unless `folder` has them, and signs its empty first log.
pub(crate) fn initialise(tx: &mut Tx, folder: &KeyFolder, origin: Option<&str>) -> Result<()> {
    let key = folder.generate()?;
    let public = PublicKey::from(key.verifying_key());
    identity::set_vault_fingerprint(tx, folder.intake_key()?.fingerprint())?;
    identity::add_public_key(tx, public)?;
    let origin = origin.map_or_else(|| format!("spanseal/{}", public.id()), String::from);
    let mut head = ledger::create_head(tx, origin, public)?;
    ledger::append_entries(tx, &mut head, &[], &key).map(drop)
}

impl Keyring {
    pub(crate) fn new(folder: KeyFolder, database: Database) -> Self {
        Self { folder, database }
    }

    pub(crate) fn folder(&self) -> &KeyFolder {
        &self.folder
    }

    /// The current signing key's public half, then those of the retired ones from the newest on.
    pub(crate) fn public_keys(&self) -> Result<Vec<PublicKey>> {
        self.database.with(Access::Read, identity::public_keys)
    }

    /// The private half of `public`.
    pub(crate) fn signing_key(&self, public: PublicKey) -> Result<SigningKey> {
        let key = self.folder.signing_keys()?.into_iter().find(|key| public == key.verifying_key().into());
        Ok(key.ok_or_else(|| KeyError::Wrong(self.folder.path(KeyFile::Signing)))?)
    }

    pub(crate) fn vault_key(&self) -> Result<VaultKey> {
        let key = self.folder.vault_key()?;
        self.check_fingerprint(&key.intake(), KeyFile::Vault)?;
        Ok(key)
    }

    pub(crate) fn intake_key(&self) -> Result<IntakeKey> {
        // Where the vault key is present, a wrong one should be noticed now and not at the first disclosure.
        if self.folder.path(KeyFile::Vault).exists() {
            return Ok(self.vault_key()?.intake());
        }
        let key = self.folder.intake_key()?;
        self.check_fingerprint(&key, KeyFile::Intake)?;
        Ok(key)
    }

    /// Replaces the signing key with one in `signing.pem` that has never signed, or else with a fresh one.
    pub(crate) fn rotate(&self) -> Result<PublicKey> {
        let mut tx = self.database.begin(Access::Write)?;
        let mut head = ledger::lock_head(&mut tx)?;
        let current = self.signing_key(head.key)?;
        let used = identity::public_keys(&mut tx)?;
        let spare =
            self.folder.signing_keys()?.into_iter().find(|key| !used.contains(&key.verifying_key().into()));
        let is_fresh = spare.is_none();
        let key =
            spare.map_or_else(|| Random::default().bytes().map(|seed| SigningKey::from_bytes(&seed)), Ok)?;
        let public = PublicKey::from(key.verifying_key());
        // The file keeps both keys for now. If this process dies during the commit, the database may name
        // either of them.
        if is_fresh {
            self.folder.replace_signing_keys(&[&current, &key])?;
        }
        head.key = public;
        identity::add_public_key(&mut tx, public)?;
        ledger::save_head(&mut tx, &head)?;
        tx.commit()?;

        // The old key is deleted under the lock, and only if no other rotation has come between.
        if is_fresh {
            self.database.with(Access::Write, |tx| match ledger::lock_head(tx)?.key == public {
                true => self.folder.replace_signing_keys(&[&key]),
                false => Ok(()),
            })?;
        }
        Ok(public)
    }

    fn check_fingerprint(&self, key: &IntakeKey, file: KeyFile) -> Result<()> {
        match self.database.with(Access::Read, identity::vault_fingerprint)? == Some(key.fingerprint()) {
            true => Ok(()),
            false => Err(KeyError::Wrong(self.folder.path(file)).into()),
        }
    }
}
