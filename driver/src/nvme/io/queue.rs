//! What a queue is made of, from its opening to its closing.

use std::sync::Arc;
use std::time::Duration;

use super::buffers::Buffers;
use super::metadata::MetadataArea;
use super::order::RequestOrder;
use super::pair::QueuePair;
use super::polling::PollingClock;
use super::prp::PrpLists;
use super::route::Route;
use super::slots::{MOST_SLOTS, Occupancy, Request, Slots};
use super::watchdog::Watchdog;
use super::{NamespaceStatistics, Operation, QueueOptions, Statistics};
use crate::Drive;
use crate::dma::Aliases;
use crate::nvme::{Controller, Error, IoError, Namespace};
use crate::slices::Cycle;
use crate::sys::event::EventFd;

/// One thread's I/O: a buffer, and a queue pair on each drive of its namespaces.
///
/// Under the `static` policy, submitting and reaping allocate nothing, take no lock, read no
/// register and, without interrupts, make no system call. Dropping the queue cancels the I/O in
/// flight, and frees the buffer only once the drives have let go of it.
pub struct IoQueue {
    /// By namespace, and within that by operation.
    pub(super) routes: Box<[Route]>,
    /// Dropped before the buffers and lists, since that is what stops the drives from using them.
    /// The current one is polled first. Its turn ends when it is empty and after each batch of
    /// completions, so that a busy drive cannot starve the others.
    pub(super) pairs: Cycle<QueuePair>,
    pub(super) aliases: Option<Aliases>,
    pub(super) buffers: Buffers,
    pub(super) lists: PrpLists,
    pub(super) slots: Slots,
    /// As many as every pair has room for.
    pub(super) slots_per_tag: usize,
    /// By tag.
    pub(super) requests: Box<[Request]>,
    pub(super) order: RequestOrder,
    pub(super) watchdog: Watchdog,
    pub(super) polls_until_watch: u32,
    pub(super) polling: Option<PollingClock>,
    pub(super) is_simulated: bool,
    /// What the pairs' interrupts signal, and how many have come.
    pub(super) interrupts: Option<(Arc<EventFd>, u64)>,
    pub(super) namespaces: Box<[Namespace]>,
    pub(super) options: QueueOptions,
}

impl IoQueue {
    /// Opens a queue on `namespaces`, whose controllers were attached together.
    pub fn open(namespaces: &[Namespace], options: &QueueOptions) -> Result<Self, Error> {
        let first =
            namespaces.first().ok_or(Error::Misuse("it has no namespace".into()))?.controller();
        let space = &first.state.space;
        if namespaces.iter().any(|other| !Arc::ptr_eq(&other.controller().state.space, space)) {
            return Err(Error::Misuse("its drives were not attached together".into()));
        }
        options.check(space.limiting_mode())?;
        namespaces.iter().try_for_each(|namespace| options.check_on(namespace))?;
        let buffers = Buffers::new(space, options, MetadataArea::new(namespaces, options)?)?;
        let event = options.interrupts.then(|| EventFd::new().map(Arc::new)).transpose();
        let event = event.map_err(|cause| Error::Interrupts { drive: first.drive(), cause })?;
        let (pairs, routes) = connect(namespaces, options, event.as_ref())?;

        let tags = options.depth;
        let commands = pairs.iter().map(|pair| usize::from(pair.size.commands));
        let slots_per_tag = commands.fold(MOST_SLOTS, usize::min) / tags;
        let slots = tags * slots_per_tag;
        let split = routes.iter().filter(|route| route.access.is_some() && route.may_split());
        let largest_child = split.map(|route| route.bytes(route.longest_command)).max();
        let lists = PrpLists::new(space, options, slots, largest_child.unwrap_or(0))?;
        let request = |_| Request {
            later_ranges: Vec::with_capacity(options.trim_ranges - 1).into(),
            ..Request::default()
        };
        let mut queue = Self {
            routes: routes.into(),
            pairs: Cycle::new(pairs.into()),
            aliases: None,
            buffers,
            slots: Slots::new(slots, options, &lists),
            lists,
            slots_per_tag,
            requests: (0..tags).map(request).collect(),
            order: RequestOrder::new(tags),
            watchdog: Watchdog::new(slots, options.timeout),
            polls_until_watch: 0,
            polling: (options.times_polling && !options.interrupts).then(PollingClock::new),
            is_simulated: first.drive() == Drive::Sim,
            interrupts: event.map(|event| (event, 0)),
            namespaces: namespaces.into(),
            options: *options,
        };
        for (tag, slot) in queue.slots[..tags].iter_mut().enumerate() {
            queue.buffers.describe(tag, slot, &mut queue.lists);
        }
        Ok(queue)
    }

    /// Gives the writes that `tag` is submitted with from now on one of the namespace's
    /// [placement identifiers](crate::Namespace::placement_ids), or none.
    pub fn set_placement(&mut self, tag: usize, id: Option<u16>) -> Result<(), IoError> {
        let is_free = self.slots.get(tag).is_some_and(|slot| slot.is_free());
        let reason = "its tag is in flight, or the queue was not opened for placement";
        if !is_free || !self.options.uses_placement {
            return Err(IoError::Invalid(reason));
        }
        self.requests[tag].placement = id;
        Ok(())
    }

    /// Waits for the I/O in flight, deletes the queue pairs, unmaps the buffer, and reports.
    pub fn close(mut self) -> Result<Statistics, Error> {
        self.commit();
        while self.wait().is_some() {}
        let Self { routes, pairs, aliases, buffers, interrupts, polling, .. } = self;
        let mut is_counted = vec![false; pairs.len()];
        let describe = |own: &[Route]| {
            let number = own[0].occupancy.pair();
            let is_first = !std::mem::replace(&mut is_counted[number], true);
            let sum = |count: fn(&Route) -> u64| own.iter().map(count).sum();
            NamespaceStatistics {
                ios: sum(|route| route.ios),
                commands: sum(|route| route.ios + route.extra_commands),
                retries: sum(|route| route.retries),
                doorbells: if is_first { pairs[number].doorbell_writes() } else { 0 },
                queue_size: pairs[number].size.entries.into(),
            }
        };
        let namespaces = routes.chunks(Operation::ALL.len()).map(describe).collect();
        drop((pairs, aliases));
        let interrupts = interrupts.map_or(0, |(event, count)| count + event.take(Duration::ZERO));
        let (pin_time, polling) = (buffers.pin_time, polling.map(PollingClock::finish));
        Ok(Statistics { namespaces, pin_time, interrupts, polling, mapping: buffers.finish()? })
    }
}

/// A queue pair on each drive, and the routes to all of `namespaces`.
fn connect(
    namespaces: &[Namespace],
    options: &QueueOptions,
    event: Option<&Arc<EventFd>>,
) -> Result<(Vec<QueuePair>, Vec<Route>), Error> {
    let boundary = |it: &Namespace| usize::try_from(it.boundary()? * it.block_size()).ok();
    let boundary = namespaces.iter().filter_map(boundary).min();
    let (mut pairs, mut routes) = (Vec::<QueuePair>::new(), Vec::new());
    for namespace in namespaces {
        let controller = namespace.controller();
        let is_its = |other: &Controller| Arc::ptr_eq(&other.state, &controller.state);
        let number = pairs.iter().position(|pair| is_its(&pair.controller)).unwrap_or(pairs.len());
        if number == pairs.len() {
            let size = options.pair_size(controller, boundary)?;
            let number =
                number.try_into().map_err(|_| Error::Misuse("it has too many drives".into()))?;
            pairs.push(QueuePair::create(controller, number, size, event)?);
        }
        // One namespace may be listed twice, and its I/O keeps its order all the same.
        let is_same =
            |other: &Namespace| is_its(other.controller()) && other.nsid() == namespace.nsid();
        let first = namespaces.iter().position(is_same).unwrap_or_default();
        for operation in Operation::ALL {
            let route = routes
                .len()
                .try_into()
                .map_err(|_| Error::Misuse("it has too many files".into()))?;
            let occupancy = Occupancy { route, ..pairs[number].occupancy };
            routes.push(Route::new(operation, first, namespace, occupancy, options));
        }
    }
    Ok((pairs, routes))
}
