//! Slow steps on several drives at once.

use std::panic::resume_unwind;
use std::thread;

/// Does `step` for every item, each on a thread of its own. All finish before an error is returned.
pub fn in_parallel<I: Send, T: Send, E: Send>(
    items: impl IntoIterator<Item = I>,
    step: impl Fn(I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| step(item))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
