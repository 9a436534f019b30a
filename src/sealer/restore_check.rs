//! Keeps a database that was restored from a backup from signing a second history.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Result;
use crate::store::Database;

/// Asks the witnesses whether they have seen more of the log than the database has, and halts the log if so.
///
/// That needs the network, so the layer above supplies it.
pub(crate) type AskWitnesses = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// The check that comes before every signature. Clones share what has been checked.
#[derive(Clone)]
pub(crate) struct RestoreCheck(Option<Arc<Witnessed>>);

struct Witnessed {
    database: Database,
    ask: AskWitnesses,
    /// The database's incarnation when the witnesses were last asked.
    checked: Mutex<Option<i64>>,
}

impl RestoreCheck {
    /// Without witnesses to `ask`, the check does nothing.
    pub(crate) fn new(database: Database, ask: Option<AskWitnesses>) -> Self {
        Self(ask.map(|ask| Arc::new(Witnessed { database, ask, checked: Mutex::default() })))
    }

    /// Asks the witnesses the first time, and again whenever the database may have been replaced since.
    pub(crate) fn run(&self) -> Result<()> {
        let Some(witnessed) = &self.0 else { return Ok(()) };
        let mut checked = witnessed.checked.lock();
        let incarnation = Some(witnessed.database.incarnation()?);
        if *checked != incarnation {
            (witnessed.ask)()?;
        }
        *checked = incarnation;
        Ok(())
    }
}
