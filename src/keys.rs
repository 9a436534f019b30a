//! The folder with the private key files.
//!
//! | file | holds | is needed to |
//! |---|---|---|
//! | `signing.pem` | one or more Ed25519 keys, in PKCS #8 | seal |
//! | `vault.pem` | an X25519 key, in PKCS #8 | disclose |
//! | `intake.pem` | the vault key's public half, and the key for tags | receive |

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::SigningKey;
use pkcs8::der::asn1::OctetStringRef;
use pkcs8::der::pem::{self, LineEnding};
use pkcs8::der::{Decode as _, Encode as _};
use pkcs8::{AlgorithmIdentifierRef, ObjectIdentifier, PrivateKeyInfoRef};
use zeroize::Zeroizing;

use crate::error::{Error, KeyError, Result};
use crate::evidence::PublicKey;
use crate::evidence::key::pem_bodies;
use crate::files;
use crate::random::Random;
use crate::vault::{IntakeKey, VaultKey};

const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const X25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.110");

/// The folder with the key files. They are read anew for each use, so a rotation needs no restart.
#[derive(Clone)]
pub(crate) struct KeyFolder(PathBuf);

/// One of the files in the folder.
#[derive(Clone, Copy)]
pub(crate) enum KeyFile {
    Signing,
    Vault,
    Intake,
}

/// A key's raw bytes.
type Secret = Zeroizing<Vec<u8>>;

/// Makes those of `signing.pem`, `vault.pem` and `intake.pem` that `folder` lacks, for a store that is yet to be made.
pub fn generate_keys(folder: &Path) -> Result<PublicKey> {
    KeyFolder::new(folder).generate().map(|key| key.verifying_key().into())
}

impl KeyFolder {
    pub(crate) fn new(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    pub(crate) fn path(&self, file: KeyFile) -> PathBuf {
        self.0.join(file.name())
    }

    /// Makes the keys that are missing, and returns the signing key.
    pub(crate) fn generate(&self) -> Result<SigningKey> {
        let key = self.signing_key_or_new()?;
        if self.read(KeyFile::Intake)?.is_none() {
            if self.read(KeyFile::Vault)?.is_none() {
                self.write(KeyFile::Vault, &[fresh()?])?;
            }
            self.write(KeyFile::Intake, &[self.vault_key()?.intake().to_bytes()])?;
        }
        Ok(key)
    }

    /// The first key in `signing.pem`, which is made if there is none.
    pub(crate) fn signing_key_or_new(&self) -> Result<SigningKey> {
        if self.read(KeyFile::Signing)?.is_none() {
            self.write(KeyFile::Signing, &[fresh()?])?;
        }
        Ok(self.signing_keys()?.swap_remove(0))
    }

    /// At least one key.
    pub(crate) fn signing_keys(&self) -> Result<Vec<SigningKey>> {
        self.keys(KeyFile::Signing, |seed| SigningKey::try_from(seed).ok())
    }

    pub(crate) fn replace_signing_keys(&self, keys: &[&SigningKey]) -> Result<()> {
        let secrets: Vec<Secret> = keys.iter().map(|key| key.as_bytes().to_vec().into()).collect();
        self.write(KeyFile::Signing, &secrets)
    }

    pub(crate) fn vault_key(&self) -> Result<VaultKey> {
        Ok(self
            .keys(KeyFile::Vault, |secret| secret.try_into().ok().map(VaultKey::from_bytes))?
            .swap_remove(0))
    }

    pub(crate) fn intake_key(&self) -> Result<IntakeKey> {
        Ok(self.keys(KeyFile::Intake, IntakeKey::from_bytes)?.swap_remove(0))
    }

    /// Copies the key files that this folder has.
    pub(crate) fn copy_to(&self, other: &Self) -> Result<()> {
        for file in [KeyFile::Signing, KeyFile::Vault, KeyFile::Intake] {
            if let Some(secrets) = self.read(file)? {
                other.write(file, &secrets)?;
            }
        }
        Ok(())
    }

    /// The keys in a file that must exist. There is at least one.
    fn keys<K>(&self, file: KeyFile, parse: impl Fn(&[u8]) -> Option<K>) -> Result<Vec<K>> {
        let secrets = self.read(file)?.ok_or_else(|| KeyError::Missing(self.path(file)))?;
        let keys: Option<_> = secrets.iter().map(|secret| parse(secret)).collect();
        Ok(keys.ok_or_else(|| KeyError::Unreadable(self.path(file)))?)
    }

    /// At least one secret, or `None` if there is no such file.
    fn read(&self, file: KeyFile) -> Result<Option<Vec<Secret>>> {
        let path = self.path(file);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => Zeroizing::new(result.map_err(Error::file(&path))?),
        };
        let secret = |body: Option<String>| {
            file.decode(&Zeroizing::new(BASE64_STANDARD.decode(Zeroizing::new(body?)).ok()?))
        };
        let secrets: Option<Vec<_>> = pem_bodies(&text, file.label()).map(secret).collect();
        Ok(Some(secrets.filter(|secrets| !secrets.is_empty()).ok_or(KeyError::Unreadable(path))?))
    }

    fn write(&self, file: KeyFile, secrets: &[Secret]) -> Result<()> {
        let text: Option<String> = secrets.iter().map(|secret| file.to_pem(secret)).collect();
        let text = Zeroizing::new(text.ok_or_else(|| KeyError::Unreadable(self.path(file)))?);
        files::create_private_folder(&self.0)?;
        files::write_private(&self.path(file), text.as_bytes())
    }
}

impl KeyFile {
    fn name(self) -> &'static str {
        match self {
            Self::Signing => "signing.pem",
            Self::Vault => "vault.pem",
            Self::Intake => "intake.pem",
        }
    }

    /// The algorithm of a key in PKCS #8. The intake key is in no standard format, and stands in its block as it is.
    fn algorithm(self) -> Option<ObjectIdentifier> {
        match self {
            Self::Signing => Some(ED25519),
            Self::Vault => Some(X25519),
            Self::Intake => None,
        }
    }

    fn label(self) -> &'static str {
        if self.algorithm().is_some() { "PRIVATE KEY" } else { "SPANSEAL INTAKE KEY" }
    }

    /// The secret in the contents of one PEM block. RFC 8410 puts it in an octet string of its own.
    fn decode(self, block: &[u8]) -> Option<Secret> {
        let Some(oid) = self.algorithm() else { return Some(block.to_vec().into()) };
        let info = PrivateKeyInfoRef::from_der(block).ok().filter(|info| info.algorithm.oid == oid)?;
        Some(<&OctetStringRef>::from_der(info.private_key.as_bytes()).ok()?.as_bytes().to_vec().into())
    }

    /// One PEM block, as `openssl genpkey` writes it.
    fn to_pem(self, secret: &[u8]) -> Option<String> {
        let block = Zeroizing::new(match self.algorithm() {
            None => secret.to_vec(),
            Some(oid) => {
                let key = Zeroizing::new(OctetStringRef::new(secret).ok()?.to_der().ok()?);
                let algorithm = AlgorithmIdentifierRef { oid, parameters: None };
                PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(&key).ok()?).to_der().ok()?
            }
        });
        pem::encode_string(self.label(), LineEnding::LF, &block).ok()
    }
}

fn fresh() -> Result<Secret> {
    Ok(Random::default().bytes::<32>()?.to_vec().into())
}
