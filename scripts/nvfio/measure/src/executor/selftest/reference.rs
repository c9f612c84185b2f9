//! A namespace as the kernel's driver shows it, which nvfio must agree with.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use nvfio_driver::Nsid;
use nvfio_driver::pci::PciDevice;
use nvfio_host::admin;
use nvfio_host::drive::KernelNamespace;

pub(super) const PAGE: usize = 4096;
/// A page of PRP entries reaches this far, and no command of the driver's further.
pub(super) const LARGEST_COMMAND: usize = 2 << 20;
/// Where Identify Controller has the largest transfer.
const MDTS: usize = 77;

/// Bytes of a namespace, and what they hold or are to hold.
#[derive(Clone)]
pub(super) struct DataRange {
    pub(super) offset: u64,
    pub(super) data: Vec<u8>,
}

impl DataRange {
    /// Fails unless `found`, which came `through` a driver, is its data.
    pub(super) fn check(&self, found: &[u8], through: &str) -> Result<()> {
        let (len, offset) = (self.data.len(), self.offset);
        let first_difference =
            || found.iter().zip(&self.data).position(|(a, b)| a != b).unwrap_or(0);
        ensure!(
            found == self.data,
            "{len} bytes at offset {offset} differ from byte {} on, when read through {through}",
            first_difference()
        );
        Ok(())
    }
}

/// Where the samples lie: a namespace is divided into regions, of which each writer has its own.
#[derive(Clone, Copy)]
pub(super) struct SampleLayout {
    pub(super) block: usize,
    pub(super) bytes: u64,
    pub(super) largest_transfer: usize,
    /// The first and the last are read in every set-up.
    pub(super) regions: u64,
}

impl SampleLayout {
    /// New random samples for a region, with sizes on both sides of each length at which a command
    /// changes its form: one page, two pages, the drive's largest transfer, and a full PRP list.
    pub(super) fn samples(&self, region: u64) -> Vec<DataRange> {
        let (block, is_last) = (self.block, region + 1 == self.regions);
        let boundaries = [PAGE, 2 * PAGE, self.largest_transfer, LARGEST_COMMAND];
        let boundaries =
            boundaries[..if is_last { 2 } else { 4 }].iter().map(|it| it.next_multiple_of(block));
        let sizes: BTreeSet<_> =
            boundaries.flat_map(|it| [block, it - block, it, it + block]).collect();
        let room = self.bytes / self.regions / block as u64 * block as u64;
        let mut used = 0;
        let place = |len: usize| {
            used += len as u64;
            let mut data = vec![0; len];
            fastrand::fill(&mut data);
            // The last region's samples reach the last block.
            let offset = if is_last {
                self.bytes.checked_sub(used)?
            } else {
                region * room + used - len as u64
            };
            (used <= room).then_some(DataRange { offset, data })
        };
        sizes.into_iter().filter(|&len| len > 0).map_while(place).collect()
    }
}

pub(super) struct Reference {
    pub(super) nsid: Nsid,
    /// Of the controller and of the namespace.
    pub(super) identify: [[u8; PAGE]; 2],
    /// None if the kernel cannot read the namespace's format, or finds no lasting data.
    pub(super) samples: Vec<DataRange>,
    /// `None` unless it may be written, in any order.
    pub(super) writable: Option<SampleLayout>,
}

impl Reference {
    /// With `writers`, it first writes the samples, and leaves a region for each of so many.
    pub(super) fn take(
        device: &PciDevice,
        namespace: &KernelNamespace,
        writers: Option<usize>,
    ) -> Result<Self> {
        let identify = admin::ask(device).identify_data(namespace.nsid);
        let identify =
            identify.with_context(|| format!("{} does not identify itself", device.address()))?;
        let exponent = Some(identify[0][MDTS]).filter(|exponent| (1..9).contains(exponent));
        let layout = SampleLayout {
            block: namespace.block_size.try_into()?,
            bytes: namespace.bytes,
            largest_transfer: exponent.map_or(LARGEST_COMMAND, |exponent| PAGE << exponent),
            regions: 2 + writers.unwrap_or(0) as u64,
        };
        let is_readable = !namespace.has_no_block_io && namespace.bytes > 0;
        let writes = writers.is_some() && !namespace.is_zoned;
        let regions = [0, layout.regions - 1].into_iter().filter(|_| is_readable);
        let mut samples: Vec<_> = regions.flat_map(|region| layout.samples(region)).collect();
        for sample in &mut samples {
            if writes {
                write(namespace, sample)?;
            } else {
                sample.data = read(namespace, sample)?;
            }
        }
        // A drive that moves no data, or other data each time, leaves nothing to agree with.
        samples.retain(|sample| read(namespace, sample).is_ok_and(|found| found == sample.data));
        let writable = (writes && !samples.is_empty()).then_some(layout);
        let nsid = Nsid::new(namespace.nsid).context("the namespace has no number")?;
        Ok(Self { nsid, identify, samples, writable })
    }

    /// Whether a read from a wrong place would go unnoticed.
    pub(super) fn is_blank(&self) -> bool {
        let mut bytes = self.samples.iter().flat_map(|sample| sample.data.iter().step_by(61));
        bytes.next().is_some_and(|first| bytes.all(|byte| byte == first))
    }
}

/// Fails unless the kernel's driver finds each of `samples` on the namespace.
pub(super) fn check_through_kernel(
    namespace: &KernelNamespace,
    samples: &[DataRange],
) -> Result<()> {
    samples.iter().try_for_each(|it| it.check(&read(namespace, it)?, "the kernel's driver"))
}

/// Calls `transfer` with the namespace, past the page cache, and a buffer that suits that.
fn direct<T>(
    namespace: &KernelNamespace,
    sample: &DataRange,
    writes: bool,
    transfer: impl FnOnce(File, &mut [u8]) -> std::io::Result<T>,
) -> Result<T> {
    let (len, node) = (sample.data.len(), &namespace.block);
    let mut memory = vec![0; len + PAGE];
    let start = memory.as_ptr().align_offset(PAGE);
    let file =
        File::options().read(true).write(writes).custom_flags(OFlag::O_DIRECT.bits()).open(node);
    file.and_then(|file| transfer(file, &mut memory[start..][..len])).with_context(|| {
        format!("the kernel's driver cannot reach offset {} of {}", sample.offset, node.display())
    })
}

fn read(namespace: &KernelNamespace, sample: &DataRange) -> Result<Vec<u8>> {
    direct(namespace, sample, false, |file, buffer| {
        // So that a read which moves nothing differs from the sample.
        buffer.iter_mut().zip(&sample.data).take(PAGE).for_each(|(byte, theirs)| *byte = !theirs);
        file.read_exact_at(buffer, sample.offset).map(|()| buffer.to_vec())
    })
}

fn write(namespace: &KernelNamespace, sample: &DataRange) -> Result<()> {
    direct(namespace, sample, true, |file, buffer| {
        buffer.copy_from_slice(&sample.data);
        file.write_all_at(buffer, sample.offset).and_then(|()| file.sync_data())
    })
}
