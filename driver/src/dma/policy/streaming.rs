//! Streaming DMA, in which buffers are mapped as I/O needs them: what every policy needs done around it.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use nvfio_util::{lock, wait_for};

use super::copy::{CopyingBuffers, PoolLayout};
use super::mapper::{MapFailure, MapResult, Mapper};
use super::meter::Uses;
use super::strategies::asynchronous::Asynchronous;
use super::strategies::deferred::Deferred;
use super::strategies::optimistic::Optimistic;
use super::strategies::shared::Shared;
use super::strategies::strict::Strict;
use super::strategy::{PageRequest, Placement, Strategy, StreamingBuffers};
use super::tracked::{Cooperative, Tracked};
use super::worker::Worker;
use super::{BufferUsage, MappingStatistics, Protection, sidecore};
use crate::dma::backend::iommu::{IommuDomain, Shrinker, Window, explain_map_failure};
use crate::dma::views::Dwords;
use crate::dma::{Access, AddressSpace, Error, Iova, Policy};
use crate::sys::process::process_cpus;

/// Keeps a tiny age limit from turning the background thread into a poller.
const SHORTEST_REST: Duration = Duration::from_micros(100);
/// How long an I/O waits for other jobs to leave it a mapping.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the I/O thread, the background thread and the neighbours share.
struct ActivePolicy<S> {
    strategy: S,
    mapper: Mapper,
    /// What went wrong where there was nobody to tell.
    background_error: Mutex<Option<io::Error>>,
    /// Spares the I/O thread that lock.
    has_background_error: AtomicBool,
}

/// Generic, so that an I/O takes one dynamic call to acquire and one to release.
struct Streaming<S: Strategy> {
    worker: Option<Worker>,
    policy: Arc<ActivePolicy<S>>,
    iommu: Arc<IommuDomain>,
    /// The mapper's first IOVA and the page size's shift, where the I/O path has them at hand.
    window: Iova,
    shift: u32,
    /// By tag.
    held: Box<[TagMapping]>,
    uses: Uses,
}

/// A tag's last I/O, and where it is mapped while it is in flight.
#[derive(Clone)]
struct TagMapping {
    request: PageRequest,
    at: Option<usize>,
}

/// `None` for `static`, which needs none. The `pools` are for `copy`.
pub(crate) fn streaming_buffers(
    space: &AddressSpace,
    usage: BufferUsage,
    pools: PoolLayout,
    limits: &Protection,
) -> Result<Option<Box<dyn StreamingBuffers>>, Error> {
    limits.check(space.limiting_mode(), &usage)?;
    let Some(iommu) = space.iommu().filter(|_| limits.policy != Policy::Static) else {
        return Ok(None);
    };
    if limits.policy == Policy::Copy {
        return Ok(Some(Box::new(CopyingBuffers::new(space, iommu, &usage, pools)?)));
    }
    let len = usage.pages << usage.page_size.shift();
    // The others would only add page faults to their first I/Os.
    let memory = match limits.policy {
        Policy::Tracked => space.allocate(len, usage.page_size),
        _ => space.allocate(len, usage.page_size)?.populate_scattered(),
    }?;
    let hosts = match (space.hosts(), limits.sidecore) {
        (Some(hosts), Some(_)) => Some(hosts.polling()?),
        (hosts, _) => hosts,
    };
    let ops = match (hosts.clone(), limits.sidecore) {
        (Some(hosts), _) => hosts,
        (None, Some(cpu)) => sidecore::on_cpu(cpu, iommu.ops())?,
        (None, None) => iommu.ops(),
    };
    let mapper = |pages| {
        let window = Window::new(Arc::clone(&iommu), ops, pages, usage.page_size)?;
        Ok(Mapper::new(window, memory, limits.quota))
    };
    let domain = (&iommu, &usage);
    match (limits.policy, hosts) {
        (Policy::Static | Policy::Copy, _) => Ok(None),
        (Policy::Strict, _) => Streaming::start(Strict(usage), mapper, domain),
        (Policy::Shared, _) => Streaming::start(Shared::new(&usage), mapper, domain),
        (Policy::Deferred, _) => Streaming::start(Deferred::new(&usage, limits), mapper, domain),
        (Policy::Async, _) => Streaming::start(Asynchronous::new(&usage, limits), mapper, domain),
        (Policy::Optimistic, _) => {
            Streaming::start(Optimistic::new(&usage, limits), mapper, domain)
        }
        (Policy::Tracked, None) => Streaming::start(Tracked::new(&usage, limits), mapper, domain),
        (Policy::Tracked, Some(hosts)) => {
            let mapper = mapper(usage.pages)?;
            let strategy = Cooperative::new(space, hosts, &mapper, &usage, limits)?;
            Streaming::start(strategy, |_| Ok(mapper), domain)
        }
    }
}

impl<S: Strategy> ActivePolicy<S> {
    #[inline]
    fn note<T: Default>(&self, outcome: MapResult<T>) -> T {
        outcome.unwrap_or_else(|failure| self.keep_error(failure))
    }

    #[cold]
    fn keep_error<T: Default>(
        &self,
        (MapFailure::Full(cause) | MapFailure::Broken(cause)): MapFailure,
    ) -> T {
        lock(&self.background_error).get_or_insert(cause);
        self.has_background_error.store(true, Ordering::Release);
        T::default()
    }

    fn tend_and_rest(&self) {
        match self.note(self.strategy.tend(&self.mapper)) {
            Some(rest) => thread::park_timeout(rest.max(SHORTEST_REST)),
            None => thread::park(),
        }
    }
}

impl<S: Strategy> Shrinker for ActivePolicy<S> {
    fn evict(&self) -> bool {
        self.note(self.strategy.evict(&self.mapper))
    }
}

impl<S: Strategy> Streaming<S> {
    /// `mapper` is given the pages of the strategy's window.
    fn start(
        strategy: S,
        mapper: impl FnOnce(usize) -> Result<Mapper, Error>,
        (iommu, usage): (&Arc<IommuDomain>, &BufferUsage),
    ) -> Result<Option<Box<dyn StreamingBuffers>>, Error> {
        let (mapper, background_error) = (mapper(strategy.window())?, Mutex::default());
        let policy = Arc::new(ActivePolicy {
            strategy,
            mapper,
            background_error,
            has_background_error: false.into(),
        });
        let tended = Arc::clone(&policy);
        let worker = Worker::spawn("nvfio-policy", move || tended.tend_and_rest())
            .and_then(|worker| worker.run_on(&process_cpus()?).map(|()| Some(worker)))
            .map_err(Error::doing("start the policy's thread"))?;
        lock(&iommu.shrinkers).push(Arc::downgrade(&policy) as Weak<dyn Shrinker>);
        let unused = |tag| TagMapping {
            request: PageRequest { tag, pages: 0..0, access: usage.access },
            at: None,
        };
        Ok(Some(Box::new(Self {
            worker,
            window: policy.mapper.first_iova(),
            policy,
            iommu: Arc::clone(iommu),
            shift: usage.page_size.shift(),
            held: (0..usage.depth).map(unused).collect(),
            uses: Uses::default(),
        })))
    }

    /// At a limit, evicts idle mappings until there is room.
    #[cold]
    fn try_again(
        &self,
        request: &PageRequest,
        failure: MapFailure,
    ) -> Result<Placement, Box<Error>> {
        let attempt = || self.policy.strategy.acquire(&self.policy.mapper, request);
        let make_room = |mut outcome| loop {
            match outcome {
                Err(MapFailure::Full(_)) if self.policy.evict() => {}
                // Only the kernel's limits are shared.
                Err(MapFailure::Full(cause))
                    if cause.raw_os_error().is_some() && self.evict_elsewhere() => {}
                Err(MapFailure::Full(_)) => return None,
                outcome => return Some(outcome),
            }
            outcome = attempt();
        };
        let outcome =
            make_room(Err(failure)).or_else(|| wait_for(PATIENCE, || make_room(attempt())));
        let bytes = (request.pages.len() as u64) << self.shift;
        let explain = |(MapFailure::Full(cause) | MapFailure::Broken(cause))| {
            explain_map_failure(cause, bytes)
        };
        Ok(outcome.unwrap_or_else(attempt).map_err(explain)?)
    }

    fn evict_elsewhere(&self) -> bool {
        // With the list locked, so that no neighbour ends while we hold it.
        lock(&self.iommu.shrinkers).iter().filter_map(Weak::upgrade).any(|policy| policy.evict())
    }

    #[cold]
    fn background_error(&self) -> Result<(), Box<Error>> {
        self.policy.has_background_error.store(false, Ordering::Relaxed);
        let background_error = lock(&self.policy.background_error).take();
        background_error
            .map_or(Ok(()), |cause| Err(Error::doing("keep to the mapping policy")(cause).into()))
    }
}

impl<S: Strategy> StreamingBuffers for Streaming<S> {
    fn start(&self) -> NonNull<u8> {
        self.policy.mapper.memory().start()
    }

    fn dwords(&self) -> Dwords<'_> {
        self.policy.mapper.memory().dwords()
    }

    fn acquire(
        &mut self,
        tag: usize,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Iova, Box<Error>> {
        let (shift, held) = (self.shift, &mut self.held[tag]);
        let first = bytes.start >> shift;
        held.request.pages = first..((bytes.end - 1) >> shift) + 1;
        held.request.access = access;
        let placement = match self.policy.strategy.acquire(&self.policy.mapper, &held.request) {
            Ok(placement) => placement,
            Err(failure) => self.try_again(&self.held[tag].request, failure)?,
        };
        self.held[tag].at = Some(placement.at);
        self.uses.add(placement.reused, placement.open_since);
        Ok(self.window + bytes.start.wrapping_add(placement.at.wrapping_sub(first) << shift))
    }

    fn release(&mut self, tag: usize) -> Result<(), Box<Error>> {
        let TagMapping { request, at } = &mut self.held[tag];
        let Some(at) = at.take() else { return Ok(()) };
        let ActivePolicy { strategy, mapper, has_background_error, .. } = &*self.policy;
        self.policy.note(strategy.release(mapper, request, at));
        if let Some(worker) = self.worker.as_ref().filter(|_| strategy.is_eager()) {
            worker.wake();
        }
        if has_background_error.load(Ordering::Acquire) { self.background_error() } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<MappingStatistics, Error> {
        self.worker = None;
        let ActivePolicy { strategy, mapper, .. } = &*self.policy;
        let evictions = strategy.evictions();
        while self.policy.evict() {}
        let mut statistics = MappingStatistics { evictions, ..mapper.statistics(&self.uses) };
        self.policy.note(strategy.amend(&mut statistics));
        self.background_error().map_err(|error| *error)?;
        Ok(statistics)
    }
}

impl<S: Strategy> Drop for Streaming<S> {
    fn drop(&mut self) {
        lock(&self.iommu.shrinkers)
            .retain(|other| !ptr::addr_eq(other.as_ptr(), Arc::as_ptr(&self.policy)));
    }
}
