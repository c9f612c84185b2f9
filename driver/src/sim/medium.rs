//! What the simulated drive stores. Only what was written takes memory.

use std::collections::HashMap;
use std::ops::Range;

use super::DriveFormat;
use crate::spec::pi::Tuples;
use crate::spec::{Format, Status};

const NAMESPACE_BYTES: u64 = 1 << 30;
/// By namespace, from the first.
pub(super) const BLOCK_SHIFTS: [u8; 2] = [9, 12];

/// One namespace's size and format.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) nsid: u32,
    pub(super) blocks: u64,
    pub(super) format: Format,
    /// A zone's blocks, and those of them that can be written.
    pub(super) zone: Option<(u64, u64)>,
}

impl Layout {
    pub(super) fn of(nsid: u32, drive: &DriveFormat) -> Result<Self, Status> {
        let shift =
            *BLOCK_SHIFTS.get((nsid as usize).wrapping_sub(1)).ok_or(Status::INVALID_NAMESPACE)?;
        let zone = drive
            .zone_size
            .map(|size| (size >> shift, drive.zone_capacity.unwrap_or(size) >> shift));
        let blocks = NAMESPACE_BYTES >> shift;
        let blocks = blocks - zone.map_or(0, |(len, _)| blocks % len);
        Ok(Self { nsid, blocks, format: drive.blocks(1 << shift), zone })
    }

    /// Of a block with its metadata.
    pub(super) fn stored_size(&self) -> usize {
        self.format.data_size + self.format.metadata_size
    }

    pub(super) fn range(&self, first: u64, blocks: u64) -> Result<Range<u64>, Status> {
        let end = first.checked_add(blocks).filter(|&end| end <= self.blocks);
        Ok(first..end.ok_or(Status::LBA_OUT_OF_RANGE)?)
    }
}

/// Blocks are stored in groups of this many, since a small I/O must take well under a microsecond.
const GROUP: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum BlockState {
    Unwritten,
    Written,
    Uncorrectable,
}

struct BlockGroup {
    contents: [BlockState; GROUP],
    /// Each block's data and then its metadata.
    bytes: Box<[u8]>,
}

#[derive(Default)]
pub(super) struct Medium {
    /// By namespace, from the first.
    groups: [Vec<Option<BlockGroup>>; BLOCK_SHIFTS.len()],
    /// By namespace and first block, how many blocks of a zone are written.
    pub(super) zones: HashMap<(u32, u64), u64>,
}

/// A block's group, and its place in that.
#[expect(clippy::cast_possible_truncation, reason = "a namespace has 2 million blocks")]
fn place(number: u64) -> (usize, usize) {
    (number as usize / GROUP, number as usize % GROUP)
}

impl Medium {
    /// A block that was never written, or in another format, is zeros whose tuple is not checked.
    pub(super) fn read(
        &self,
        layout: &Layout,
        number: u64,
        block: &mut [u8],
    ) -> Result<(), Status> {
        let ((group, index), len) = (place(number), block.len());
        let group = self.groups[layout.nsid as usize - 1].get(group).and_then(Option::as_ref);
        let group = group.filter(|group| group.bytes.len() == GROUP * len);
        match group.map(|group| (group.contents[index], &group.bytes[index * len..][..len])) {
            Some((BlockState::Uncorrectable, _)) => return Err(Status::UNRECOVERED_READ_ERROR),
            Some((BlockState::Written, stored)) => block.copy_from_slice(stored),
            _ => {
                block.fill(0);
                Tuples::of(&layout.format)
                    .into_iter()
                    .for_each(|tuples| block[layout.format.data_size..][tuples.bytes()].fill(0xff));
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, nsid: u32, number: u64, block: &[u8], is_readable: bool) {
        let ((group, index), len) = (place(number), block.len());
        let groups = &mut self.groups[nsid as usize - 1];
        groups.resize_with(groups.len().max(group + 1), || None);
        groups[group].take_if(|group| group.bytes.len() != GROUP * len);
        let group = groups[group].get_or_insert_with(|| BlockGroup {
            contents: [BlockState::Unwritten; GROUP],
            bytes: vec![0; GROUP * len].into(),
        });
        group.contents[index] =
            if is_readable { BlockState::Written } else { BlockState::Uncorrectable };
        group.bytes[index * len..][..len].copy_from_slice(block);
    }

    pub(super) fn deallocate(&mut self, nsid: u32, blocks: Range<u64>) {
        let groups = &mut self.groups[nsid as usize - 1];
        let stored = blocks.start..blocks.end.min((groups.len() * GROUP) as u64);
        for (group, index) in stored.map(place) {
            if let Some(group) = &mut groups[group] {
                group.contents[index] = BlockState::Unwritten;
            }
        }
    }
}
