//! A few connections, opened when they are needed.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::session::{SHORT_TIMEOUT, Session};
use super::target::Target;
use crate::error::{Result, StoreError};
use crate::store::Access;

/// The most connections in use at once. Readers leave two, so that the API cannot keep spans from being stored.
const SIZE: usize = 8;
const READERS: usize = SIZE - 2;

/// A connection that has not been needed for this long is closed.
const MAX_IDLE: Duration = Duration::from_secs(30);

pub(super) struct Pool {
    pub(super) target: Target,
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    /// The most recently used is the last.
    idle: Vec<Session>,
    in_use: usize,
}

/// The right to use a connection.
pub(super) struct Permit<'p>(&'p Pool);

/// A connection from the pool, and the result of the first work on it.
pub(super) struct Taken<'p, T> {
    pub(super) permit: Permit<'p>,
    pub(super) session: Session,
    pub(super) result: T,
}

impl Pool {
    pub(super) fn new(target: Target) -> Self {
        Self { target, state: Mutex::default(), returned: Condvar::new() }
    }

    /// Takes a connection and runs `first` on it. If that fails on an idle connection, it is run again on a
    /// new one, so it must be harmless to repeat.
    pub(super) fn take<T>(
        &self,
        access: Access,
        first: impl Fn(&mut Session) -> Result<T>,
    ) -> Result<Taken<'_, T>> {
        let limit = if access == Access::Read { READERS } else { SIZE };
        let mut state = self.state.lock();
        if self.returned.wait_while_for(&mut state, |state| state.in_use >= limit, SHORT_TIMEOUT).timed_out()
        {
            return Err(StoreError::Unavailable("every connection to PostgreSQL is busy".into()).into());
        }
        state.in_use += 1;
        state.idle.retain(|session| session.last_used.elapsed() < MAX_IDLE);
        let idle = state.idle.pop();
        drop(state);
        let permit = Permit(self);

        if let Some(mut session) = idle {
            let asked = Instant::now();
            session.answer_timeout = SHORT_TIMEOUT;
            match first(&mut session) {
                Ok(result) => return Ok(Taken { permit, session, result }),
                Err(error) => {
                    // If the database was restarted, the other idle connections are dead too, and a new one
                    // will work. If the failure took long, the database hangs, and a second try would only
                    // double the wait.
                    self.state.lock().idle.clear();
                    if asked.elapsed() > SHORT_TIMEOUT / 4 {
                        return Err(error);
                    }
                }
            }
        }
        let mut session = Session::open(&self.target)?;
        let result = first(&mut session)?;
        Ok(Taken { permit, session, result })
    }
}

impl Permit<'_> {
    /// `session` must be in no transaction.
    pub(super) fn put_back(&self, session: Session) {
        if session.is_reusable() {
            self.0.state.lock().idle.push(session);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.state.lock().in_use -= 1;
        self.0.returned.notify_all();
    }
}
