//! The threads that work for the guest without being asked: the scanner and the sidecore.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use nvfio_util::{lock, spin_for};

use crate::host::PinHost;

/// How long the sidecore polls before it looks whether it is still wanted.
const POLLING_TURN: Duration = Duration::from_millis(10);

pub(crate) struct Service {
    /// `None` once the loan has ended.
    host: Mutex<Option<PinHost>>,
    changed: Condvar,
    start: Instant,
}

type Guard<'a> = MutexGuard<'a, Option<PinHost>>;

impl Service {
    pub(crate) fn new(host: PinHost) -> Self {
        Self { host: Mutex::new(Some(host)), changed: Condvar::new(), start: Instant::now() }
    }

    /// Lets `act` have the host and the time, unless the loan has ended.
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut PinHost, Duration) -> T) -> Option<T> {
        let mut host = lock(&self.host);
        let host = host.as_mut()?;
        let before = host.background_work();
        let result = act(host, self.start.elapsed());
        if host.background_work() != before {
            self.changed.notify_all();
        }
        Some(result)
    }

    /// Stops the drive, unpins everything and closes the drive. The threads then end.
    pub(crate) fn end(&self) {
        lock(&self.host).take().iter_mut().for_each(PinHost::reset);
        self.changed.notify_all();
    }

    fn wait<'a>(&self, host: Guard<'a>, limit: Option<Duration>) -> Guard<'a> {
        let waited = self.changed.wait_timeout(host, limit.unwrap_or(Duration::MAX));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn scan(&self) {
        let mut guard = lock(&self.host);
        while let Some(host) = guard.as_mut() {
            let rest =
                host.scan(self.start.elapsed()).map(|due| due.saturating_sub(self.start.elapsed()));
            guard = if rest == Some(Duration::ZERO) {
                // A request may be waiting.
                drop(guard);
                thread::yield_now();
                lock(&self.host)
            } else {
                self.wait(guard, rest)
            };
        }
    }

    pub(crate) fn poll(&self) {
        let mut guard = lock(&self.host);
        while let Some(host) = guard.as_ref() {
            let Some(bytes) = host.polled_mailbox() else {
                guard = self.wait(guard, None);
                continue;
            };
            drop(guard);
            if spin_for(POLLING_TURN, || bytes.mailbox().is_waiting().then_some(())).is_some() {
                self.with(PinHost::serve);
            }
            guard = lock(&self.host);
        }
    }
}

/// Keeps the calling thread on `cpu`.
pub(crate) fn run_on(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    (set.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set)))
        .ok()
        .with_context(|| format!("--sidecore {cpu}: cannot run there. Name a CPU that is online"))
}
