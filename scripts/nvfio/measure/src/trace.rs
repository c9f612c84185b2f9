//! Exact counts from QEMU's trace, read from inside the guest while it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

const IOTLB_MISS: &str = "vtd_iotlb_page_update";
const DOORBELLS: [&str; 2] = ["pci_nvme_mmio_doorbell_sq", "pci_nvme_mmio_doorbell_cq"];

/// The events for QEMU to log.
pub(crate) fn events() -> Vec<String> {
    DOORBELLS.into_iter().chain([IOTLB_MISS]).map(str::to_owned).collect()
}

#[derive(Default)]
pub struct TraceCounts {
    pub doorbells: u64,
    pub iotlb_misses: u64,
}

/// The trace from a moment on.
pub(crate) struct QemuTrace(File);

impl QemuTrace {
    pub(crate) fn from_now(path: &Path) -> Result<Self> {
        let mut file = File::open(path).context("cannot open QEMU's trace")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    pub(crate) fn counts(self) -> Result<TraceCounts> {
        let mut counts = TraceCounts::default();
        self.for_each(|line| {
            counts.doorbells += u64::from(DOORBELLS.iter().any(|event| line.starts_with(event)));
            counts.iotlb_misses += u64::from(line.starts_with(IOTLB_MISS));
        })?;
        Ok(counts)
    }

    /// How many misses lay in each of these ranges of IOVAs.
    pub(crate) fn misses_in<const N: usize>(self, ranges: [Range<u64>; N]) -> Result<[u64; N]> {
        let iova = |line: &str| {
            let (_, rest) = line.strip_prefix(IOTLB_MISS)?.split_once(" iova 0x")?;
            u64::from_str_radix(rest.split(' ').next()?, 16).ok()
        };
        let mut counts = [0; N];
        self.for_each(|line| {
            let range = iova(line).and_then(|iova| ranges.iter().position(|it| it.contains(&iova)));
            range.into_iter().for_each(|range| counts[range] += 1);
        })?;
        Ok(counts)
    }

    fn for_each(mut self, mut take: impl FnMut(&str)) -> Result<()> {
        // Reading a shared folder can log more events.
        let length = self.0.metadata()?.len().saturating_sub(self.0.stream_position()?);
        let (mut lines, mut line) =
            (BufReader::with_capacity(1 << 20, self.0.take(length)), String::new());
        while lines.read_line(&mut line).context("cannot read QEMU's trace")? > 0 {
            take(&line);
            line.clear();
        }
        Ok(())
    }
}
