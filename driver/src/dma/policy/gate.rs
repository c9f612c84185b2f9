//! Buffers behind a policy: what every policy needs done around it.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use super::asynchronous::Asynchronous;
use super::deferred::Deferred;
use super::meter::Uses;
use super::optimistic::Optimistic;
use super::shared::Shared;
use super::strict::Strict;
use super::tracked::Tracked;
use super::worker::Worker;
use super::{
    Failure, Load, Mapper, MappingStatistics, Outcome, Placement, Policy, Protection, Request,
    Strategy, sidecore,
};
use crate::deadline::wait_for;
use crate::dma::iommu::{Iommu, Window, explain_map_failure};
use crate::dma::{Access, AddressSpace, Error, Iova};
use crate::lock::lock;
use crate::sys::process::process_cpus;

/// Keeps a tiny age limit from turning the background thread into a poller.
const SHORTEST_REST: Duration = Duration::from_micros(100);
/// How long an I/O waits for other jobs to leave it a mapping.
const PATIENCE: Duration = Duration::from_secs(2);

/// What the I/O thread, the background thread and the neighbours share.
struct Tenant {
    strategy: Box<dyn Strategy>,
    mapper: Mapper,
    /// What went wrong where there was nobody to tell.
    trouble: Mutex<Option<io::Error>>,
    /// Spares the I/O thread that lock.
    has_trouble: AtomicBool,
}

/// The policies in one address space. They share the kernel's limits, so one that meets a limit
/// may evict the others' idle mappings.
#[derive(Default)]
pub(crate) struct Tenants(Mutex<Vec<Weak<Tenant>>>);

/// Buffer memory that the devices can reach only between `open` and `close`, give or take what
/// the policy allows.
pub(crate) struct Gate {
    worker: Option<Worker>,
    tenant: Arc<Tenant>,
    iommu: Arc<Iommu>,
    /// The mapper's first IOVA and the page size's shift, where the I/O path has them at hand.
    window: Iova,
    shift: u32,
    /// By tag.
    held: Box<[Held]>,
    uses: Uses,
    is_eager: bool,
}

/// A tag's last I/O, and where it is mapped while it is in flight.
#[derive(Clone)]
struct Held {
    request: Request,
    at: Option<usize>,
}

/// `None` for `static`.
pub(super) fn strategy(load: &Load, limits: &Protection) -> Option<Box<dyn Strategy>> {
    Some(match limits.policy {
        Policy::Static => return None,
        Policy::Strict => Box::new(Strict(*load)),
        Policy::Shared => Box::new(Shared::new(load)),
        Policy::Deferred => Box::new(Deferred::new(load, limits)),
        Policy::Async => Box::new(Asynchronous::new(load, limits)),
        Policy::Optimistic => Box::new(Optimistic::new(load, limits)),
        Policy::Tracked => Box::new(Tracked::new(load, limits)),
    })
}

impl Tenant {
    #[inline]
    fn note<T: Default>(&self, outcome: Outcome<T>) -> T {
        outcome.unwrap_or_else(|failure| self.keep_trouble(failure))
    }

    #[cold]
    fn keep_trouble<T: Default>(
        &self,
        (Failure::Full(cause) | Failure::Broken(cause)): Failure,
    ) -> T {
        lock(&self.trouble).get_or_insert(cause);
        self.has_trouble.store(true, Ordering::Release);
        T::default()
    }

    fn evict(&self) -> bool {
        self.note(self.strategy.evict(&self.mapper))
    }

    fn tend_and_rest(&self) {
        match self.note(self.strategy.tend(&self.mapper)) {
            Some(rest) => thread::park_timeout(rest.max(SHORTEST_REST)),
            None => thread::park(),
        }
    }
}

impl Gate {
    /// `None` for `static`, which needs none.
    pub(crate) fn new(
        space: &AddressSpace,
        load: Load,
        protection: &Protection,
    ) -> Result<Option<Self>, Error> {
        protection.check(space.mode(), &load)?;
        let Some((strategy, iommu)) = strategy(&load, protection).zip(space.iommu()) else {
            return Ok(None);
        };
        let len = load.pages << load.page_size.shift();
        // The others would only add page faults to their first I/Os.
        let memory = match protection.policy {
            Policy::Tracked => space.allocate(len, load.page_size),
            _ => space.populated(len, load.page_size),
        }?;
        let calls = match protection.sidecore {
            Some(cpu) => sidecore::on_cpu(cpu, iommu.calls())?,
            None => iommu.calls(),
        };
        let window = Window::new(Arc::clone(&iommu), calls, strategy.window(), load.page_size)?;
        let mapper = Mapper::new(window, memory, protection.quota);
        let (is_eager, trouble, has_trouble) =
            (strategy.is_eager(), Mutex::default(), false.into());
        let tenant = Arc::new(Tenant { strategy, mapper, trouble, has_trouble });

        let tended = Arc::clone(&tenant);
        let worker = Worker::spawn("nvfio-policy", move || tended.tend_and_rest())
            .and_then(|worker| worker.run_on(&process_cpus()?).map(|()| Some(worker)))
            .map_err(Error::doing("start the policy's thread"))?;
        lock(&iommu.tenants.0).push(Arc::downgrade(&tenant));
        let unused =
            |tag| Held { request: Request { tag, pages: 0..0, access: load.access }, at: None };
        let held = (0..load.depth).map(unused).collect();
        let (window, shift) = (tenant.mapper.first_iova(), load.page_size.shift());
        Ok(Some(Self {
            worker,
            tenant,
            iommu,
            window,
            shift,
            held,
            uses: Uses::default(),
            is_eager,
        }))
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.tenant.mapper.memory().start()
    }

    #[inline]
    pub(crate) fn holds(&self, tag: usize) -> bool {
        self.held[tag].at.is_some()
    }

    /// Lets the devices reach `bytes` of the buffer, and returns where they find the first. `tag`
    /// must hold nothing, and the I/O must be within the [`Load`].
    #[inline(always)]
    pub(crate) fn open(
        &mut self,
        tag: usize,
        bytes: Range<usize>,
        access: Access,
    ) -> Result<Iova, Box<Error>> {
        let shift = self.shift;
        let request = &mut self.held[tag].request;
        request.pages = bytes.start >> shift..((bytes.end - 1) >> shift) + 1;
        request.access = access;
        let placement = match self.tenant.strategy.acquire(&self.tenant.mapper, request) {
            Ok(placement) => placement,
            Err(failure) => self.try_again(&self.held[tag].request, failure)?,
        };
        self.held[tag].at = Some(placement.at);
        self.uses.add(&placement);
        Ok(self.window + (placement.at << shift | bytes.start & ((1 << shift) - 1)))
    }

    /// At a limit, evicts idle mappings until there is room.
    #[cold]
    fn try_again(&self, request: &Request, failure: Failure) -> Result<Placement, Box<Error>> {
        let attempt = || self.tenant.strategy.acquire(&self.tenant.mapper, request);
        let make_room = |mut outcome| loop {
            match outcome {
                Err(Failure::Full(_)) if self.tenant.evict() => {}
                // Only the kernel's limits are shared.
                Err(Failure::Full(cause))
                    if cause.raw_os_error().is_some() && self.evict_elsewhere() => {}
                Err(Failure::Full(_)) => return None,
                outcome => return Some(outcome),
            }
            outcome = attempt();
        };
        let outcome =
            make_room(Err(failure)).or_else(|| wait_for(PATIENCE, || make_room(attempt())));
        let bytes = (request.pages.len() as u64) << self.shift;
        let explain =
            |(Failure::Full(cause) | Failure::Broken(cause))| explain_map_failure(cause, bytes);
        Ok(outcome.unwrap_or_else(attempt).map_err(explain)?)
    }

    fn evict_elsewhere(&self) -> bool {
        // With the list locked, so that no neighbour ends while we hold it.
        lock(&self.iommu.tenants.0).iter().filter_map(Weak::upgrade).any(|tenant| tenant.evict())
    }

    /// Tells the policy that the devices are done with what `tag` holds.
    #[inline(always)]
    pub(crate) fn close(&mut self, tag: usize) -> Result<(), Box<Error>> {
        let Held { request, at } = &mut self.held[tag];
        let Some(at) = at.take() else { return Ok(()) };
        let Tenant { strategy, mapper, .. } = &*self.tenant;
        self.tenant.note(strategy.release(mapper, request, at));
        if self.is_eager
            && let Some(worker) = &self.worker
        {
            worker.wake();
        }
        if self.tenant.has_trouble.load(Ordering::Acquire) { self.trouble() } else { Ok(()) }
    }

    #[cold]
    fn trouble(&self) -> Result<(), Box<Error>> {
        self.tenant.has_trouble.store(false, Ordering::Relaxed);
        let trouble = lock(&self.tenant.trouble).take();
        trouble
            .map_or(Ok(()), |cause| Err(Error::doing("keep to the mapping policy")(cause).into()))
    }

    /// Unmaps what the policy still holds, and says what it all came to.
    pub(crate) fn finish(mut self) -> Result<MappingStatistics, Error> {
        self.worker = None;
        while self.tenant.evict() {}
        self.trouble().map_err(|error| *error)?;
        Ok(self.tenant.mapper.statistics(&self.uses))
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        lock(&self.iommu.tenants.0).retain(|other| other.as_ptr() != Arc::as_ptr(&self.tenant));
    }
}
