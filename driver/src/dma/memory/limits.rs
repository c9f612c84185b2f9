//! How much memory there is to pin, asked before anything fails halfway.

use std::path::PathBuf;

use nvfio_util::attribute;

use crate::dma::{Error, PageSize};
use crate::sys::process::raise_memlock_limit;

/// The kernel's pool of hugepages, on one node or on all.
fn pool(page_size: PageSize, node: Option<u32>) -> PathBuf {
    let name = format!("hugepages/hugepages-{}kB", page_size.bytes() / 1024);
    let on_node = node.map(|node| PathBuf::from(format!("/sys/devices/system/node/node{node}")));
    on_node.filter(|path| path.exists()).unwrap_or_else(|| "/sys/kernel/mm".into()).join(name)
}

fn count(page_size: PageSize, node: Option<u32>, name: &str) -> Option<u64> {
    attribute(pool(page_size, node).join(name))
}

/// How many hugepages are neither used nor promised, on `node` or anywhere.
pub fn free_hugepages(page_size: PageSize, node: Option<u32>) -> u64 {
    let count = |node, name| count(page_size, node, name).unwrap_or(0);
    let unpromised = count(None, "free_hugepages").saturating_sub(count(None, "resv_hugepages"));
    unpromised.min(count(node, "free_hugepages"))
}

/// Fails, with the command that reserves more, unless `needed` hugepages are free.
pub fn check_hugepages(page_size: PageSize, node: Option<u32>, needed: u64) -> Result<(), Error> {
    let free = free_hugepages(page_size, node);
    if needed <= free {
        return Ok(());
    }
    let reserved = count(page_size, node, "nr_hugepages").ok_or(Error::NoSuchPages(page_size))?;
    let place = node.map_or("this machine".to_owned(), |node| format!("node {node}"));
    let total = reserved.saturating_add(needed - free);
    let control = pool(page_size, node).join("nr_hugepages");
    Err(Error::Hugepages { page_size, needed, free, place, total, control })
}

/// Fails, with the number to set, unless this process may pin `needed` bytes. It first raises its
/// soft limit to the hard one.
pub fn check_memlock(needed: u64) -> Result<(), Error> {
    match raise_memlock_limit() {
        Some(limit) if limit < needed => Err(memlock_error(needed, limit)),
        _ => Ok(()),
    }
}

pub(in crate::dma) fn memlock_error(needed: u64, limit: u64) -> Error {
    // Room for queues, and for the user's other processes, which IOMMUFD counts too.
    const HEADROOM: u64 = 64 << 20;
    let suggested_kib = (needed + HEADROOM).next_multiple_of(1 << 20) / 1024;
    Error::Memlock { needed, limit, suggested_kib }
}
