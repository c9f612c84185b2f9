//! Exact counts from QEMU's trace, read from inside the guest while it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result};

const IOTLB_MISS: &str = "vtd_iotlb_page_update";
const DOORBELLS: [&str; 2] = ["pci_nvme_mmio_doorbell_sq", "pci_nvme_mmio_doorbell_cq"];

/// The events for QEMU to log.
pub(super) fn events() -> Vec<String> {
    DOORBELLS.into_iter().chain([IOTLB_MISS]).map(str::to_owned).collect()
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) doorbells: u64,
    pub(super) iotlb_misses: u64,
}

/// The trace from a moment on.
pub(super) struct Trace(File);

impl Trace {
    pub(super) fn from_now(path: &Path) -> Result<Self> {
        let mut file = File::open(path).context("cannot open QEMU's trace")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self(file))
    }

    pub(super) fn tally(mut self) -> Result<Tally> {
        // Reading a shared folder can log more events.
        let length = self.0.metadata()?.len().saturating_sub(self.0.stream_position()?);
        let mut lines = BufReader::with_capacity(1 << 20, self.0.take(length));
        let (mut tally, mut line) = (Tally::default(), Vec::new());
        while lines.read_until(b'\n', &mut line).context("cannot read QEMU's trace")? > 0 {
            let is = |event: &str| line.starts_with(event.as_bytes());
            tally.doorbells += u64::from(DOORBELLS.into_iter().any(is));
            tally.iotlb_misses += u64::from(is(IOTLB_MISS));
            line.clear();
        }
        Ok(tally)
    }
}
