//! The private keys on disk, checked against the fingerprints in the store.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::SigningKey;
use zeroize::Zeroizing;

use super::backend::row;
use super::ledger::Head;
use super::{Access, Store, Tx, VERSION};
use crate::error::{Error, KeyError, Result};
use crate::evidence::{Hash, PublicKey};
use crate::files;
use crate::vault::{IntakeKey, Random, VaultKey};

/// One kind of key file: PEM blocks whose contents begin with `prefix`.
struct KeyFile {
    name: &'static str,
    label: &'static str,
    prefix: &'static [u8],
}

/// PKCS #8 of RFC 8410, as `openssl genpkey` writes it for Ed25519 and X25519.
const SIGNING: KeyFile = KeyFile {
    name: "signing.pem",
    label: "PRIVATE KEY",
    prefix: b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20",
};
const VAULT: KeyFile = KeyFile {
    name: "vault.pem",
    label: "PRIVATE KEY",
    prefix: b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x6e\x04\x22\x04\x20",
};
const INTAKE: KeyFile = KeyFile { name: "intake.pem", label: "SPANSEAL INTAKE KEY", prefix: b"" };

type Secrets = Vec<Zeroizing<Vec<u8>>>;

/// Makes those of `signing.pem`, `vault.pem` and `intake.pem` that `folder` lacks, for a store that is yet to be made.
pub fn generate_keys(folder: &Path) -> Result<PublicKey> {
    let key = own_signing_key(folder)?;
    if INTAKE.read(folder)?.is_none() {
        if VAULT.read(folder)?.is_none() {
            VAULT.write(folder, &[fresh()?])?;
        }
        INTAKE.write(folder, &[vault_key(folder)?.intake().to_bytes()])?;
    }
    Ok(key.verifying_key().into())
}

/// The first key in the folder's `signing.pem`, which is made if there is none.
pub(crate) fn own_signing_key(folder: &Path) -> Result<SigningKey> {
    if SIGNING.read(folder)?.is_none() {
        SIGNING.write(folder, &[fresh()?])?;
    }
    Ok(signing_keys(folder)?.swap_remove(0))
}

impl Store {
    /// The keys that have signed or will sign: the current one, then the retired ones from the newest on.
    pub fn public_keys(&self) -> Result<Vec<PublicKey>> {
        self.with(Access::Read, |tx| tx.public_keys())
    }

    /// Retires the signing key. Its last checkpoint stays, and its receipts are proven against that.
    ///
    /// The new key is one that `signing.pem` already holds and that has never signed, or else a fresh one.
    pub fn rotate_key(&self) -> Result<PublicKey> {
        let folder = self.config.keys_folder();
        let (key, generated) = self.with(Access::Write, |tx| {
            let mut head = tx.lock_head()?;
            let current = self.signing_key(head.key)?;
            let used = tx.public_keys()?;
            let spare =
                signing_keys(&folder)?.into_iter().find(|key| !used.contains(&key.verifying_key().into()));
            let generated = spare.is_none();
            let key = spare
                .map_or_else(|| Random::default().bytes().map(|seed| SigningKey::from_bytes(&seed)), Ok)?;
            // Until the commit is known to have happened, either key may be the one that is needed.
            if generated {
                SIGNING.write(&folder, &[secret(&current), secret(&key)])?;
            }
            head.key = key.verifying_key().into();
            tx.add_public_key(head.key)?;
            tx.save_head(&head)?;
            Ok((key, generated))
        })?;
        if generated {
            self.with(Access::Write, |tx| match tx.lock_head()?.key == key.verifying_key().into() {
                true => SIGNING.write(&folder, &[secret(&key)]),
                false => Ok(()),
            })?;
        }
        Ok(key.verifying_key().into())
    }

    pub(crate) fn signing_key(&self, public: PublicKey) -> Result<SigningKey> {
        let folder = self.config.keys_folder();
        let key = signing_keys(&folder)?.into_iter().find(|key| public == key.verifying_key().into());
        Ok(key.ok_or(KeyError::Wrong(SIGNING.path(&folder)))?)
    }

    pub(crate) fn vault_key(&self) -> Result<VaultKey> {
        let folder = self.config.keys_folder();
        let key = vault_key(&folder)?;
        self.check_fingerprint(&key.intake(), VAULT.path(&folder))?;
        Ok(key)
    }

    pub(crate) fn intake_key(&self) -> Result<IntakeKey> {
        let folder = self.config.keys_folder();
        // The vault key, where it is present, is checked now and not at the first disclosure.
        if VAULT.path(&folder).exists() {
            return Ok(self.vault_key()?.intake());
        }
        let key = intake_key(&folder)?;
        self.check_fingerprint(&key, INTAKE.path(&folder))?;
        Ok(key)
    }

    /// Gives an empty store its keys and its first log.
    pub(super) fn found(&self, tx: &mut Tx) -> Result<()> {
        let folder = self.config.keys_folder();
        let key = generate_keys(&folder)?;
        let origin = self.config.issuer.origin.clone().unwrap_or_else(|| format!("spanseal/{}", key.id()));
        tx.insert("identity (version, vault)", &[row![VERSION, &intake_key(&folder)?.fingerprint().0]])?;
        tx.insert("head (log, origin, size, signing_key)", &[row![0i64, "", 0i64, key.as_bytes()]])?;
        tx.add_public_key(key)?;
        tx.append_entries(
            &mut Head { log: 0, origin, size: 0, key, halted: None },
            &[],
            &self.signing_key(key)?,
        )?;
        Ok(())
    }

    pub(super) fn copy_keys(&self, to: &Path) -> Result<()> {
        for file in [SIGNING, VAULT, INTAKE] {
            if let Some(secrets) = file.read(&self.config.keys_folder())? {
                file.write(to, &secrets)?;
            }
        }
        Ok(())
    }

    fn check_fingerprint(&self, key: &IntakeKey, path: PathBuf) -> Result<()> {
        let known = self.with(Access::Read, |tx| {
            tx.first("SELECT vault FROM identity", [], |row| row.get(0).map(Hash))
        })?;
        if known == Some(key.fingerprint()) { Ok(()) } else { Err(KeyError::Wrong(path).into()) }
    }
}

impl Tx<'_> {
    pub(crate) fn public_keys(&mut self) -> Result<Vec<PublicKey>> {
        self.all("SELECT key FROM signing_keys ORDER BY no DESC", &[[]], |row| row.get(0))
    }

    fn add_public_key(&mut self, key: PublicKey) -> Result<()> {
        let now = self.now()?;
        self.execute(
            "INSERT INTO signing_keys SELECT count(*), $1, $2 FROM signing_keys",
            &[row![key.as_bytes(), now]],
        )
    }
}

impl KeyFile {
    fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name)
    }

    /// At least one secret, or `None` if there is no file.
    fn read(&self, folder: &Path) -> Result<Option<Secrets>> {
        let path = self.path(folder);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => Zeroizing::new(result.map_err(Error::file(&path))?),
        };
        let secret = |body: Option<String>| {
            let der = Zeroizing::new(BASE64_STANDARD.decode(Zeroizing::new(body?)).ok()?);
            Some(Zeroizing::new(der.strip_prefix(self.prefix)?.to_vec()))
        };
        let secrets: Option<Secrets> =
            crate::evidence::key::pem_bodies(&text, self.label).map(secret).collect();
        Ok(Some(secrets.filter(|secrets| !secrets.is_empty()).ok_or(KeyError::Unreadable(path))?))
    }

    /// The keys in a file that must exist.
    fn keys<K>(&self, folder: &Path, parse: impl Fn(&[u8]) -> Option<K>) -> Result<Vec<K>> {
        let secrets = self.read(folder)?.ok_or(KeyError::Missing(self.path(folder)))?;
        Ok(secrets
            .iter()
            .map(|secret| parse(secret))
            .collect::<Option<_>>()
            .ok_or(KeyError::Unreadable(self.path(folder)))?)
    }

    fn write(&self, folder: &Path, secrets: &[Zeroizing<Vec<u8>>]) -> Result<()> {
        let block = |secret: &Zeroizing<Vec<u8>>| {
            let body = BASE64_STANDARD.encode([self.prefix, secret].concat());
            format!("-----BEGIN {0}-----\n{body}\n-----END {0}-----\n", self.label)
        };
        files::create_private_folder(folder)?;
        files::write_private(
            &self.path(folder),
            Zeroizing::new(secrets.iter().map(block).collect::<String>()).as_bytes(),
        )
    }
}

fn signing_keys(folder: &Path) -> Result<Vec<SigningKey>> {
    SIGNING.keys(folder, |seed| SigningKey::try_from(seed).ok())
}

fn vault_key(folder: &Path) -> Result<VaultKey> {
    Ok(VAULT.keys(folder, |secret| secret.try_into().ok().map(VaultKey::from_bytes))?.swap_remove(0))
}

fn intake_key(folder: &Path) -> Result<IntakeKey> {
    Ok(INTAKE.keys(folder, IntakeKey::from_bytes)?.swap_remove(0))
}

fn fresh() -> Result<Zeroizing<Vec<u8>>> {
    Ok(Zeroizing::new(Random::default().bytes::<32>()?.to_vec()))
}

fn secret(key: &SigningKey) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(key.as_bytes().to_vec())
}
