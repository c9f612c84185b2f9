//! Reporting, resetting and finishing zones. Each waits for the drive, as [`Namespace::io_command`] does.

use super::Namespace;
use crate::nvme::Error;
use crate::spec::command::io;
use crate::spec::zones::{PARTIAL_REPORT, ZoneDescriptor, action, decode_report};
use crate::spec::{RawCommand, Zone, Zoning};

impl Namespace {
    /// Up to `most` zones, from the one that holds `block` on.
    pub fn report_zones(&self, block: u64, most: usize) -> Result<Vec<Zone>, Error> {
        const ENTRY: usize = size_of::<ZoneDescriptor>();
        let (zoning, controller) = (self.require_zones()?, self.controller());
        let (mut start, mut zones) = (block - block % zoning.zone_blocks, Vec::new());
        while zones.len() < most && start < self.blocks() {
            let count = (most - zones.len()).min(controller.largest_transfer() / ENTRY - 1);
            let mut report = vec![0; (1 + count) * ENTRY];
            let last = u32::try_from(report.len() / 4 - 1).unwrap_or(u32::MAX);
            let command =
                RawCommand::at_block(io::ZONE_MANAGEMENT_RECEIVE, start, last, PARTIAL_REPORT);
            self.run("report its zones", &command, [&mut report, &mut []])?;
            let reported = decode_report(&report, start, &zoning).ok_or("its zones");
            let reported = reported.map_err(controller.state.nonsense())?;
            start += reported.len() as u64 * zoning.zone_blocks;
            zones.extend(reported);
        }
        Ok(zones)
    }

    /// Empties the zone that starts at `block`. Its data is lost.
    pub fn reset_zone(&self, block: u64) -> Result<(), Error> {
        self.manage_zone("reset a zone", block, action::RESET)
    }

    /// Empties every zone. All data of the namespace is lost.
    pub fn reset_all_zones(&self) -> Result<(), Error> {
        self.manage_zone("reset its zones", 0, action::RESET | action::ON_ALL)
    }

    /// Makes the zone that starts at `block` full, so that it counts against no limit.
    pub fn finish_zone(&self, block: u64) -> Result<(), Error> {
        self.manage_zone("finish a zone", block, action::FINISH)
    }

    fn manage_zone(&self, words: &'static str, block: u64, action: u32) -> Result<(), Error> {
        self.require_zones()?;
        let command = RawCommand::at_block(io::ZONE_MANAGEMENT_SEND, block, 0, action);
        self.run(words, &command, [&mut [], &mut []]).map(drop)
    }

    fn require_zones(&self) -> Result<Zoning, Error> {
        self.zoning().ok_or_else(|| self.unfit("has no zones.\nUse a zoned namespace"))
    }
}
