//! Describing a run, and starting and finishing its jobs.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use nvfio_interface::{EngineOptions, OPTIONS};

use super::{Fill, Queue, Run, Say, StateOf, Workload, guard};
use crate::host::{Context, Host};
use crate::job::Job;
use crate::refusal::Refusal;

/// # Safety
/// `text` must be NULL or a C string.
unsafe fn owned(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// Tells the host why `body` failed, if it does.
pub(super) fn reported<T>(run: &Run, body: impl FnOnce() -> Result<T, Refusal>) -> Option<T> {
    guard(None, || body().map_err(|refusal| run.host.error(refusal)).ok())
}

pub(super) fn status(run: &Run, body: impl FnOnce() -> Result<(), Refusal>) -> c_int {
    reported(run, body).map_or(-1, |()| 0)
}

fn describe(run: &Run, job: u32, change: impl FnOnce(&mut Job)) {
    reported(run, || run.with_job(job as usize, change));
}

/// The name of the option at `index`, or NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_option_name(index: usize) -> *const c_char {
    OPTIONS.get(index).map_or(ptr::null(), |option| option.name.as_ptr())
}

/// One line about the option at `index`, or NULL past the last.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_option_help(index: usize) -> *const c_char {
    OPTIONS.get(index).map_or(ptr::null(), |option| option.help.as_ptr())
}

/// A run without jobs. The callbacks may be called on any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_run_new(say: Say, state_of: StateOf, fill: Fill) -> Box<Run> {
    // SAFETY: the caller vouches for the callbacks.
    Box::new(Run::new(unsafe { Host::new(say, state_of, fill) }))
}

/// Adds a job and returns its index. `number` goes into the statistics. Jobs of one `phase` may run
/// together, and phases follow one another. `context` is handed to the callbacks.
///
/// What is wrong with a job's description is reported by `nvfio_run_prepare`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_run_add_job(
    run: &Run,
    name: *const c_char,
    number: u32,
    phase: u32,
    context: *mut c_void,
) -> u32 {
    let job = Job {
        // SAFETY: the caller passes a C string.
        name: unsafe { owned(name) },
        number,
        phase,
        waits_for: None,
        context: Context(context),
        options: EngineOptions::default(),
        workload: Workload::default(),
        file_names: Vec::new(),
        lengths: Vec::new(),
        fault: None,
    };
    guard(u32::MAX, || u32::try_from(run.add_job(job)).unwrap_or(u32::MAX))
}

/// Sets one of the options that `nvfio_option_name` lists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_set_option(
    run: &Run,
    job: u32,
    name: *const c_char,
    value: *const c_char,
) {
    // SAFETY: the caller passes C strings.
    let (name, value) = unsafe { (owned(name), owned(value)) };
    describe(run, job, |job| job.options.set(&name, &value).unwrap_or_else(|e| job.note_fault(e)));
}

/// Adds a namespace, such as "0000.01.00.0/1" or "sim". Files count from 0 in the order added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_add_file(run: &Run, job: u32, name: *const c_char) {
    // SAFETY: the caller passes a C string.
    describe(run, job, |job| job.file_names.push(unsafe { owned(name) }));
}

/// Says that the job starts only once all earlier jobs called `name` have finished. It may then
/// use their drives in another way, as a job of a later phase may.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_wait_for(run: &Run, job: u32, name: *const c_char) {
    // SAFETY: the caller passes a C string.
    describe(run, job, |job| job.waits_for = Some(unsafe { owned(name) }));
}

/// Says what I/O the job will do. It may be said again until the job starts.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_set_workload(run: &Run, job: u32, workload: &Workload) {
    describe(run, job, |job| job.workload = *workload);
}

/// Names a size or distance that must be whole blocks on each of the job's files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_add_length(
    run: &Run,
    job: u32,
    option: *const c_char,
    bytes: u64,
) {
    // SAFETY: the caller passes a C string.
    describe(run, job, |job| job.lengths.push((unsafe { owned(option) }, bytes)));
}

/// Has the job refused, because one of the host's options cannot work for this `reason`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_refuse_option(
    run: &Run,
    job: u32,
    option: *const c_char,
    reason: *const c_char,
) {
    // SAFETY: the caller passes C strings.
    let (option, reason) = unsafe { (owned(option), owned(reason)) };
    let fault = format!("{option} cannot work with this engine: {reason}.\nRemove it");
    describe(run, job, |job| job.note_fault(fault));
}

/// Claims and resets the drives, and checks every job against them. Call it once, after the last
/// job is described.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_run_prepare(run: &Run) -> c_int {
    status(run, || run.prepare())
}

/// A file's size in bytes, once the run is prepared; 0 on error.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_file_size(run: &Run, job: u32, file: u32) -> u64 {
    reported(run, || Ok(run.geometry(job as usize, file as usize)?.size)).unwrap_or(0)
}

/// Which of the job's files is the namespace `name`, once the run is prepared. If none is, it
/// returns `UINT32_MAX`, and `nvfio_job_start` will refuse the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_find_file(run: &Run, job: u32, name: *const c_char) -> u32 {
    // SAFETY: the caller passes a C string.
    let file = reported(run, || run.find_file(job as usize, &unsafe { owned(name) }));
    file.flatten().and_then(|file| file.try_into().ok()).unwrap_or(u32::MAX)
}

/// Checks that the bytes from `start` up to `end` begin on a block and lie within a file.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_check_range(
    run: &Run,
    job: u32,
    file: u32,
    start: u64,
    end: u64,
) -> c_int {
    status(run, || {
        let checked = run.geometry(job as usize, file as usize)?.check_range(start, end);
        run.with_job(job as usize, |job| checked.map_err(job.blame()))?
    })
}

/// Starts a job on the thread that will run it, and returns its queue; NULL on error. It returns
/// once the launched jobs of its phase have all started, and fails if one of them does.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_start(run: &Run, job: u32) -> Option<Box<Queue>> {
    reported(run, || run.start(job as usize).map(Box::new))
}

/// Ends a job: waits for its I/O, frees its queue, and writes its statistics. `queue` is NULL if it
/// did not start. After the last job, the drives are released.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_finish(run: &Run, job: u32, queue: Option<Box<Queue>>) -> c_int {
    status(run, || run.finish(job as usize, queue.map(|queue| *queue)))
}

/// Shuts the drives down and puts their bindings back, unless a job is running. No job can start
/// after that.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_run_release(run: &Run) -> c_int {
    status(run, || run.release())
}

/// Releases and frees a run whose jobs have all finished.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_run_free(run: Option<Box<Run>>) {
    if let Some(run) = run {
        nvfio_run_release(&run);
        guard((), || drop(run));
    }
}
