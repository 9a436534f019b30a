//! The one thread that stores requests. All requests that arrive while it waits for the disk go into the next
//! transaction together, and so share one sync.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::Shared;
use super::receiver::Reservation;
use crate::capture::Batch;
use crate::error::{Error, StoreError};
use crate::failure_log::FailureLog;
use crate::otlp::item::Refusal;
use crate::tasks::Tasks;

#[derive(Clone)]
pub(super) struct Writer(mpsc::Sender<(Batch, Waiter)>);

/// The counts for the reply to a stored request.
pub(super) struct Stored {
    pub(super) accepted: u64,
    pub(super) refused: u64,
    pub(super) refusal: Option<Refusal>,
}

/// Why a request has to be sent again.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum NotStored {
    #[error("the store cannot be written just now")]
    Store,
    #[error("the evidence is recorded, but the queue for the next hop is full; see `spanseal queue`")]
    QueueFull,
}

struct Waiter {
    reply: oneshot::Sender<Result<Stored, NotStored>>,
    /// The memory stays reserved even if the sender has gone.
    _reservation: Reservation,
}

impl Writer {
    /// The thread ends when the last clone is dropped.
    pub(super) fn start(shared: Arc<Shared>, tasks: &Tasks) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::channel();
        tasks.spawn_thread("writer", move || {
            let mut failures = FailureLog::default();
            while let Ok(first) = receiver.recv() {
                let (batches, waiters) = std::iter::once(first).chain(receiver.try_iter()).unzip();
                commit(&shared, batches, waiters, &mut failures);
            }
        })?;
        Ok(Self(sender))
    }

    /// Stores the batch, and returns once it is on disk.
    pub(super) async fn write(&self, batch: Batch, reservation: Reservation) -> Result<Stored, NotStored> {
        if batch.parts.is_empty() && batch.copies.is_empty() {
            return Ok(Stored::of(&batch));
        }
        let (reply, answer) = oneshot::channel();
        self.0.send((batch, Waiter { reply, _reservation: reservation })).map_err(|_| NotStored::Store)?;
        answer.await.unwrap_or(Err(NotStored::Store))
    }
}

impl Stored {
    fn of(batch: &Batch) -> Self {
        Self { accepted: batch.accepted, refused: batch.refused, refusal: batch.refusal }
    }
}

fn commit(shared: &Shared, mut batches: Vec<Batch>, waiters: Vec<Waiter>, failures: &mut FailureLog) {
    let queue = shared.store.config().exporters.any().map(|exporter| exporter.sending_queue);
    let result = shared.recorder.commit(&mut batches, queue);
    // Damage to one run must not fail the requests that happened to come with it.
    if matches!(result, Err(Error::Store(StoreError::Damaged(_)))) && batches.len() > 1 {
        return batches
            .into_iter()
            .zip(waiters)
            .for_each(|(batch, waiter)| commit(shared, vec![batch], vec![waiter], failures));
    }
    failures.note("storing spans", &result);
    match result {
        Ok(_) => shared.queued.notify_one(),
        // Damage affects only one run. Spans of other runs could still be stored, so the sealer need not
        // restart its timers.
        Err(Error::Store(StoreError::Damaged(_))) => {}
        Err(_) => shared.interrupted.store(true, Ordering::Relaxed),
    }
    for (batch, waiter) in batches.iter().zip(waiters) {
        let _ = waiter.reply.send(match &result {
            Ok(committed) if committed.queue_full && !batch.copies.is_empty() => Err(NotStored::QueueFull),
            Ok(_) => Ok(Stored::of(batch)),
            Err(_) => Err(NotStored::Store),
        });
    }
}
