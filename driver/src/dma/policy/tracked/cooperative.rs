//! `tracked` on a lent drive, whose host is the manager. The table lies in this guest's memory, and
//! the host hears from us only when a page is not pinned.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvfio_util::lock;
use zerocopy::IntoBytes;

use super::page_table::{Leaf, PageTable};
use crate::dma::backend::lent::{Channel, LendingHosts};
use crate::dma::memory::pages::Memory;
use crate::dma::policy::mapper::{MapFailure, MapResult, Mapper};
use crate::dma::policy::strategy::{PageRequest, Placement, Strategy};
use crate::dma::policy::{BufferUsage, MappingStatistics, Protection};
use crate::dma::{Access, AddressMap, AddressSpace, Error, PageSize};
use crate::pin_channel::{self, PAGES_PER_LEAF, Reply, access, operation};
use crate::sys::clock::Moment;

pub(in crate::dma::policy) struct Cooperative {
    hosts: Arc<LendingHosts>,
    /// One for each host, since each pins by itself.
    tables: Vec<SharedTable>,
    usage: BufferUsage,
    iova: u64,
    wait_ns: AtomicU64,
    /// The hosts' counts, once they have let go of the tables.
    counts: Mutex<Option<Vec<Reply>>>,
}

struct SharedTable {
    table: PageTable,
    memory: Arc<Memory>,
    channel: Arc<Channel>,
}

impl Cooperative {
    /// Leaves the window of `mapper` to the hosts.
    pub(in crate::dma::policy) fn new(
        space: &AddressSpace,
        hosts: Arc<LendingHosts>,
        mapper: &Mapper,
        usage: &BufferUsage,
        limits: &Protection,
    ) -> Result<Self, Error> {
        let mut policy = Self {
            hosts: Arc::clone(&hosts),
            tables: Vec::new(),
            usage: *usage,
            iova: mapper.first_iova().0,
            wait_ns: 0.into(),
            counts: Mutex::default(),
        };
        for channel in &hosts.channels {
            let shared = SharedTable::new(space, channel, mapper.memory(), usage)?;
            let request = pin_channel::PinRequest {
                address: shared.memory.address_for_iommu(0),
                access: match usage.access {
                    Access::DeviceReads => access::READ,
                    Access::DeviceWrites => access::WRITE,
                    Access::Both => access::BOTH,
                },
                age_ns: limits.age.as_nanos().try_into().unwrap_or(u64::MAX),
                quota: limits.quota.unwrap_or(u64::MAX),
                depth: usage.depth as u64,
                pages_per_io: usage.pages_per_io as u64,
                ..policy.request(operation::TRACK, &(0..usage.pages))
            };
            hosts.ask(channel, request).map_err(Error::doing("hand the host a tracking table"))?;
            policy.tables.push(shared);
        }
        Ok(policy)
    }

    fn request(&self, operation: u64, pages: &Range<usize>) -> pin_channel::PinRequest {
        let page_size = self.usage.page_size.bytes() as u64;
        let (iova, len) =
            (self.iova + pages.start as u64 * page_size, pages.len() as u64 * page_size);
        pin_channel::PinRequest { operation, iova, len, page_size, ..Default::default() }
    }

    #[inline(never)]
    fn pin(&self, channel: &Channel, pages: &Range<usize>) -> io::Result<()> {
        let began = Moment::now();
        let most = AddressMap::RUN >> self.usage.page_size.shift();
        for first in pages.clone().step_by(most) {
            let part = first..pages.end.min(first + most);
            self.hosts.ask(channel, self.request(operation::PIN, &part))?;
        }
        self.wait_ns.fetch_add(Moment::now().nanos_since(began), Relaxed);
        Ok(())
    }

    fn untrack(&self) -> io::Result<Vec<Reply>> {
        let counts = &mut *lock(&self.counts);
        if counts.is_none() {
            let request = self.request(operation::UNTRACK, &(0..0));
            let replies = self.tables.iter().map(|it| self.hosts.ask(&it.channel, request));
            // Each is asked, even if another has failed.
            *counts = Some(Vec::from_iter(replies).into_iter().collect::<Result<_, _>>()?);
        }
        Ok(counts.clone().unwrap_or_default())
    }
}

impl SharedTable {
    /// The directory, and from the next leaf's boundary on the leaves.
    fn new(
        space: &AddressSpace,
        channel: &Arc<Channel>,
        buffers: &Memory,
        usage: &BufferUsage,
    ) -> Result<Self, Error> {
        let leaves = usage.pages.div_ceil(PAGES_PER_LEAF);
        let runs = (0..usage.pages << usage.page_size.shift()).step_by(AddressMap::RUN);
        let directory_len = (leaves + runs.len()) * size_of::<u64>();
        if directory_len > AddressMap::RUN {
            return Err(Error::NoAddresses(buffers.len() as u64));
        }
        let offset = |leaf| (directory_len.div_ceil(size_of::<Leaf>()) + leaf) * size_of::<Leaf>();
        let memory = Arc::new(space.allocate(offset(leaves), PageSize::HUGE)?);
        let directory: Vec<u64> = ((0..leaves).map(|leaf| memory.address_for_iommu(offset(leaf))))
            .chain(runs.map(|start| buffers.address_for_iommu(start)))
            .collect();
        memory.dwords().write(0, directory.as_bytes());
        // SAFETY: each leaf is aligned, and lies within the memory, which is zeroed.
        let table = unsafe {
            let leaves = (0..leaves).map(|leaf| memory.start().add(offset(leaf)).cast());
            PageTable::shared(leaves.collect(), Arc::<Memory>::clone(&memory))
        };
        Ok(Self { table, memory, channel: Arc::clone(channel) })
    }
}

impl Drop for SharedTable {
    fn drop(&mut self) {
        self.channel.keep_if_broken(&self.memory);
    }
}

impl Drop for Cooperative {
    fn drop(&mut self) {
        // If that fails, the tables' memory is kept.
        let _ = self.untrack();
    }
}

impl Strategy for Cooperative {
    fn window(&self) -> usize {
        self.usage.pages
    }

    fn acquire(&self, _: &Mapper, request: &PageRequest) -> MapResult<Placement> {
        let (pages, mut reused) = (&request.pages, true);
        for (index, shared) in self.tables.iter().enumerate() {
            if !shared.table.enter(pages) {
                reused = false;
                if let Err(error) = self.pin(&shared.channel, pages) {
                    self.tables[..=index].iter().for_each(|entered| entered.table.leave(pages));
                    return Err(MapFailure::from(error));
                }
            }
        }
        Ok(Placement { at: pages.start, reused, open_since: None })
    }

    fn release(&self, _: &Mapper, request: &PageRequest, _: usize) -> MapResult {
        self.tables.iter().for_each(|shared| shared.table.leave(&request.pages));
        Ok(())
    }

    fn amend(&self, statistics: &mut MappingStatistics) -> MapResult {
        for counts in self.untrack()? {
            statistics.maps += counts.maps;
            statistics.unmaps += counts.unmaps;
            statistics.evictions += counts.evictions;
            statistics.peak_pinned_bytes =
                counts.peak_pinned_bytes.max(statistics.peak_pinned_bytes);
        }
        statistics.map_time = Duration::from_nanos(self.wait_ns.load(Relaxed));
        statistics.pinned_timeline = vec![(Duration::ZERO, statistics.peak_pinned_bytes)];
        // Only the hosts know when they unpinned what.
        (statistics.longest_exposure, statistics.mean_exposure) = (None, None);
        Ok(())
    }
}
