//! The host's pages behind a guest's memory, which are those that the real IOMMU maps.

use anyhow::{Context, Result, ensure};
use nvfio_driver::PageSize;
use nvfio_report::Settings;
use procfs::process::{MMapPath, MemoryPageFlags, PageInfo, Process};

use crate::plan::axes::page_size;

/// Those on a cell's label. The kernel's engines have none there, and get ordinary ones.
pub(super) fn host_page_size(cell: &Settings) -> PageSize {
    cell.page_size.and_then(page_size).unwrap_or_else(PageSize::base)
}

/// Fails unless QEMU's process has all of the guest's memory on pages of `size`. If it has mapped
/// that in one call, `merged` is how many adjacent pages the IOMMU would map as one larger page.
pub(super) fn check(qemu: u32, size: PageSize, merged: Option<usize>) -> Result<()> {
    let process = Process::new(qemu.cast_signed())?;
    let is_memory = |path: &MMapPath| matches!(path, MMapPath::Path(it) if it.to_string_lossy().contains("memory-backend-memfd"));
    let maps = process.smaps()?;
    let memory =
        maps.iter().find(|map| is_memory(&map.pathname)).context("QEMU shows no memory")?;
    let figure = |name: &str| memory.extension.map.get(name).copied().unwrap_or(0);
    ensure!(
        figure("KernelPageSize") == size.bytes() as u64 && figure("ShmemPmdMapped") == 0,
        "the host has not put the guest's memory on {size} pages. For ordinary ones: echo never | \
         sudo tee /sys/kernel/mm/transparent_hugepage/shmem_enabled"
    );
    let Some(merged) = merged else { return Ok(()) };
    let (mut pagemap, base) = (process.pagemap()?, PageSize::base().bytes());
    let frame = |address: u64| match pagemap.get_info(usize::try_from(address)? / base)? {
        PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::PRESENT) => {
            anyhow::Ok(Some(flags.get_page_frame_number().0 / (size.bytes() / base) as u64))
        }
        _ => Ok(None),
    };
    let frames = (memory.address.0..memory.address.1).step_by(size.bytes()).map(frame);
    ensure!(
        !has_larger_page(&frames.collect::<Result<Vec<_>>>()?, merged),
        "some of the guest's {size} pages are adjacent on the host, and the IOMMU maps those as larger \
         ones. Try again with --resume, or on AMD boot with amd_iommu=v2_pgsizes_only"
    );
    Ok(())
}

/// Whether an aligned run of `merged` pages lies in frames that are such a run too.
fn has_larger_page(frames: &[Option<u64>], merged: usize) -> bool {
    frames.chunks_exact(merged).any(|run| {
        let first = run[0].filter(|first| first.is_multiple_of(merged as u64));
        first.is_some_and(|first| run.iter().copied().eq((first..first + merged as u64).map(Some)))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_aligned_and_rising_neighbours_make_a_larger_page() {
        let merges = |frames: [u64; 4]| super::has_larger_page(&frames.map(Some), 2);
        assert!(merges([9, 3, 6, 7]));
        assert!(!merges([7, 6, 5, 4]) && !merges([1, 2, 3, 4]) && !merges([9, 4, 5, 9]));
    }
}
