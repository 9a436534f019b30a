//! The handle that library users hold. It connects the parts of a store, and leaves the work to them.

use std::path::Path;
use std::sync::Arc;

use crate::archive::{Envelope, Filter, RunSummary, bundle, envelope, erase, find};
use crate::config::{Config, Role};
use crate::error::Result;
use crate::evidence::{Bundle, PublicKey, ReceiptId, RunId};
use crate::keyring::{self, Keyring};
use crate::keys::KeyFolder;
use crate::recorder::Recorder;
use crate::sealer::notary::Notary;
use crate::sealer::{AskWitnesses, RestoreCheck, Sealer};
use crate::store::{Access, Database, withheld};

/// An open store with its settings. Clones share it, and other processes can use it at the same time.
#[derive(Clone)]
pub struct Store {
    config: Arc<Config>,
    database: Database,
    keyring: Keyring,
    restore_check: RestoreCheck,
}

impl Store {
    /// Opens the store, and makes it and its keys if there is none yet.
    pub fn open_or_create(config: Config) -> Result<Self> {
        // A process that only receives must never come to hold a signing key.
        if config.role != Role::All {
            return Self::open(config);
        }
        config.check()?;
        let (keys, origin) = (KeyFolder::new(config.keys_folder()), config.issuer.origin.as_deref());
        let database = Database::open_or_create(&config, |tx| keyring::initialise(tx, &keys, origin))?;
        Ok(Self::new(config, database))
    }

    /// Opens a store that exists. One that an earlier version wrote is upgraded first.
    pub fn open(config: Config) -> Result<Self> {
        config.check()?;
        let database = Database::open(&config)?;
        Ok(Self::new(config, database))
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The run with this trace id or receipt id, or an unambiguous prefix of one.
    pub fn run(&self, name: &str) -> Result<RunSummary> {
        find::summary(&self.database, name)
    }

    /// The matching runs, the newest first. They are read a page at a time.
    pub fn runs<'s>(&'s self, filter: &'s Filter) -> Result<impl Iterator<Item = Result<RunSummary>> + 's> {
        self.runs_after(filter, None)
    }

    /// The bundle of a run's latest revision, or of the revision whose receipt id is given.
    pub fn bundle(&self, run: &str) -> Result<Bundle> {
        bundle::of_run(&self.database, run)
    }

    /// A bundle that proves call `seq` and opens these `fields` of it, or all its commitments if none is named.
    ///
    /// It shows nothing of the other calls. With `seq` 0 it has the whole manifest and opens the header.
    ///
    /// ```
    /// use spanseal::error::{Error, RunError};
    /// # use spanseal::{Config, Encoding, Recorder, Sealer, Signal, Store};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let request = include_bytes!("../../examples/request.json");
    /// # let store = Store::open_or_create(Config::in_folder(folder.path()))?;
    /// # let runs = Recorder::new(&store)?.record(Signal::Traces, Encoding::Json, request)?.runs;
    /// # Sealer::new(&store)?.seal(&runs)?;
    /// # let run = runs[0].to_string();
    /// let bundle = store.disclose(&run, 1, &["result"])?;
    /// assert_eq!(bundle.disclosures[0].canonical, r#""sunny""#);
    ///
    /// store.erase(&run)?;
    /// assert!(matches!(store.disclose(&run, 1, &[]), Err(Error::Run(RunError::Erased(_)))));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn disclose(&self, run: &str, seq: u64, fields: &[&str]) -> Result<Bundle> {
        bundle::disclose(&self.database, &self.keyring.vault_key()?, run, seq, fields)
    }

    /// The receipt with this id, observed or recorded.
    pub fn envelope(&self, id: ReceiptId) -> Result<Envelope> {
        envelope::of_receipt(&self.database, id, self.config.issuer.instructions())
    }

    /// Seals a JSON object that someone else supplied. It is kept in clear, for whoever has the receipt's id.
    pub fn record(&self, params: &str) -> Result<ReceiptId> {
        self.notary().record(params)
    }

    /// Ends the current log and starts one whose first entry cites its last checkpoint. Returns the new origin.
    ///
    /// Without an `origin`, the first log's gets a random ending, so that two recoveries from one backup differ.
    pub fn recover(&self, origin: Option<&str>) -> Result<String> {
        self.notary().recover(origin)
    }

    /// Destroys a run's originals and salts. Its evidence still verifies, and a resend does not bring them back.
    pub fn erase(&self, run: &str) -> Result<RunId> {
        erase::erase(&self.database, run)
    }

    /// Deletes what has outlived the configured retention periods. Returns how many runs that changed.
    pub fn apply_retention(&self) -> Result<usize> {
        erase::apply_retention(&self.database, &self.config)
    }

    /// The keys that have signed or will sign: the current one, then the retired ones from the newest on.
    pub fn public_keys(&self) -> Result<Vec<PublicKey>> {
        self.keyring.public_keys()
    }

    /// Retires the signing key. Its last checkpoint stays, and its receipts are proven against that.
    ///
    /// The new key is one that `signing.pem` already holds and that has never signed, or else a fresh one.
    pub fn rotate_key(&self) -> Result<PublicKey> {
        self.keyring.rotate()
    }

    /// Copies the live store and its keys to `folder`, which can then serve as a data folder.
    pub fn backup(&self, folder: &Path) -> Result<()> {
        self.database.back_up(folder)?;
        self.keyring.folder().copy_to(&KeyFolder::new(folder.join("keys")))
    }

    /// The attribute keys whose values were withheld from copies, with how often, the most frequent first.
    pub fn withheld(&self) -> Result<Vec<(String, u64)>> {
        self.database.with(Access::Read, withheld::counts)
    }

    /// The rest of a listing, after the run `last`.
    pub(crate) fn runs_after<'s>(
        &'s self,
        filter: &'s Filter,
        last: Option<RunId>,
    ) -> Result<impl Iterator<Item = Result<RunSummary>> + 's> {
        find::list(&self.database, &self.keyring, filter, last)
    }

    pub(crate) fn database(&self) -> &Database {
        &self.database
    }

    pub(super) fn restore_check(&self) -> &RestoreCheck {
        &self.restore_check
    }

    #[cfg(feature = "server")]
    pub(crate) fn vouching(&self) -> crate::vouching::Vouching {
        crate::vouching::Vouching::new(self.database.clone(), self.config.clone())
    }

    fn new(config: Config, database: Database) -> Self {
        let config = Arc::new(config);
        let ask = (!config.ledger.witnesses.is_empty()).then(|| ask_witnesses(&database, &config));
        Self {
            keyring: Keyring::new(KeyFolder::new(config.keys_folder()), database.clone()),
            restore_check: RestoreCheck::new(database.clone(), ask),
            config,
            database,
        }
    }

    fn notary(&self) -> Notary<'_> {
        let Self { config, database, keyring, restore_check } = self;
        Notary { issuer: &config.issuer, database, keyring, restore_check }
    }
}

// The recorder and the sealer are in layers below `Store`, so their public constructors stand here.

impl Recorder {
    /// Fails if a dialect or the scrub list is wrong, or the intake key is not the store's.
    pub fn new(store: &Store) -> Result<Self> {
        Self::from_parts(&store.config, store.database.clone(), &store.keyring)
    }
}

impl Sealer {
    /// Fails if the signing key is missing or is not the store's.
    pub fn new(store: &Store) -> Result<Self> {
        let Store { config, database, keyring, restore_check } = store.clone();
        Self::from_parts(config, database, keyring, restore_check)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("data", &self.config.data).finish_non_exhaustive()
    }
}

#[cfg(feature = "server")]
fn ask_witnesses(database: &Database, config: &Arc<Config>) -> AskWitnesses {
    let vouching = crate::vouching::Vouching::new(database.clone(), config.clone());
    Box::new(move || vouching.consult())
}

#[cfg(not(feature = "server"))]
fn ask_witnesses(_: &Database, _: &Arc<Config>) -> AskWitnesses {
    Box::new(|| {
        tracing::warn!("witnesses are not asked, since this build lacks the `server` feature");
        Ok(())
    })
}
