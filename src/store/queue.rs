//! Scrubbed copies that wait for the next hop.

use super::backend::{By, Lookup, Param, Stream, row};
use super::bulk::{self, Bulk};
use super::tx::Tx;
use crate::capture::{MAX_COPY, ScrubbedCopy};
use crate::error::{Error, Result, StoreError};
use crate::otlp::Signal;

/// The most copies that are taken at once.
const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyQueue {
    /// What waits to be sent to the next hop.
    Outgoing,
    /// What the next hop refused for good.
    SetAside,
}

/// A copy whose bytes have not been read.
pub(crate) struct QueuedCopy {
    pub(crate) id: i64,
    pub(crate) signal: Signal,
    pub(crate) size: usize,
}

impl CopyQueue {
    fn stream(self) -> Stream {
        match self {
            Self::Outgoing => Stream::Queue,
            Self::SetAside => Stream::SetAside,
        }
    }

    fn table(self) -> &'static str {
        match self {
            Self::Outgoing => "queue",
            Self::SetAside => "set_aside",
        }
    }
}

pub(crate) fn push(tx: &mut Tx, queue: CopyQueue, copies: &[&ScrubbedCopy]) -> Result<()> {
    let placed =
        bulk::place(tx, queue.stream(), &copies.iter().map(|copy| &copy.request[..]).collect::<Vec<_>>())?;
    let rows = copies
        .iter()
        .zip(placed)
        .map(|(copy, [size, address, bytes])| row![copy.signal as i64, size, address, bytes]);
    tx.insert(&format!("{} (signal, size, address, bytes)", queue.table()), &rows.collect::<Vec<_>>())?;
    add_to_size(tx, queue, copies.iter().map(|copy| copy.request.len() as i64).sum())
}

/// The total size of the copies in these queues, in bytes.
pub(crate) fn size(tx: &mut Tx, queues: &[CopyQueue]) -> Result<u64> {
    let names: Vec<_> = queues.iter().map(|queue| row![queue.table()]).collect();
    let slots: Vec<i64> = tx.all("SELECT total FROM counters WHERE name = $1", &names, |row| row.get(0))?;
    Ok(slots.into_iter().sum::<i64>().max(0).cast_unsigned())
}

/// The oldest copies, until their sizes reach `bytes`.
pub(crate) fn oldest(tx: &mut Tx, queue: CopyQueue, bytes: u64) -> Result<Vec<QueuedCopy>> {
    let sql = format!("SELECT id, signal, size FROM {} ORDER BY id LIMIT $1", queue.table());
    let mut copies = tx.all(&sql, &[row![if bytes == 0 { 0 } else { BATCH }]], |row| {
        let signal = Signal::ALL
            .get(row.get::<usize>(1)?)
            .ok_or_else(|| Error::damaged("a queued copy has no signal"))?;
        Ok(QueuedCopy { id: row.get(0)?, signal: *signal, size: row.get(2)? })
    })?;
    let mut taken = 0;
    copies.retain(|copy| {
        taken += copy.size as u64;
        taken - (copy.size as u64) < bytes
    });
    Ok(copies)
}

/// Copies of one signal as one request, since protobuf messages join by concatenation.
pub(crate) fn joined(tx: &mut Tx, queue: CopyQueue, copies: &[QueuedCopy]) -> Result<Vec<u8>> {
    let lookup = Lookup { columns: "size, address, bytes", table: queue.table(), by: By::Equal(&["id"]) };
    let mut values = Vec::new();
    tx.look_up(lookup, &ids(copies), |_, row| Bulk::read(row, 0).map(|value| values.push(value)))?;
    let mut request = Vec::with_capacity(copies.iter().map(|copy| copy.size.min(MAX_COPY)).sum());
    for value in values {
        let before = request.len();
        match bulk::load(tx, value, &mut request) {
            // A damaged copy is skipped, or it would block all the copies behind it for ever.
            Err(error @ Error::Store(StoreError::Damaged(_))) => {
                tracing::error!("a queued copy is lost: {error}");
                request.truncate(before);
            }
            result => result?,
        }
    }
    Ok(request)
}

/// Returns the bytes that were removed.
pub(crate) fn remove(tx: &mut Tx, queue: CopyQueue, copies: &[QueuedCopy]) -> Result<u64> {
    let sql = format!("DELETE FROM {} WHERE id = $1 RETURNING size, address", queue.table());
    let size = bulk::delete(tx, queue.stream(), &sql, &ids(copies))?;
    add_to_size(tx, queue, -size.cast_signed())?;
    Ok(size)
}

/// Moves copies to the end of another queue. Returns their size.
pub(crate) fn transfer(tx: &mut Tx, from: CopyQueue, to: CopyQueue, copies: &[QueuedCopy]) -> Result<u64> {
    let read = |copy: &QueuedCopy| {
        Ok(ScrubbedCopy { signal: copy.signal, request: joined(tx, from, std::slice::from_ref(copy))? })
    };
    let moved: Vec<_> = copies.iter().map(read).collect::<Result<_>>()?;
    push(tx, to, &moved.iter().collect::<Vec<_>>())?;
    remove(tx, from, copies)
}

fn add_to_size(tx: &mut Tx, queue: CopyQueue, bytes: i64) -> Result<()> {
    let sql = "INSERT INTO counters VALUES ($1, $2, $3) ON CONFLICT (name, slot) DO UPDATE SET total = counters.total + excluded.total";
    let slot = tx.connection.slot();
    if bytes == 0 { Ok(()) } else { tx.execute(sql, &[row![queue.table(), slot, bytes]]) }
}

fn ids(copies: &[QueuedCopy]) -> Vec<[Param<'static>; 1]> {
    copies.iter().map(|copy| row![copy.id]).collect()
}
