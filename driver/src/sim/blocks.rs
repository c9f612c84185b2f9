//! The simulated controller's commands on blocks, with their metadata and protection information.

use std::ops::Range;

use nvfio_util::lock;
use zerocopy::FromBytes;

use super::medium::Layout;
use super::state::State;
use super::transfer::Towards;
use crate::spec::command::{BlockCommand, BlockRange, Command, Control, io};
use crate::spec::pi::Tuples;
use crate::spec::{PAGE, PiOptions, Status};

/// What a command says of protection information, and the reference tag of its first block.
fn pi_fields(command: &Command) -> (PiOptions, u64) {
    let BlockCommand { control, ilbrt, ilbrt_upper, lbat, lbatm, .. } = *command.on_blocks();
    let options = PiOptions {
        by_drive: control.pract(),
        checks_guard: control.prchk_guard(),
        checks_application_tag: control.prchk_application_tag(),
        checks_reference_tag: control.prchk_reference_tag(),
        application_tag: lbat,
        application_tag_mask: lbatm,
    };
    (options, u64::from(ilbrt) | u64::from(ilbrt_upper) << 32)
}

impl State {
    pub(super) fn run_on_blocks(
        &mut self,
        command: &Command,
        layout: &Layout,
    ) -> Result<(), Status> {
        let blocks = layout.range(command.on_blocks().slba, command.on_blocks().blocks())?;
        self.check_limits(command, layout, &blocks)?;
        let mut staged = std::mem::take(&mut self.staging);
        staged.clear();
        staged.resize(blocks.clone().count() * layout.stored_size(), 0);
        let outcome = match command.opcode {
            io::READ | io::VERIFY | io::COMPARE => {
                self.read_blocks(command, layout, blocks, &mut staged)
            }
            _ => self.write_blocks(command, layout, blocks, &mut staged),
        };
        self.staging = staged;
        outcome
    }

    fn check_limits(
        &self,
        command: &Command,
        layout: &Layout,
        blocks: &Range<u64>,
    ) -> Result<(), Status> {
        let ((pi, _), opcode) = (pi_fields(command), command.opcode);
        let crosses = |len: u64| len != 0 && blocks.start / len != (blocks.end - 1) / len;
        if layout.zone.is_some_and(|(len, _)| crosses(len)) {
            return Err(Status::ZONE_BOUNDARY_ERROR);
        }
        let (has_buffer, is_append) = (opcode & 0b11 != 0, opcode == io::ZONE_APPEND);
        let size = if has_buffer {
            layout.format.buffer_block_size(pi.by_drive)
        } else {
            layout.format.data_size
        };
        let BlockCommand { control, dsm, dspec, .. } = *command.on_blocks();
        if blocks.clone().count() * size > PAGE << self.options.mdts
            || has_buffer && !is_append && crosses(self.options.boundary.into())
            || control.dtype() == Control::DATA_PLACEMENT
                && (dsm != 0 || dspec >= self.options.format.placement_ids.into())
        {
            return Err(Status::INVALID_FIELD);
        }
        let Some(format) = layout.format.pi else { return Ok(()) };
        let is_wrong = match opcode {
            io::COMPARE | io::VERIFY if pi.by_drive => true,
            io::WRITE_ZEROES if pi.checks_any() => true,
            _ if !pi.checks_reference_tag => false,
            _ if format.pi_type == 1 => {
                pi_fields(command).1 != blocks.start & format.reference_mask()
            }
            _ => format.pi_type == 3,
        };
        if is_wrong { Err(Status::INVALID_PROTECTION_INFORMATION) } else { Ok(()) }
    }

    /// `staged` has room for the blocks with their metadata.
    fn read_blocks(
        &mut self,
        command: &Command,
        layout: &Layout,
        blocks: Range<u64>,
        staged: &mut [u8],
    ) -> Result<(), Status> {
        let ((pi, reference), tuples) = (pi_fields(command), Tuples::of(&layout.format));
        let (data_size, medium) = (layout.format.data_size, lock(&self.medium));
        for ((block, number), reference) in
            staged.chunks_mut(layout.stored_size()).zip(blocks).zip(reference..)
        {
            medium.read(layout, number, block)?;
            let (data, metadata) = block.split_at(data_size);
            let checked = tuples.map_or(Ok(()), |it| it.check(data, metadata, reference, &pi));
            checked.map_err(|error| error.field.status())?;
        }
        drop(medium);
        match command.opcode {
            io::READ => self.move_blocks(command, layout, staged, Towards::Host),
            io::COMPARE => {
                let mut given = vec![0; staged.len()];
                self.move_blocks(command, layout, &mut given, Towards::Drive)?;
                for blocks in [&mut given[..], staged] {
                    let blocks = blocks.chunks_mut(layout.stored_size());
                    blocks
                        .zip(tuples.iter().cycle())
                        .for_each(|(block, tuples)| block[data_size..][tuples.bytes()].fill(0));
                }
                if given == staged { Ok(()) } else { Err(Status::COMPARE_FAILURE) }
            }
            _ => Ok(()),
        }
    }

    fn write_blocks(
        &mut self,
        command: &Command,
        layout: &Layout,
        blocks: Range<u64>,
        staged: &mut [u8],
    ) -> Result<(), Status> {
        let ((pi, reference), opcode) = (pi_fields(command), command.opcode);
        if matches!(opcode, io::WRITE | io::ZONE_APPEND) {
            self.move_blocks(command, layout, staged, Towards::Drive)?;
        }
        let start = self.write_position(layout, &blocks, opcode == io::ZONE_APPEND)?;
        let is_remapped =
            opcode == io::ZONE_APPEND && command.on_blocks().control.deac_or_piremap();
        let shift = if is_remapped { start - blocks.start } else { 0 };
        if let Some(tuples) = Tuples::of(&layout.format) {
            for (block, reference) in staged.chunks_mut(layout.stored_size()).zip(reference..) {
                let (data, metadata) = block.split_at_mut(layout.format.data_size);
                if !pi.by_drive {
                    tuples
                        .check(data, metadata, reference, &pi)
                        .map_err(|error| error.field.status())?;
                }
                if pi.by_drive || is_remapped {
                    tuples.make(data, metadata, reference + shift, &pi);
                }
            }
        }
        let mut medium = lock(&self.medium);
        let kept = staged.chunks(layout.stored_size()).filter(|_| self.options.keeps_data);
        for (block, number) in kept.zip(start..) {
            medium.write(layout.nsid, number, block, opcode != io::WRITE_UNCORRECTABLE);
        }
        medium.advance_zone(layout, start, blocks.end - blocks.start);
        Ok(())
    }

    /// Between `staged`, in which each block's metadata follows it, and the command's buffers.
    fn move_blocks(
        &mut self,
        command: &Command,
        layout: &Layout,
        staged: &mut [u8],
        towards: Towards,
    ) -> Result<(), Status> {
        let (format, by_drive) = (layout.format, pi_fields(command).0.by_drive);
        let (size, separate) =
            (format.buffer_block_size(by_drive), format.separate_metadata_size(by_drive));
        if size == layout.stored_size() {
            return self.move_data(command, staged, towards);
        }
        let part = |bytes: Range<usize>| {
            staged
                .chunks(layout.stored_size())
                .flat_map(|block| &block[bytes.clone()])
                .copied()
                .collect()
        };
        let (mut data, mut metadata): (Vec<u8>, Vec<u8>) =
            (part(0..size), part(size..size + separate));
        self.move_data(command, &mut data, towards)?;
        self.move_contiguous(command.mptr, &mut metadata, towards)
            .ok_or(Status::DATA_TRANSFER_ERROR)?;
        for (index, block) in staged.chunks_mut(layout.stored_size()).enumerate() {
            block[..size].copy_from_slice(&data[index * size..][..size]);
            block[size..size + separate].copy_from_slice(&metadata[index * separate..][..separate]);
        }
        Ok(())
    }

    /// Like some real drives, it fetches a whole page of ranges, and ignores what is beyond its limits.
    pub(super) fn deallocate(&mut self, command: &Command, layout: &Layout) -> Result<(), Status> {
        let mut page = [0; PAGE];
        let (first, second) = page.split_at_mut(PAGE - (command.dptr[0] & 0xfff) as usize);
        for (address, part) in
            command.dptr.into_iter().zip([first, second]).filter(|(_, part)| !part.is_empty())
        {
            self.iommu.read(address, part).ok_or(Status::DATA_TRANSFER_ERROR)?;
        }
        let count = usize::from(command.cdw10.to_le_bytes()[0]) + 1;
        for range in
            page.chunks(size_of::<BlockRange>()).take(count.min(self.options.most_ranges.into()))
        {
            let range = BlockRange::read_from_bytes(range).map_err(|_| Status::INVALID_FIELD)?;
            let blocks = range.blocks.min(self.options.largest_deallocation);
            lock(&self.medium).deallocate(layout.nsid, layout.range(range.first, blocks.into())?);
        }
        Ok(())
    }
}
