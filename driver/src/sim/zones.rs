//! The simulated controller's zones. One that is partly written counts as open.

use std::ops::Range;

use nvfio_util::lock;
use zerocopy::IntoBytes;

use super::medium::{Layout, Medium};
use super::state::State;
use super::transfer::Towards;
use crate::spec::command::Command;
use crate::spec::zones::{ZoneDescriptor, action};
use crate::spec::{PAGE, Status, Zone, ZoneState};

impl Medium {
    pub(super) fn advance_zone(&mut self, layout: &Layout, block: u64, count: u64) {
        if let Some((len, _)) = layout.zone {
            *self.zones.entry((layout.nsid, block - block % len)).or_default() += count;
        }
    }

    fn written(&self, layout: &Layout, zone: u64) -> u64 {
        self.zones.get(&(layout.nsid, zone)).copied().unwrap_or(0)
    }
}

impl State {
    /// The block at which a write goes, if the zone takes it.
    pub(super) fn write_position(
        &self,
        layout: &Layout,
        blocks: &Range<u64>,
        is_append: bool,
    ) -> Result<u64, Status> {
        let Some((len, capacity)) = layout.zone else {
            return if is_append { Err(Status::INVALID_OPCODE) } else { Ok(blocks.start) };
        };
        let (medium, zone) = (lock(&self.medium), blocks.start - blocks.start % len);
        let (written, most_active) =
            (medium.written(layout, zone), self.options.format.most_active);
        let is_active = |&(&(nsid, _), &written): &(&(u32, u64), &u64)| {
            nsid == layout.nsid && written < capacity
        };
        if written == capacity {
            Err(Status::ZONE_IS_FULL)
        } else if blocks.start != if is_append { zone } else { zone + written } {
            Err(if is_append { Status::INVALID_FIELD } else { Status::ZONE_INVALID_WRITE })
        } else if written + (blocks.end - blocks.start) > capacity {
            Err(Status::ZONE_BOUNDARY_ERROR)
        } else if written == 0
            && most_active != 0
            && medium.zones.iter().filter(is_active).count() >= most_active as usize
        {
            Err(Status::TOO_MANY_ACTIVE_ZONES)
        } else {
            Ok(zone + written)
        }
    }

    pub(super) fn manage_zones(
        &mut self,
        command: &Command,
        layout: &Layout,
    ) -> Result<(), Status> {
        let (len, capacity) = layout.zone.ok_or(Status::INVALID_OPCODE)?;
        let (asked, start) = (command.cdw13, command.on_blocks().slba);
        let (blocks, mut medium) = (layout.range(start, len)?, lock(&self.medium));
        match asked {
            _ if start % len != 0 => return Err(Status::INVALID_FIELD),
            action::FINISH => drop(medium.zones.insert((layout.nsid, start), capacity)),
            action::RESET => {
                medium.zones.remove(&(layout.nsid, start));
                medium.deallocate(layout.nsid, blocks);
            }
            _ if asked == action::RESET | action::ON_ALL => {
                medium.zones.retain(|&(nsid, _), _| nsid != layout.nsid);
                medium.deallocate(layout.nsid, 0..layout.blocks);
            }
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(())
    }

    pub(super) fn report_zones(
        &mut self,
        command: &Command,
        layout: &Layout,
    ) -> Result<(), Status> {
        const ENTRY: usize = size_of::<ZoneDescriptor>();
        let (len, capacity) = layout.zone.ok_or(Status::INVALID_OPCODE)?;
        let bytes = 4 * (command.cdw12 as usize + 1);
        if !(ENTRY..=PAGE << self.options.mdts).contains(&bytes) {
            return Err(Status::INVALID_FIELD);
        }
        let (first, medium) =
            (layout.range(command.on_blocks().slba, 1)?.start / len, lock(&self.medium));
        let describe = |index: u64| {
            let (start, written) = (index * len, medium.written(layout, index * len));
            let state = match written {
                0 => ZoneState::Empty,
                _ if written == capacity => ZoneState::Full,
                _ => ZoneState::ImplicitlyOpen,
            };
            ZoneDescriptor::from(Zone { start, capacity, write_pointer: start + written, state })
        };
        let zones: Vec<_> =
            (first..layout.blocks / len).take(bytes / ENTRY - 1).map(describe).collect();
        drop(medium);
        let mut report =
            [(zones.len() as u64).as_bytes(), &[0; ENTRY - 8], zones.as_bytes()].concat();
        report.resize(bytes, 0);
        self.move_data(command, &mut report, Towards::Host)
    }
}
