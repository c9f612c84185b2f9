//! The I/O path.
//!
//! Each step tries the driver's bare path, which needs no stack frame, and otherwise jumps to a
//! function for its general path.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;

use super::{Event, Operation, Queue, guard};
use crate::queue::FileRange;

/// The start of the memory in which all the buffers lie.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_memory(queue: &Queue) -> *mut u8 {
    queue.memory()
}

/// The buffer that `tag`'s reads and writes use; NULL if there is no such tag.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_buffer(queue: &Queue, tag: u32) -> *mut u8 {
    guard(ptr::null_mut(), || queue.buffer(tag as usize))
}

/// Whether there are more buffers than tags, so that `nvfio_queue_next_buffer` is of use.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_walks(queue: &Queue) -> bool {
    queue.walks()
}

/// Whether the job is to verify its writes with `NVFIO_OPERATION_COMPARE`.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_compares(queue: &Queue) -> bool {
    queue.started.job.compares()
}

/// Moves `tag`, which must not be in flight, to its next buffer of `dma_span`, and returns that.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_next_buffer(queue: &mut Queue, tag: u32) -> *mut u8 {
    guard(Some(ptr::null_mut()), || queue.next_buffer_in_sequence(tag as usize))
        .unwrap_or_else(|| next_buffer(queue, tag))
}

#[inline(never)]
extern "C" fn next_buffer(queue: &mut Queue, tag: u32) -> *mut u8 {
    guard(ptr::null_mut(), || queue.next_buffer(tag as usize))
}

/// Queues an I/O for the next commit. `operation` is an `NvfioOperation`. Returns 0, or an errno
/// if nothing was queued.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_submit(
    queue: &mut Queue,
    tag: u32,
    operation: u32,
    file: u32,
    offset: u64,
    len: usize,
) -> c_int {
    let range = FileRange { file: file as usize, offset, len };
    if guard(false, || queue.submit_bare(tag as usize, operation, range)) {
        return 0;
    }
    submit_general(queue, tag, operation, file, offset, len)
}

#[inline(never)]
extern "C" fn submit_general(
    queue: &mut Queue,
    tag: u32,
    operation: u32,
    file: u32,
    offset: u64,
    len: usize,
) -> c_int {
    let range = FileRange { file: file as usize, offset, len };
    guard(libc::EFAULT, || queue.submit_general(tag as usize, operation, range))
}

/// Counts a trim that the host has done by resetting a zone, in the job's statistics.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_count_reset(queue: &mut Queue, len: usize) {
    guard((), || queue.tally.add(Operation::Trim as u32, len));
}

/// Gives `tag`'s writes from now on one of `nvfio_job_placement_ids`, or none if `id` is negative.
/// Returns 0 or an errno.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_set_placement(queue: &mut Queue, tag: u32, id: i32) -> c_int {
    guard(libc::EFAULT, || queue.set_placement(tag as usize, id))
}

/// Hands what is queued to the drives.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_queue_commit(queue: &mut Queue) {
    if !guard(false, || queue.io.commit_bare()) {
        commit_general(queue);
    }
}

#[inline(never)]
extern "C" fn commit_general(queue: &mut Queue) {
    guard((), || queue.io.commit());
}

/// Stores up to `most` events, after waiting for `least` or for all that is in flight. Returns how
/// many, or a negative errno. `events` may be NULL if `most` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_queue_reap(
    queue: &mut Queue,
    least: u32,
    most: u32,
    events: *mut Event,
) -> c_int {
    // SAFETY: the caller has room for `most` events, which need not hold anything yet.
    unsafe {
        if most == 1 {
            reap(queue, least, &mut *events.cast())
        } else {
            reap_several(queue, least, most, events.cast())
        }
    }
}

/// Returns 1 if it has stored the event, and otherwise 0 or a negative errno.
#[inline(always)]
fn reap(queue: &mut Queue, least: u32, event: &mut MaybeUninit<Event>) -> c_int {
    let Some(tag) = guard(None, || queue.io.reap_bare()) else {
        return reap_general(queue, least, event);
    };
    event.write(Event::new(tag, 0));
    1
}

#[inline(never)]
extern "C" fn reap_general(queue: &mut Queue, least: u32, event: &mut MaybeUninit<Event>) -> c_int {
    guard(-libc::EFAULT, || {
        queue.reap_general(least > 0).map(|it| event.write(it)).is_some().into()
    })
}

/// # Safety
/// There must be room for `most` events.
#[inline(never)]
unsafe extern "C" fn reap_several(
    queue: &mut Queue,
    least: u32,
    most: u32,
    events: *mut MaybeUninit<Event>,
) -> c_int {
    for count in 0..most {
        // SAFETY: the caller's promise.
        match reap(queue, least.saturating_sub(count), unsafe { &mut *events.add(count as usize) })
        {
            0 => return count.cast_signed(),
            1 => {}
            error => return error,
        }
    }
    most.cast_signed()
}

#[cfg(test)]
mod tests {
    use super::super::*;
    use super::*;

    /// A debug build aborts on a slice that is made from NULL.
    #[test]
    fn reaping_nothing_needs_no_room() {
        let workload = Workload { depth: 1, largest_io: 512, reads: true, ..Workload::default() };
        // SAFETY: there are no callbacks, the names are C strings, and no event is asked for.
        unsafe {
            let run = nvfio_run_new(None, None, None);
            let job = nvfio_run_add_job(&run, c"a".as_ptr(), 1, 0, ptr::null_mut());
            nvfio_job_add_file(&run, job, c"sim".as_ptr());
            nvfio_job_set_workload(&run, job, &workload);
            assert_eq!(nvfio_run_prepare(&run), 0);
            let mut queue = nvfio_job_start(&run, job).unwrap();
            assert_eq!(nvfio_queue_reap(&mut queue, 0, 0, ptr::null_mut()), 0);
        }
    }
}
