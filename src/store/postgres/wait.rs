//! Waits for the driver's futures on whichever thread uses the store.
//!
//! Tokio's `block_on` panics inside another runtime, and the store cannot know where it is called from. So
//! the calling thread polls the future itself, and a small runtime with one thread watches the sockets and
//! wakes it.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

use crate::error::{Result, StoreError};

/// Its one thread only watches the sockets and wakes those who wait.
static REACTOR: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
});

struct Unpark(Thread);

/// `None` if `work` was not woken for as long as `silence`.
pub(super) fn wait<T>(silence: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
    let reactor = REACTOR.as_ref().map_err(|error| StoreError::Unavailable(error.to_string()))?;
    let _context = reactor.enter();
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    // Tokio makes sockets report "not ready" once a task has used up its budget. If the caller is such a
    // task, this would wait for ever without `unconstrained`.
    let mut work = pin!(tokio::task::unconstrained(work));
    let mut timed_out = false;
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return Ok(Some(result)),
            Poll::Pending if timed_out => return Ok(None),
            Poll::Pending => {}
        }
        let parked = Instant::now();
        thread::park_timeout(silence);
        timed_out = parked.elapsed() >= silence;
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
