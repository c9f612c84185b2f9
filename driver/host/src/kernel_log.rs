//! What the kernel logs about drives and IOMMUs. Reading it needs root.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nvfio_driver::pci::PciAddress;

const TOPICS: [&str; 7] = ["iommu", "dmar", "amd-vi", "smmu", "vfio", "nvme", "pci-stub"];
/// How Intel's, AMD's and Arm's drivers tell of a blocked DMA.
const FAULTS: [&str; 4] = ["fault addr", "IO_PAGE_FAULT", "event 0x10 received", "F_TRANSLATION"];
/// Warnings that come with any reset of a PCI function, or with a slow one.
const RESETS: [&str; 3] = [": resetting", ": reset done", "ms after FLR; waiting"];
const WARNING_LEVEL: u32 = 4;
const LONGEST_RECORD: usize = 8192;

pub struct LogLine {
    pub text: String,
    level: u32,
}

impl LogLine {
    /// From `PRIORITY,NUMBER,TIME,FLAGS;TEXT`.
    fn parse(record: &str) -> Option<Self> {
        let (header, text) = record.lines().next()?.split_once(';')?;
        let priority: u32 = header.split(',').next()?.parse().ok()?;
        Some(Self { text: text.to_owned(), level: priority % 8 })
    }

    pub fn is_dma_fault(&self) -> bool {
        FAULTS.iter().any(|words| self.text.contains(words))
    }

    /// Whether it tells of trouble with one of `drives`, or of a blocked DMA.
    pub fn is_trouble_for(&self, drives: &[PciAddress]) -> bool {
        let is_reset = RESETS.iter().any(|words| self.text.contains(words));
        self.is_dma_fault() || self.level <= WARNING_LEVEL && self.names(drives) && !is_reset
    }

    fn names(&self, drives: &[PciAddress]) -> bool {
        drives.iter().any(|address| self.text.contains(&address.to_string()))
    }

    /// The command line and NVMe's qualified names are left out, since they may name the machine.
    fn is_about(&self, drives: &[PciAddress]) -> bool {
        let text = self.text.to_lowercase();
        !text.contains("command line")
            && !text.contains("nqn")
            && (self.names(drives) || TOPICS.iter().any(|topic| text.contains(topic)))
    }
}

/// A reader that starts at the oldest line which the kernel still has.
pub struct KernelLog {
    file: File,
    drives: Vec<PciAddress>,
    /// All that has been read.
    pub lines: Vec<LogLine>,
}

impl KernelLog {
    pub fn open(drives: Vec<PciAddress>) -> Result<Self> {
        let file =
            File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open("/dev/kmsg");
        Ok(Self { file: file.context("cannot read the kernel's log")?, drives, lines: Vec::new() })
    }

    /// The lines on the drives and the IOMMU since the last call.
    pub fn news(&mut self) -> &[LogLine] {
        let (known, mut record) = (self.lines.len(), [0; LONGEST_RECORD]);
        loop {
            match self.file.read(&mut record) {
                Ok(len @ 1..) => {
                    let line = LogLine::parse(&String::from_utf8_lossy(&record[..len]));
                    self.lines.extend(line.filter(|line| line.is_about(&self.drives)));
                }
                // Lines were overwritten before we came to them.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => return &self.lines[known..],
            }
        }
    }
}
