//! The driver's part in protection information: making and checking tuples where the drive is not
//! to, and finding the block that a drive's check has failed on.

use std::convert::Infallible;
use std::ops::Range;

use super::buffers::Buffers;
use super::route::Route;
use super::slots::{Blocks, Request};
use super::{IoQueue, Operation};
use crate::nvme::{IoError, Namespace};
use crate::spec::command::io;
use crate::spec::pi::Tuples;
use crate::spec::{Format, PiError, PiField, PiOptions, RawCommand, Status};

/// Calls `visit` with each block's data and metadata. `separate` is empty for extended blocks.
#[inline(always)]
fn for_each_block<E>(
    format: &Format,
    [buffer, separate]: [&mut [u8]; 2],
    mut visit: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
) -> Result<(), E> {
    let Format { data_size, metadata_size, is_extended, .. } = *format;
    let (mut buffer, mut separate) = (buffer, separate);
    while let Some(data) = buffer.split_off_mut(..data_size) {
        let source = if is_extended { &mut buffer } else { &mut separate };
        visit(data, source.split_off_mut(..metadata_size).expect("each block has metadata"))?;
    }
    Ok(())
}

/// Where the data of some `blocks` of a tag's request lie, and their metadata if that is separate.
#[inline(always)]
fn ranges(
    tag: usize,
    request: &Request,
    route: &Route,
    buffers: &Buffers,
    blocks: Blocks,
) -> [Range<usize>; 2] {
    let skipped = blocks.first - request.blocks.first;
    let start = request.offset + route.bytes(skipped);
    let end = start + route.bytes(blocks.count);
    let area = buffers.metadata.as_ref().zip(route.access);
    let separate = area.map_or(end, |(area, access)| area.offset(tag, access));
    let separate = separate + route.metadata_bytes(skipped);
    [start..end, separate..separate + route.metadata_bytes(blocks.count)]
}

/// Visits, in place, the blocks from `first` on that lie in these [`ranges`], which no command in
/// flight may name.
#[inline(always)]
fn visit_blocks<E>(
    route: &Route,
    buffers: &mut Buffers,
    first: u64,
    [data, separate]: [Range<usize>; 2],
    mut visit: impl FnMut(&Tuples, &[u8], &mut [u8], u64) -> Result<(), E>,
) -> Result<(), E> {
    let Some(tuples) = &route.tuples else { return Ok(()) };
    let mut number = route.encoding.slba(first);
    for_each_block(&route.format, buffers.idle_bytes().split(data, separate), |data, metadata| {
        visit(tuples, data, metadata, number).inspect(|()| number += 1)
    })
}

/// For the blocks of a child that is about to be sent.
#[inline(never)]
pub(super) fn make_tuples(
    tag: usize,
    request: &Request,
    route: &Route,
    buffers: &mut Buffers,
    blocks: Blocks,
) {
    let [data, separate] = ranges(tag, request, route, buffers, blocks);
    let both = [data.clone(), separate.clone()];
    let Ok(()) = visit_blocks::<Infallible>(
        route,
        buffers,
        blocks.first,
        both,
        |tuples, data, metadata, number| {
            tuples.make(data, metadata, number, &route.pi);
            Ok(())
        },
    );
    if buffers.region().is_none() {
        match buffers.metadata.filter(|_| !separate.is_empty()) {
            Some(area) => buffers.update(area.holder(tag), separate),
            None => buffers.update(tag, data),
        }
    }
}

/// Checks what a request has read.
#[inline(never)]
pub(super) fn check_tuples(
    tag: usize,
    request: &Request,
    route: &Route,
    buffers: &mut Buffers,
) -> Result<(), Box<IoError>> {
    let both = ranges(tag, request, route, buffers, request.blocks);
    let checked = visit_blocks(
        route,
        buffers,
        request.blocks.first,
        both,
        |tuples, data, metadata, number| tuples.check(data, metadata, number, &route.pi),
    );
    checked.map_err(|error| IoError::Pi(error.into()).into())
}

impl IoQueue {
    /// Why the command in `slot` failed. A drive says which field is wrong, and not of which block.
    #[cold]
    pub(super) fn diagnose(&self, slot: usize, status: Status) -> IoError {
        let Some(field) = PiField::reported_by(status) else { return status.into() };
        let slot = &self.slots[slot];
        let (route, blocks) = (&self.routes[slot.occupancy.route()], slot.blocks().range());
        let is_stored =
            matches!(route.operation, Operation::Read | Operation::Verify | Operation::Compare);
        let namespace = &self.namespaces[route.namespace];
        let found =
            is_stored.then(|| find_wrong_block(namespace, blocks.clone(), &self.options.pi));
        let error = found.flatten().unwrap_or(PiError { blocks, field, expected_and_found: None });
        IoError::Pi(error.into())
    }
}

/// Reads `blocks` again without the drive's checks, and makes them here. `None` if that cannot be
/// done, or finds nothing.
fn find_wrong_block(
    namespace: &Namespace,
    blocks: Range<u64>,
    options: &PiOptions,
) -> Option<PiError> {
    let (format, mut number) = (namespace.format(), blocks.start);
    let (tuples, size) = (Tuples::of(&format)?, format.data_size + format.metadata_size);
    let at_once = (namespace.controller().largest_transfer() / size).max(1);
    while number < blocks.end {
        let count = usize::try_from(blocks.end - number).ok()?.min(at_once);
        let sizes = [format.buffer_block_size(false), format.separate_metadata_size(false)];
        let [mut buffer, mut separate] = sizes.map(|size| vec![0; count * size]);
        let read = RawCommand::at_block(io::READ, number, (count - 1).try_into().ok()?, 0);
        namespace.io_command(&read, &mut buffer, &mut separate).ok()?;
        let checked = for_each_block(&format, [&mut buffer, &mut separate], |data, metadata| {
            tuples.check(data, metadata, number, options).inspect(|()| number += 1)
        });
        if let Err(error) = checked {
            return Some(error);
        }
    }
    None
}
