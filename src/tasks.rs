//! Background work under supervision.
//!
//! A server whose writer or sealer has died would go on answering its probes while it stores or seals nothing.
//! So whatever must run for as long as the server does is started here, and its panic ends the process.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{Error, Result};
use crate::failure_log::FailureLog;

/// Learns of the first task that dies, in any of its groups.
#[derive(Clone, Default)]
pub(crate) struct Supervisor(Arc<SetOnce<TaskDied>>);

/// Tasks that are stopped together.
#[derive(Clone)]
pub(crate) struct Tasks {
    /// Short-lived tasks, such as connections, are spawned on this directly. Their panic ends only themselves.
    pub(crate) tracker: TaskTracker,
    pub(crate) stop: CancellationToken,
    supervisor: Supervisor,
}

/// A task that the process needs has panicked.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the {task} task has died ({cause}), so this process ends; what it acknowledged is stored, and a restart goes on from there"
)]
pub(crate) struct TaskDied {
    task: &'static str,
    cause: String,
}

impl Supervisor {
    pub(crate) fn new_group(&self) -> Tasks {
        Tasks { tracker: TaskTracker::new(), stop: CancellationToken::new(), supervisor: self.clone() }
    }

    /// Waits until a task dies.
    pub(crate) async fn death(&self) -> TaskDied {
        self.0.wait().await.clone()
    }

    fn report(&self, task: &'static str, panic: &(dyn Any + Send)) {
        let cause =
            panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        // Only the first death is kept, since later ones usually follow from it.
        let _ = self.0.set(TaskDied { task, cause: cause.unwrap_or("it panicked").into() });
    }
}

impl Tasks {
    pub(crate) fn spawn<T>(&self, name: &'static str, work: impl Future<Output = T> + Send + 'static) {
        let supervisor = self.supervisor.clone();
        self.tracker.spawn(async move {
            if let Err(panic) = AssertUnwindSafe(work).catch_unwind().await {
                supervisor.report(name, &*panic);
            }
        });
    }

    /// Runs blocking `work` on a thread of its own.
    pub(crate) fn spawn_thread(
        &self,
        name: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let (supervisor, running) = (self.supervisor.clone(), self.tracker.token());
        let supervised = move || {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                supervisor.report(name, &*panic);
            }
            drop(running);
        };
        std::thread::Builder::new().name(name.into()).spawn(supervised).map(drop).map_err(Error::Thread)
    }

    /// Runs blocking `work` again and again, and once more when the group is stopped.
    ///
    /// `work` returns whether it has more to do at once. If not, or if it fails, the next round waits for `pause`.
    pub(crate) fn repeat(
        &self,
        name: &'static str,
        pause: Duration,
        mut work: impl FnMut() -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        let (stop, runtime) = (self.stop.clone(), tokio::runtime::Handle::current());
        self.spawn_thread(name, move || {
            let mut failures = FailureLog::default();
            loop {
                let is_last = stop.is_cancelled();
                let result = work();
                failures.note(name, &result);
                match result {
                    _ if is_last => return,
                    Ok(true) => {}
                    _ => {
                        drop(runtime.block_on(async { tokio::time::timeout(pause, stop.cancelled()).await }))
                    }
                }
            }
        })
    }

    /// Tells the tasks to stop, and waits until they have.
    pub(crate) async fn finish(self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// Runs work that blocks, such as a transaction, from async code.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // A panic goes on in the task that waits, as if the work had run there.
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(error) => Err(Error::Thread(error.into())),
    })
}
