//! Exact counts from QEMU's trace, read from inside the guest while it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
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

    pub(crate) fn counts(mut self) -> Result<TraceCounts> {
        // Reading a shared folder can log more events.
        let length = self.0.metadata()?.len().saturating_sub(self.0.stream_position()?);
        let mut lines = BufReader::with_capacity(1 << 20, self.0.take(length));
        let (mut counts, mut line) = (TraceCounts::default(), Vec::new());
        while lines.read_until(b'\n', &mut line).context("cannot read QEMU's trace")? > 0 {
            let is = |event: &str| line.starts_with(event.as_bytes());
            counts.doorbells += u64::from(DOORBELLS.into_iter().any(is));
            counts.iotlb_misses += u64::from(is(IOTLB_MISS));
            line.clear();
        }
        Ok(counts)
    }
}
