//! Locking that cannot panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after another thread's panic: what we guard must still be stopped and unmapped.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
