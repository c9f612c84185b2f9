//! The simulated controller's I/O commands, and the faults that strike them.

use std::ops::Range;

use nvfio_util::lock;
use zerocopy::{FromBytes, IntoBytes};

use super::Fault;
use super::admin::block_shift;
use super::medium::NAMESPACE_BYTES;
use super::state::State;
use crate::spec::command::{BlockRange, Command, StatusDword, TransferTemplate, io};
use crate::spec::registers::ControllerStatus;
use crate::spec::{PAGE, Status};

impl State {
    /// `number` counts the I/O commands in the order fetched.
    pub(super) fn run_io(&mut self, queue: u16, command: &Command, number: u64) {
        let id = command.id();
        match self.options.fault {
            _ if self.status.fatal() => {}
            Some(Fault::Hang(at)) if at == number => {}
            Some(Fault::Stall(at)) if at == number => self.stalled = Some((queue, id)),
            Some(Fault::Fatal(at)) if at == number => self.status.set_fatal(true),
            Some(Fault::Removal(at)) if at == number => {
                self.status = ControllerStatus::from_bits(u32::MAX)
            }
            Some(Fault::UnknownId(at)) if at == number => self.complete(queue, !id, Ok(0)),
            Some(Fault::MediaError(at)) if at == number => {
                self.media_errors += 1;
                self.complete(queue, id, Err(Status::UNRECOVERED_READ_ERROR));
            }
            Some(Fault::Interrupted(at)) if at == number => {
                let delay = u8::from(self.may_delay_retries);
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::COMMAND_INTERRUPTED, Some(delay)),
                    0,
                );
            }
            Some(Fault::Failing(at)) if at <= number => {
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::DATA_TRANSFER_ERROR, Some(0)),
                    0,
                );
            }
            _ if !self.is_ready() => {
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::NAMESPACE_NOT_READY, Some(0)),
                    0,
                );
            }
            fault => {
                let outcome = if self.options.moves_data { self.execute(command) } else { Ok(()) };
                if let Some(throttle) = &mut self.throttle {
                    throttle.wait(self.iotlb.take_miss_time());
                }
                self.complete(queue, id, outcome.map(|()| 0));
                if fault == Some(Fault::RepeatedId(number)) {
                    self.complete(queue, id, Ok(0));
                }
            }
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        let Some(Fault::NotReady(milliseconds)) = self.options.fault else { return true };
        self.created.elapsed().as_millis() >= milliseconds.into()
    }

    fn execute(&mut self, command: &Command) -> Result<(), Status> {
        let shift = block_shift(command.nsid())?;
        for range in &self.host_memory {
            let last = range.address + range.pages * PAGE as u64 - 4;
            self.iommu.write(last, &[1; 4]).ok_or(Status::DATA_TRANSFER_ERROR)?;
        }
        let bytes = |first: u64, blocks: u64| {
            let fits = first.checked_add(blocks).is_some_and(|end| end <= NAMESPACE_BYTES >> shift);
            fits.then(|| (first << shift, blocks << shift)).ok_or(Status::LBA_OUT_OF_RANGE)
        };
        match command.opcode() {
            io::FLUSH => Ok(()),
            io::READ | io::WRITE => {
                let (first, blocks) =
                    TransferTemplate::blocks_of([command.operands[0], command.operands[1]]);
                let (offset, len) = bytes(first.0, blocks)?;
                let boundary = u64::from(self.options.boundary);
                if boundary != 0 && first.0 % boundary + blocks > boundary {
                    return Err(Status::INVALID_FIELD);
                }
                let len = usize::try_from(len).ok().filter(|&len| len <= PAGE << self.options.mdts);
                self.staging.resize(len.ok_or(Status::INVALID_FIELD)?, 0);
                self.move_data(command, offset).ok_or(Status::DATA_TRANSFER_ERROR)
            }
            io::DATASET_MANAGEMENT => {
                let range = self.fetch_range(command).ok_or(Status::DATA_TRANSFER_ERROR)?;
                // Like a real one, it ignores what is beyond its limit.
                let blocks = range.blocks.min(self.options.largest_deallocation);
                let (offset, len) = bytes(range.first, blocks.into())?;
                lock(&self.medium).deallocate(command.nsid(), offset, len);
                Ok(())
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// `None` for a bad PRP entry or an IOMMU fault.
    fn move_data(&mut self, command: &Command, offset: u64) -> Option<()> {
        let is_read = command.opcode() == io::READ;
        if is_read {
            lock(&self.medium).read(command.nsid(), offset, &mut self.staging);
        }
        let mut part = 0..self.staging.len().min(PAGE - (command.prp[0] & 0xfff) as usize);
        let has_list = self.staging.len() - part.end > PAGE;
        self.move_part(command.prp[0], part.clone(), is_read)?;
        let mut entry = command.prp[1];
        // As strict as any drive: a list is aligned to 512 bytes, and ends within its page.
        let list_bytes = 8 * (self.staging.len() - part.end).div_ceil(PAGE) as u64;
        if has_list && (!entry.is_multiple_of(512) || entry % 4096 + list_bytes > 4096) {
            return None;
        }
        while part.end < self.staging.len() {
            part = part.end..self.staging.len().min(part.end + PAGE);
            let mut page = entry;
            if has_list {
                self.iommu.read(entry, page.as_mut_bytes())?;
                entry += 8;
            }
            self.move_part(Some(page).filter(|page| page & 0xfff == 0)?, part.clone(), is_read)?;
        }
        if !is_read {
            lock(&self.medium).write(command.nsid(), offset, &self.staging);
        }
        Some(())
    }

    /// Like some real drives, it fetches a whole page of ranges.
    fn fetch_range(&self, command: &Command) -> Option<BlockRange> {
        let mut ranges = [0; PAGE];
        let (first, second) = ranges.split_at_mut(PAGE - (command.prp[0] & 0xfff) as usize);
        self.iommu.read(command.prp[0], first)?;
        if !second.is_empty() {
            self.iommu.read(command.prp[1], second)?;
        }
        BlockRange::read_from_prefix(&ranges).ok().map(|(range, _)| range)
    }

    fn move_part(&mut self, iova: u64, part: Range<usize>, is_read: bool) -> Option<()> {
        let data = &mut self.staging[part];
        let iommu = &self.iommu;
        self.iotlb.timed(|| if is_read { iommu.write(iova, data) } else { iommu.read(iova, data) })
    }
}
