//! Reserving hugepages for a while.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nvfio_driver::PageSize;
use nvfio_driver::dma::free_hugepages;
use nvfio_util::{attribute, names_in, tell};
use serde::{Deserialize, Serialize};

use crate::obstacle::Obstacle;
use crate::state::StateFile;
use crate::system::{is_root, set_attribute};

const KIND: &str = "pool";
const NODES: &str = "/sys/devices/system/node";

/// The hugepages of one size on one NUMA node.
#[derive(Deserialize, Serialize)]
pub(crate) struct Pool {
    folder: PathBuf,
    key: String,
}

/// A pool's size before the first reservation.
#[derive(Deserialize, Serialize)]
struct SavedPool {
    pool: Pool,
    pages: u64,
}

/// The NUMA nodes that have memory. A kernel without NUMA has none.
pub(crate) fn nodes() -> Vec<u32> {
    let number = |name: &String| name.strip_prefix("node")?.parse().ok();
    let has_pools = |name: &&String| Path::new(NODES).join(name).join("hugepages").exists();
    let mut nodes: Vec<_> = names_in(NODES).iter().filter(has_pools).filter_map(number).collect();
    nodes.sort_unstable();
    nodes
}

impl Pool {
    /// The pool that serves a drive on `node`. For a drive on no node, any will do.
    pub(crate) fn new(size: PageSize, node: Option<u32>) -> Self {
        let name = format!("hugepages/hugepages-{}kB", size.bytes() >> 10);
        match node.or(nodes().first().copied()) {
            Some(node) => Self {
                folder: format!("{NODES}/node{node}/{name}").into(),
                key: format!("{size}-node{node}"),
            },
            None => Self { folder: Path::new("/sys/kernel/mm").join(name), key: size.to_string() },
        }
    }

    fn control(&self) -> PathBuf {
        self.folder.join("nr_hugepages")
    }

    /// Its size, less the pages that go back to the kernel once they are free.
    pub(crate) fn pages(&self) -> Option<u64> {
        let surplus = attribute(self.folder.join("surplus_hugepages"))?;
        Some(attribute::<u64>(self.control())?.saturating_sub(surplus))
    }

    /// The command that grows it by `more` pages.
    pub(crate) fn remedy(&self, more: u64) -> String {
        let pages = self.pages().unwrap_or(0) + more;
        format!("echo {pages} | sudo tee {}", self.control().display())
    }

    pub(crate) fn unsupported(size: PageSize) -> Obstacle {
        Obstacle::new(
            format!("this kernel or CPU has no {size} pages"),
            "Use another page size, or a kernel with CONFIG_HUGETLBFS on a CPU that has them",
        )
    }
}

/// Hugepages that stay in their pool until the last reservation of that pool is dropped; after a
/// kill, until `nvfio release`.
pub struct Reservation {
    /// The pool's key, and a shared lock that tells others that it is in use.
    held: Option<(String, File)>,
}

impl Reservation {
    /// Makes sure that `count` pages are free on `node`. The inner error says why they cannot be.
    pub fn ensure_free(
        size: PageSize,
        node: Option<u32>,
        count: u64,
    ) -> Result<Result<Self, Obstacle>> {
        let mut reservation = Self { held: None };
        if !size.is_huge() || count == 0 {
            return Ok(Ok(reservation));
        }
        let pool = Pool::new(size, node);
        let missing = || count.saturating_sub(free_hugepages(size, node));
        if pool.pages().is_none() {
            return Ok(Err(Pool::unsupported(size)));
        }
        if is_root() {
            let state_file = StateFile::new(KIND, &pool.key);
            let _changing = changing()?;
            let users = state_file.lock_file()?;
            users.lock_shared()?;
            reservation.held = Some((pool.key.clone(), users));
            let grow = || set_attribute(&pool.control(), pool.pages().unwrap_or(0) + missing());
            if missing() > 0 {
                if state_file.load::<SavedPool>()?.is_none() {
                    let pages = pool.pages().context("the hugepage pool is gone")?;
                    state_file.store(&SavedPool { pool: Pool::new(size, node), pages })?;
                }
                grow()?;
            }
            if missing() > 0 && fs::write("/proc/sys/vm/compact_memory", "1").is_ok() {
                grow()?;
            }
        }
        if missing() == 0 {
            return Ok(Ok(reservation));
        }
        let place = node.map(|node| format!(" on node {node}")).unwrap_or_default();
        let shortfall = format!("needs {count} free {size} pages{place}, and");
        let free = free_hugepages(size, node);
        Ok(Err(if is_root() {
            Obstacle::new(
                format!("{shortfall} the kernel could find only {free}"),
                format!("Free memory, or boot with: hugepagesz={size} hugepages={count}"),
            )
        } else {
            let remedy = format!("Run as root, or reserve them: {}", pool.remedy(missing()));
            Obstacle::new(format!("{shortfall} there are {free}"), remedy)
        }))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some((key, users)) = self.held.take() else { return };
        drop(users);
        if let Err(error) = restore(&key) {
            tell(format_args!(
                "nvfio: {error:#}\nnvfio: return the hugepages with: sudo nvfio release"
            ));
        }
    }
}

/// Held while any pool or its record changes.
fn changing() -> Result<File> {
    StateFile::new("shared", "pools").lock()
}

/// Shrinks a pool to its saved size, unless a reservation still holds it. Says what it did.
fn restore(key: &str) -> Result<Option<String>> {
    let state_file = StateFile::new(KIND, key);
    let _changing = changing()?;
    if state_file.lock_file()?.try_lock().is_err() {
        return Ok(None);
    }
    let Some(SavedPool { pool, pages }) = state_file.load()? else { return Ok(None) };
    set_attribute(&pool.control(), pages)?;
    ensure!(pool.pages() == Some(pages), "{} did not take {pages}", pool.control().display());
    state_file.clear()?;
    Ok(Some(format!("{} is back at {pages}", pool.control().display())))
}

/// Returns the hugepages that killed commands had reserved. Says what it did.
pub(crate) fn restore_abandoned() -> Result<Vec<String>> {
    StateFile::keys(KIND).iter().filter_map(|key| restore(key).transpose()).collect()
}
