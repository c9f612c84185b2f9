//! What a host can ask of a job's files beside its I/O: zones, placement, and commands of its own.
//!
//! The run must be prepared. A call that goes to the drive waits for it. Those that send I/O commands
//! take turns on one more queue pair of the drive.

use std::ffi::{c_int, c_void};
use std::slice;
use std::time::Duration;

use nvfio_driver::{Error, Namespace, RawCommand, ZoneState};

use super::run::{reported, status};
use super::{Command, Run, TakeZone, Zone, Zoning};
use crate::refusal::Refusal;

/// Calls `action` with a file's namespace and the bytes of its blocks in the job's offsets.
fn on_file<T>(
    run: &Run,
    [job, file]: [u32; 2],
    action: impl FnOnce(&Namespace, u64) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let (job, file) = (job as usize, file as usize);
    action(&run.namespace(job, file)?, run.geometry(job, file)?.block_size)
}

/// The bytes of a file's blocks, of which the job's offsets and lengths are multiples; 0 on error.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_block_size(run: &Run, job: u32, file: u32) -> u64 {
    reported(run, || Ok(run.geometry(job as usize, file as usize)?.block_size)).unwrap_or(0)
}

/// Fills in how a file is divided into zones.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_zoning(run: &Run, job: u32, file: u32, zoning: &mut Zoning) -> c_int {
    status(run, || {
        let geometry = run.geometry(job as usize, file as usize)?;
        let known = geometry.zoning;
        zoning.zone_size = known.map_or(0, |it| it.zone_blocks * geometry.block_size);
        zoning.most_open = known.and_then(|it| it.most_open).unwrap_or(0);
        zoning.most_active = known.and_then(|it| it.most_active).unwrap_or(0);
        Ok(())
    })
}

/// Calls `take` for up to `most` zones, from the one that holds `offset` on. They are shown as the
/// job will find them, so those that `initial_zone_reset` is going to erase are empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_report_zones(
    run: &Run,
    job: u32,
    file: u32,
    offset: u64,
    most: usize,
    take: TakeZone,
    context: *mut c_void,
) -> c_int {
    let report = |namespace: &Namespace, size: u64| {
        let take = take.ok_or("there is no function to take the zones")?;
        let awaits_reset = run.awaits_zone_reset(job as usize, file as usize)?;
        for mut zone in namespace.report_zones(offset / size, most)? {
            if awaits_reset && !matches!(zone.state, ZoneState::ReadOnly | ZoneState::Offline) {
                (zone.state, zone.write_pointer) = (ZoneState::Empty, zone.start);
            }
            let zone = Zone {
                start: zone.start * size,
                capacity: zone.capacity * size,
                write_pointer: zone.write_pointer * size,
                state: zone.state as u32,
            };
            // SAFETY: the caller vouches for the function, and the zone outlives the call.
            unsafe { take(context, &raw const zone) };
        }
        Ok(())
    };
    status(run, || on_file(run, [job, file], report))
}

fn for_each_zone(
    run: &Run,
    place: [u32; 2],
    offset: u64,
    len: u64,
    action: fn(&Namespace, u64) -> Result<(), Error>,
) -> c_int {
    let each = |namespace: &Namespace, size: u64| {
        let blocks = namespace.zoning().ok_or("the file has no zones")?.zone_blocks;
        if !offset.is_multiple_of(blocks * size) || !len.is_multiple_of(blocks * size) {
            return Err(format!("{len} bytes at {offset} are not whole zones").into());
        }
        let mut starts = (0..len / size / blocks).map(|zone| offset / size + zone * blocks);
        Ok(starts.try_for_each(|start| action(namespace, start))?)
    };
    status(run, || on_file(run, place, each))
}

/// Empties the whole zones in `len` bytes at `offset`. Their data is lost.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_reset_zones(
    run: &Run,
    job: u32,
    file: u32,
    offset: u64,
    len: u64,
) -> c_int {
    for_each_zone(run, [job, file], offset, len, Namespace::reset_zone)
}

/// Makes them full, so that they count against no limit.
#[unsafe(no_mangle)]
pub extern "C" fn nvfio_job_finish_zones(
    run: &Run,
    job: u32,
    file: u32,
    offset: u64,
    len: u64,
) -> c_int {
    for_each_zone(run, [job, file], offset, len, Namespace::finish_zone)
}

/// Stores up to `most` of a file's placement identifiers, and returns how many it has; 0 on error.
/// The job must have `uses_placement`. `ids` may be NULL if `most` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_placement_ids(
    run: &Run,
    job: u32,
    file: u32,
    ids: *mut u16,
    most: usize,
) -> usize {
    let store = || {
        let known = &run.geometry(job as usize, file as usize)?.placement_ids;
        for (index, &id) in known.iter().enumerate().take(most) {
            // SAFETY: the caller has room for `most`.
            unsafe { ids.add(index).write(id) };
        }
        Ok(known.len())
    };
    reported(run, store).unwrap_or(0)
}

/// # Safety
/// The command's buffers must be as its fields say.
unsafe fn pass(
    run: &Run,
    place: [u32; 2],
    command: &mut Command,
    send: impl FnOnce(&Namespace, &RawCommand, [&mut [u8]; 2]) -> Result<u64, Error>,
) -> c_int {
    let pass = |namespace: &Namespace, _| {
        if command.size < size_of::<Command>() {
            return Err("the command's size is not set".into());
        }
        let mut raw = RawCommand::new(command.opcode, command.nsid, command.dwords);
        raw.low_dwords = command.low_dwords;
        raw.timeout =
            Some(Duration::from_millis(command.timeout_ms.into())).filter(|it| !it.is_zero());
        let buffers = [(command.data, command.data_len), (command.metadata, command.metadata_len)];
        // SAFETY: the caller's promise.
        let buffers = buffers.map(|(start, len)| unsafe { bytes(start, len) });
        match send(namespace, &raw, buffers) {
            Ok(result) => command.result = result,
            Err(Error::Refused { status, .. }) => return Ok(status.code().into()),
            Err(error) => return Err(error.into()),
        }
        Ok(0)
    };
    reported(run, || on_file(run, place, pass)).unwrap_or(-1)
}

/// # Safety
/// `start` must be NULL, or valid to read and write for `len` bytes.
unsafe fn bytes<'a>(start: *mut c_void, len: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    if start.is_null() { &mut [] } else { unsafe { slice::from_raw_parts_mut(start.cast(), len) } }
}

/// Sends an admin command to a file's drive. Returns 0, the drive's status if that is another, or -1.
/// It is not sent if it moves more than its buffer holds, if it would change the driver's queues or a
/// namespace's format, or if the mode is `phys` and the driver cannot tell its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_admin_command(
    run: &Run,
    job: u32,
    file: u32,
    command: &mut Command,
) -> c_int {
    // SAFETY: the caller vouches for the buffers.
    unsafe {
        pass(run, [job, file], command, |it, raw, [data, _]| {
            it.controller().admin_command(raw, data)
        })
    }
}

/// The same for an I/O command to the file's namespace.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvfio_job_io_command(
    run: &Run,
    job: u32,
    file: u32,
    command: &mut Command,
) -> c_int {
    // SAFETY: the caller vouches for the buffers.
    unsafe {
        pass(run, [job, file], command, |it, raw, [data, metadata]| {
            it.io_command(raw, data, metadata)
        })
    }
}
