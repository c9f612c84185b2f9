//! A background thread that ends when its owner does.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::sys::process::pin_thread;

pub(super) struct Worker {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Calls `step` over and over. A step that parks is woken by [`wake`](Self::wake) and by drop.
    pub(super) fn spawn(name: &str, mut step: impl FnMut() + Send + 'static) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            while !stopped.load(Ordering::Acquire) {
                step();
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }

    pub(super) fn wake(&self) {
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    /// Keeps the thread on `cpus`. It would otherwise stay where its creator is pinned.
    pub(super) fn run_on(&self, cpus: &[usize]) -> io::Result<()> {
        self.thread.iter().try_for_each(|thread| pin_thread(Some(thread), cpus))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Release);
        self.wake();
        // A panic there has been printed, and there is nothing more to do about it.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
