//! Bounds the memory of requests under way.
//!
//! A request reserves memory from a shared pool as its bytes arrive, so a slow sender takes little from
//! others. Several half-read requests could use up the pool and wait for each other for ever. To prevent
//! that, one request at a time may exceed the pool.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::reply::Failure;
use crate::config::Limits;

/// What a request may hold unreserved, so that small ones never wait behind large ones.
const UNRESERVED: usize = 64 << 10;
const UNIT: usize = 64 << 10;

/// Each request that waits still holds its connection's buffers.
const MAX_WAITING: usize = 256;
/// Less than the five seconds after which a Collector gives up.
const MAX_WAIT: Duration = Duration::from_secs(4);

pub(in crate::server) struct Budget {
    /// One permit for each request under way.
    requests: Arc<Semaphore>,
    /// One permit for each `UNIT` of memory.
    pool: Arc<Semaphore>,
    /// The one permit to exceed the pool.
    excess: Arc<Semaphore>,
    /// Limits the buffers that are allocated before their bytes arrive. Even an unused buffer can cost
    /// memory, since the allocator may reuse pages that are resident.
    preallocated: Arc<Semaphore>,
    waiting: Semaphore,
}

/// One request's share of the budget, which is given back when this is dropped.
pub(in crate::server) struct Reservation {
    budget: Arc<Budget>,
    _request: OwnedSemaphorePermit,
    held: Option<OwnedSemaphorePermit>,
    excess: Option<OwnedSemaphorePermit>,
    preallocated: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub(in crate::server) fn new(limits: Limits) -> Self {
        let shared = |permits| Arc::new(Semaphore::new(permits));
        Self {
            // Both ports can be full of slow senders, and a newcomer still gets in.
            requests: shared(2 * limits.connections + 1),
            pool: shared((limits.in_flight_mib << 20) / UNIT),
            excess: shared(1),
            preallocated: shared((limits.in_flight_mib << 20) / UNIT),
            waiting: Semaphore::new(MAX_WAITING),
        }
    }

    pub(super) fn admit(self: &Arc<Self>) -> Result<Reservation, Failure> {
        let request = self.requests.clone().try_acquire_owned().map_err(|_| Failure::Overloaded)?;
        Ok(Reservation {
            budget: self.clone(),
            _request: request,
            held: None,
            excess: None,
            preallocated: None,
        })
    }
}

impl Reservation {
    /// Waits until the request may hold `bytes` in all.
    pub(super) async fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        if self.try_grow(bytes) {
            return Ok(());
        }
        let budget = self.budget.clone();
        let _waiting = budget.waiting.try_acquire().map_err(|_| Failure::Overloaded)?;
        tokio::select! {
            Ok(more) = budget.pool.clone().acquire_many_owned(self.missing(bytes)) => self.hold(more),
            Ok(excess) = budget.excess.clone().acquire_owned() => self.excess = Some(excess),
            () = tokio::time::sleep(MAX_WAIT) => return Err(Failure::Overloaded),
        }
        Ok(())
    }

    pub(super) fn try_grow(&mut self, bytes: usize) -> bool {
        let missing = self.missing(bytes);
        if missing == 0 || self.excess.is_some() {
            return true;
        }
        match self.budget.pool.clone().try_acquire_many_owned(missing) {
            Ok(more) => self.hold(more),
            Err(_) => self.excess = self.budget.excess.clone().try_acquire_owned().ok(),
        }
        self.missing(bytes) == 0 || self.excess.is_some()
    }

    /// Whether a buffer may be made for all the `bytes` that are announced, which saves copying as it grows.
    pub(super) fn may_preallocate(&mut self, bytes: usize) -> bool {
        if bytes <= UNRESERVED || self.excess.is_some() {
            return true;
        }
        let units = bytes.div_ceil(UNIT).try_into().unwrap_or(u32::MAX);
        self.preallocated = self.budget.preallocated.clone().try_acquire_many_owned(units).ok();
        self.preallocated.is_some()
    }

    fn missing(&self, bytes: usize) -> u32 {
        let held = self.held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        bytes.saturating_sub(UNRESERVED).div_ceil(UNIT).saturating_sub(held).try_into().unwrap_or(u32::MAX)
    }

    fn hold(&mut self, more: OwnedSemaphorePermit) {
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
    }
}
