//! The host memory buffer, in which a drive without DRAM keeps its tables (§8.9).

use zerocopy::IntoBytes;

use super::options::ControllerOptions;
use crate::dma::{self, AddressMap, AddressSpace, Mode, Region};
use crate::spec::PAGE;
use crate::spec::command::{Command, MemoryRange};
use crate::spec::identify::HostMemoryWish;

const PAGES_PER_RUN: u64 = (AddressMap::RUN / PAGE) as u64;

/// Memory that is the controller's from its [`offer`](Self::offer) until it is taken back, or the
/// controller is reset.
pub(super) struct HostMemory {
    _buffer: Region,
    list: Region,
    pub(super) pages: u32,
    ranges: u32,
}

impl HostMemory {
    /// As much as the controller prefers, up to the limit. `None` if it could not use that.
    pub(super) fn allocate(
        space: &AddressSpace,
        wish: HostMemoryWish,
        options: &ControllerOptions,
    ) -> Result<Option<Self>, dma::Error> {
        let pages = (wish.preferred as usize).min(options.host_memory_limit / PAGE);
        if pages < (wish.least as usize).max(1) {
            return Ok(None);
        }
        let buffer = match space.mode() {
            Some(Mode::Phys) => space.queue_memory(pages * PAGE),
            _ => space.buffers(pages * PAGE, options.host_memory_page_size),
        }?;
        let runs = (0..pages * PAGE).step_by(AddressMap::RUN).map(|offset| buffer.iova(offset).0);
        let ranges = describe(runs, pages as u64, wish);
        let pages = ranges.iter().map(|range| range.pages).sum::<u64>().try_into().unwrap_or(0);
        if pages < wish.least.max(1) {
            return Ok(None);
        }
        let list = space.queue_memory(ranges.as_bytes().len())?;
        list.dwords().write(0, ranges.as_bytes());
        Ok(Some(Self {
            _buffer: buffer,
            list,
            pages,
            ranges: ranges.len().try_into().unwrap_or(0),
        }))
    }

    pub(super) fn offer(&self) -> Command {
        Command::give_host_memory(self.pages, self.list.iova(0).0, self.ranges)
    }
}

/// The ranges that the controller can take, of `pages` that lie in `runs`.
fn describe(
    runs: impl Iterator<Item = u64>,
    mut pages: u64,
    wish: HostMemoryWish,
) -> Vec<MemoryRange> {
    let mut ranges: Vec<MemoryRange> = Vec::new();
    for address in runs {
        let run = pages.min(PAGES_PER_RUN);
        pages -= run;
        match ranges.last_mut() {
            Some(last) if last.address + last.pages * PAGE as u64 == address => last.pages += run,
            _ => ranges.push(MemoryRange { address, pages: run }),
        }
    }
    ranges.retain(|range| range.pages >= wish.shortest_range.into());
    ranges.truncate(if wish.most_ranges == 0 { usize::MAX } else { wish.most_ranges.into() });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_one_range_and_the_controllers_limits_hold() {
        let ranges = |shortest_range, most_ranges| {
            let wish = HostMemoryWish { preferred: 0, least: 0, shortest_range, most_ranges };
            let ranges = describe([8, 10, 4, 40].map(|mib| mib << 20).into_iter(), 1540, wish);
            ranges.iter().map(|range| (range.address >> 20, range.pages)).collect::<Vec<_>>()
        };
        assert_eq!(ranges(0, 0), [(8, 1024), (4, 512), (40, 4)]);
        assert_eq!(ranges(16, 0), [(8, 1024), (4, 512)]);
        assert_eq!(ranges(0, 1), [(8, 1024)]);
    }
}
