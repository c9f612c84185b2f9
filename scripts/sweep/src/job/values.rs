//! The numbers in a section, as far as a sweep needs them and can be sure of them.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};
use nvfio_driver::units::{parse_duration, parse_size};

use super::Section;

const DEFAULT_BLOCK_SIZE: u64 = 4096;
/// In order of precedence.
pub(crate) const BLOCK_SIZE_OPTIONS: [&str; 3] = ["bssplit", "bsrange", "bs"];

impl Section {
    /// `numjobs` or `iodepth`.
    pub fn count(&self, name: &str) -> Result<u32> {
        let text = self.get(name).unwrap_or("1");
        let count = match text {
            "$ncpus" => sysconf(SysconfVar::_NPROCESSORS_ONLN)?.and_then(|n| n.try_into().ok()),
            _ => text.parse().ok(),
        };
        count.filter(|&count| count > 0).with_context(|| {
            format!("[{}] {name}={text}: a sweep needs a plain number above 0 here", self.name)
        })
    }

    /// The bytes of one of fio's own options, unless they take arithmetic or a decimal unit.
    pub fn size(&self, name: &str) -> Option<u64> {
        let text = self.get(name)?;
        let in_binary_units = !text.contains(['i', 'I']) && self.get("kb_base") != Some("1000");
        parse_size(text).ok().filter(|_| in_binary_units)
    }

    /// Bytes in digits, or the section's own words where that is not one number.
    pub fn block_size(&self) -> String {
        let chosen = BLOCK_SIZE_OPTIONS.iter().find_map(|name| Some((name, self.get(name)?)));
        chosen.map_or(DEFAULT_BLOCK_SIZE.to_string(), |(name, text)| {
            self.size(name).map_or(text.to_owned(), |bytes| bytes.to_string())
        })
    }

    pub fn largest_block(&self) -> u64 {
        let values = BLOCK_SIZE_OPTIONS.iter().filter_map(|name| self.get(name));
        let sizes = values.flat_map(|value| value.split([',', ':', '-', '/']));
        sizes.filter_map(|size| parse_size(size).ok()).fold(DEFAULT_BLOCK_SIZE, u64::max)
    }

    /// How long the section runs at most, where it has a limit.
    pub fn duration(&self) -> Option<Duration> {
        let time = |name| parse_duration(self.get(name)?).ok();
        let waits = ["startdelay", "ramp_time"].into_iter().filter_map(time);
        let runtime = time("runtime").filter(|runtime| !runtime.is_zero())?;
        Some(waits.fold(runtime, Duration::saturating_add))
    }
}
