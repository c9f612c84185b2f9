//! The simulated controller's commands on blocks, with their metadata and protection information.

use std::ops::Range;

use nvfio_util::lock;
use zerocopy::FromBytes;

use super::medium::Layout;
use super::state::State;
use super::transfer::Towards;
use crate::spec::command::{BlockRange, Command, TransferTemplate, control, io};
use crate::spec::pi::{self, Tuple};
use crate::spec::{PAGE, PiOptions, Status};

/// What a command says of protection information, and the reference tag of its first block.
fn pi_fields(command: &Command) -> (PiOptions, u64) {
    let [_, _, control, _, reference, tags]: [u32; 6] = zerocopy::transmute!(command.operands);
    let [application_tag, application_tag_mask]: [u16; 2] = zerocopy::transmute!(tags);
    let options = PiOptions {
        by_drive: control & pi::control::BY_DRIVE != 0,
        checks_guard: control & pi::control::CHECK_GUARD != 0,
        checks_application_tag: control & pi::control::CHECK_APPLICATION_TAG != 0,
        checks_reference_tag: control & pi::control::CHECK_REFERENCE_TAG != 0,
        application_tag,
        application_tag_mask,
    };
    (options, u64::from(reference) | command.low_dwords & 0xffff << 32)
}

impl State {
    pub(super) fn run_on_blocks(
        &mut self,
        command: &Command,
        layout: &Layout,
    ) -> Result<(), Status> {
        let (first, count) =
            TransferTemplate::blocks_of([command.operands[0], command.operands[1]]);
        let (blocks, opcode) = (layout.range(first.0, count)?, command.opcode());
        self.check_limits(command, layout, &blocks)?;
        let mut staged = std::mem::take(&mut self.staging);
        staged.clear();
        staged.resize(blocks.clone().count() * layout.stored_size(), 0);
        let outcome = match opcode {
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
        let ((pi, _), opcode) = (pi_fields(command), command.opcode());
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
        let [.., directive, placement]: [u16; 4] = zerocopy::transmute!(command.operands[1]);
        let has_placement = command.operands[1] & u64::from(control::PLACEMENT) != 0;
        if blocks.clone().count() * size > PAGE << self.options.mdts
            || has_buffer && !is_append && crosses(self.options.boundary.into())
            || has_placement
                && (directive != 0 || placement >= self.options.format.placement_ids.into())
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
        let ((pi, reference), tuple) = (pi_fields(command), Tuple::of(&layout.format));
        for ((block, number), reference) in
            staged.chunks_mut(layout.stored_size()).zip(blocks).zip(reference..)
        {
            lock(&self.medium).read(layout, number, block)?;
            let checked = tuple.map_or(Ok(()), |tuple| tuple.check(block, reference, &pi));
            checked.map_err(|error| error.field.status())?;
        }
        match command.opcode() {
            io::READ => self.move_blocks(command, layout, staged, Towards::Host),
            io::COMPARE => {
                let mut given = vec![0; staged.len()];
                self.move_blocks(command, layout, &mut given, Towards::Drive)?;
                for blocks in [&mut given[..], staged] {
                    let blocks = blocks.chunks_mut(layout.stored_size());
                    blocks
                        .zip(tuple.iter().cycle())
                        .for_each(|(block, tuple)| block[tuple.bytes()].fill(0));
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
        let ((pi, reference), opcode) = (pi_fields(command), command.opcode());
        if matches!(opcode, io::WRITE | io::ZONE_APPEND) {
            self.move_blocks(command, layout, staged, Towards::Drive)?;
        }
        let start = self.write_position(layout, &blocks, opcode == io::ZONE_APPEND)?;
        let is_remapped = opcode == io::ZONE_APPEND
            && command.operands[1] & u64::from(control::REMAP_REFERENCE_TAGS) != 0;
        let shift = if is_remapped { start - blocks.start } else { 0 };
        if let Some(tuple) = Tuple::of(&layout.format) {
            for (block, reference) in staged.chunks_mut(layout.stored_size()).zip(reference..) {
                if !pi.by_drive {
                    tuple.check(block, reference, &pi).map_err(|error| error.field.status())?;
                }
                if pi.by_drive || is_remapped {
                    tuple.make(block, reference + shift, &pi);
                }
            }
        }
        let mut medium = lock(&self.medium);
        for (block, number) in staged.chunks(layout.stored_size()).zip(start..) {
            medium.write(layout.nsid, number, (opcode != io::WRITE_UNCORRECTABLE).then_some(block));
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
        self.move_contiguous(command.metadata, &mut metadata, towards)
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
        let (first, second) = page.split_at_mut(PAGE - (command.prp[0] & 0xfff) as usize);
        for (address, part) in
            command.prp.into_iter().zip([first, second]).filter(|(_, part)| !part.is_empty())
        {
            self.iommu.read(address, part).ok_or(Status::DATA_TRANSFER_ERROR)?;
        }
        let count = usize::from(command.operands[0].to_le_bytes()[0]) + 1;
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
