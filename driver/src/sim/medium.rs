//! What the simulated drive stores. Only what was written takes memory.

use std::collections::{BTreeMap, HashMap};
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

#[derive(Default)]
pub(super) struct Medium {
    /// By namespace and number: the data and then the metadata, or `None` if it is uncorrectable.
    blocks: BTreeMap<(u32, u64), Option<Box<[u8]>>>,
    /// By namespace and first block, how many blocks of a zone are written.
    pub(super) zones: HashMap<(u32, u64), u64>,
}

impl Medium {
    /// A block that was never written, or in another format, is zeros whose tuple is not checked.
    pub(super) fn read(
        &self,
        layout: &Layout,
        number: u64,
        block: &mut [u8],
    ) -> Result<(), Status> {
        match self.blocks.get(&(layout.nsid, number)) {
            Some(None) => return Err(Status::UNRECOVERED_READ_ERROR),
            Some(Some(stored)) if stored.len() == block.len() => block.copy_from_slice(stored),
            _ => {
                block.fill(0);
                Tuples::of(&layout.format)
                    .into_iter()
                    .for_each(|tuples| block[layout.format.data_size..][tuples.bytes()].fill(0xff));
            }
        }
        Ok(())
    }

    pub(super) fn write(&mut self, nsid: u32, number: u64, block: Option<&[u8]>) {
        self.blocks.insert((nsid, number), block.map(Box::from));
    }

    pub(super) fn deallocate(&mut self, nsid: u32, blocks: Range<u64>) {
        while let Some((&key, _)) =
            self.blocks.range((nsid, blocks.start)..(nsid, blocks.end)).next()
        {
            self.blocks.remove(&key);
        }
    }
}
