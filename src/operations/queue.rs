//! Looks after the scrubbed copies that wait for the next hop, and those that it refused.

use super::Store;
use crate::error::Result;
use crate::store::queue::{self, CopyQueue, QueuedCopy};
use crate::store::{Access, Tx};

/// About the most bytes that one transaction moves.
const BATCH: u64 = 8 << 20;

/// In bytes.
pub(crate) struct QueueSizes {
    pub(crate) queued: u64,
    pub(crate) set_aside: u64,
}

pub(crate) fn sizes(store: &Store) -> Result<QueueSizes> {
    store.database().with(Access::Read, |tx| {
        Ok(QueueSizes {
            queued: queue::size(tx, &[CopyQueue::Outgoing])?,
            set_aside: queue::size(tx, &[CopyQueue::SetAside])?,
        })
    })
}

/// Queues the refused copies again.
pub(crate) fn retry_set_aside(store: &Store) -> Result<()> {
    empty_set_aside(store, |tx, copies| queue::transfer(tx, CopyQueue::SetAside, CopyQueue::Outgoing, copies))
}

pub(crate) fn discard_set_aside(store: &Store) -> Result<()> {
    empty_set_aside(store, |tx, copies| queue::remove(tx, CopyQueue::SetAside, copies))
}

/// Has `take` remove the refused copies, a batch at a time. It returns the bytes that it removed.
fn empty_set_aside(store: &Store, take: impl Fn(&mut Tx, &[QueuedCopy]) -> Result<u64>) -> Result<()> {
    // A running server may set the copies aside again meanwhile, so only what is there now is taken.
    let mut left = sizes(store)?.set_aside;
    while left > 0 {
        let taken = store.database().with(Access::Write, |tx| {
            let copies = queue::oldest(tx, CopyQueue::SetAside, left.min(BATCH))?;
            take(tx, &copies)
        })?;
        left = if taken == 0 { 0 } else { left.saturating_sub(taken) };
    }
    Ok(())
}
