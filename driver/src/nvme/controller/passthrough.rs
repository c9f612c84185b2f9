//! Commands of the user's own. Their data is copied through memory that only the driver frees.

use zerocopy::IntoBytes;

use super::serial::SerialQueue;
use super::{Controller, Namespace};
use crate::dma::{AddressMap, AddressSpace, Mode, Region};
use crate::nvme::Error;
use crate::spec::command::{Command, admin, io};
use crate::spec::{PAGE, RawCommand, Status};

/// I/O Management Receive's operation for the status of a namespace's reclaim unit handles.
const HANDLE_STATUS: u32 = 1;
const HANDLE_HEADER: usize = 16;
const HANDLE_DESCRIPTOR: usize = 32;
/// Directive Receive's operation for a page that starts with two masks of 32 bytes: the directives
/// that a namespace supports, and those that are enabled.
const IDENTIFY_DIRECTIVES: [u32; 6] = [1023, 1, 0, 0, 0, 0];
const PLACEMENT_DIRECTIVE: u8 = 1 << 2;

/// A copy of a buffer that the drive can reach. It has at least a page.
struct Bounce(Region);

impl Bounce {
    fn new(space: &AddressSpace, bytes: &[u8]) -> Result<Self, Error> {
        let region = space.queue_memory(bytes.len().max(1))?;
        region.dwords().write(0, bytes);
        Ok(Self(region))
    }

    fn address(&self) -> u64 {
        self.0.iova(0).0
    }
}

/// Which queue a command goes through.
#[derive(Clone, Copy, PartialEq)]
enum Via {
    Admin,
    Service,
}

impl Controller {
    /// Runs an admin command, and returns the first two dwords of its completion, the first in the
    /// low half. `data` is copied to the drive or from it, and has 2 MiB at most.
    ///
    /// These are refused: a command that moves more than `data` holds, one that would change the
    /// driver's queues or a namespace's format, and in [`Mode::Phys`], where no IOMMU would stop it,
    /// one whose length the driver cannot tell.
    pub fn admin_command(&self, command: &RawCommand, data: &mut [u8]) -> Result<u64, Error> {
        if let Some(reason) = command.admin_hazard() {
            return Err(Error::NotSent { drive: self.drive(), reason: reason.into() });
        }
        let moved = command.admin_transfer().map(|bytes| [bytes, 0]);
        self.pass(Via::Admin, command, moved, [data, &mut []])?
            .map_err(self.state.refusal("run the command"))
    }

    /// Runs an I/O command that has its addresses already, whatever its status.
    pub(in crate::nvme) fn send_unchecked(&self, command: Command) -> Result<(), Error> {
        let state = &self.state;
        self.with_service_queue(|queue| queue.execute(&state.registers, command, state.timeout))
            .map(drop)
    }

    /// The most bytes in one command's buffer.
    pub(in crate::nvme) fn largest_transfer(&self) -> usize {
        let limit = self.info.data.largest_transfer.and_then(|bytes| bytes.try_into().ok());
        limit.map_or(AddressMap::RUN, |bytes: usize| bytes.min(AddressMap::RUN))
    }

    fn check_lengths(&self, moved: Option<[u64; 2]>, given: [usize; 2]) -> Result<(), String> {
        let most = self.largest_transfer();
        if given.iter().any(|&len| len > most) {
            return Err(format!("a command moves {most} bytes at most.\nUse a smaller buffer"));
        }
        if moved.is_none() && self.mode() == Some(Mode::Phys) {
            return Err("the driver cannot tell how much it moves, and without an IOMMU too much \
                        would overwrite other memory.\nUse vfio or iommufd"
                .into());
        }
        let mut buffers = ["data", "metadata"].into_iter().zip(moved.unwrap_or([0; 2])).zip(given);
        buffers.try_for_each(|((name, moved), given)| match moved <= given as u64 {
            true => Ok(()),
            false => Err(format!(
                "it moves {moved} bytes of {name}, and its buffer has {given}.\nUse a larger one"
            )),
        })
    }

    /// `moved` is the bytes of data and of metadata that the command says it moves.
    fn pass(
        &self,
        via: Via,
        command: &RawCommand,
        moved: Option<[u64; 2]>,
        buffers: [&mut [u8]; 2],
    ) -> Result<Result<u64, Status>, Error> {
        let (state, given) = (&self.state, buffers.each_ref().map(|buffer| buffer.len()));
        self.check_lengths(moved, given)
            .map_err(|reason| Error::NotSent { drive: self.drive(), reason })?;
        let copy = |is_needed: bool, bytes: &[u8]| {
            is_needed.then(|| Bounce::new(&state.space, bytes)).transpose()
        };
        // An admin command may move a page that its fields do not tell of, as for a feature.
        let data = copy(given[0] > 0 || via == Via::Admin || moved.is_none(), buffers[0])?;
        let metadata = copy(given[1] > 0, buffers[1])?;

        // What the second entry means depends on the length, so that must be the command's own.
        let len = moved.and_then(|[len, _]| usize::try_from(len).ok()).filter(|&len| len > 0);
        let pages = (0..len.unwrap_or(given[0])).step_by(PAGE).skip(1);
        let first = data.as_ref().map_or(0, Bounce::address);
        let later: Vec<u64> = pages.map(|offset| first + offset as u64).collect();
        let list = copy(later.len() > 1, later.as_bytes())?;
        let second = list.as_ref().map(Bounce::address).or(later.first().copied()).unwrap_or(0);

        let entry = command.encode([first, second], metadata.as_ref().map_or(0, Bounce::address));
        let limit = command.timeout.unwrap_or(state.timeout);
        let execute = |queue: &mut SerialQueue| queue.execute(&state.registers, entry, limit);
        let answer = match via {
            Via::Admin => state.with_admin(execute)?,
            Via::Service => self.with_service_queue(execute)?,
        };
        for (copy, buffer) in [data, metadata].iter().zip(buffers) {
            copy.iter().for_each(|copy| copy.0.dwords().read(0, buffer));
        }
        Ok(answer.map(|dwords| zerocopy::transmute!(dwords)))
    }
}

impl Namespace {
    /// Runs an I/O command and waits for it, under the rules of [`Controller::admin_command`].
    /// `metadata` is for a format that has it in a buffer of its own.
    ///
    /// All such commands to a drive take turns on one queue pair, so one must be free.
    pub fn io_command(
        &self,
        command: &RawCommand,
        data: &mut [u8],
        metadata: &mut [u8],
    ) -> Result<u64, Error> {
        self.run("run the command", command, [data, metadata])
    }

    pub(super) fn run(
        &self,
        action: &'static str,
        command: &RawCommand,
        buffers: [&mut [u8]; 2],
    ) -> Result<u64, Error> {
        let (controller, command) =
            (self.controller(), RawCommand { nsid: self.nsid().get(), ..*command });
        let moved = command.io_transfer(&self.format());
        controller
            .pass(Via::Service, &command, moved, buffers)?
            .map_err(controller.state.refusal(action))
    }

    /// The placement identifiers that its writes can have under flexible data placement: see
    /// [`IoQueue::set_placement`](crate::IoQueue::set_placement).
    pub fn placement_ids(&self) -> Result<Vec<u16>, Error> {
        let unfit = |reason: &str| self.unfit(format!("{reason}.\nWrite without placement"));
        if !self.controller().info.data.has_placement {
            return Err(unfit("the drive has no flexible data placement"));
        }
        let read = |count: usize| {
            let len = HANDLE_HEADER + count * HANDLE_DESCRIPTOR;
            let mut status = vec![0; len.min(self.controller().largest_transfer())];
            let last = u32::try_from(status.len() / 4 - 1).unwrap_or(u32::MAX);
            let command =
                RawCommand::new(io::MANAGEMENT_RECEIVE, 0, [HANDLE_STATUS, last, 0, 0, 0, 0]);
            match self.run("list its placement identifiers", &command, [&mut status, &mut []]) {
                Err(Error::Refused { status, .. }) => Err(unfit(&format!(
                    "flexible data placement is not enabled in its endurance group: {status}"
                ))),
                outcome => outcome.map(|_| status),
            }
        };
        let number = |bytes: &[u8]| u16::from_le_bytes([bytes[0], bytes[1]]);
        let status = read(number(&read(0)?[HANDLE_HEADER - 2..]).into())?;
        let ids: Vec<_> =
            status[HANDLE_HEADER..].chunks_exact(HANDLE_DESCRIPTOR).map(number).collect();
        if self.ignores_placement()? {
            return Err(self.unfit(
                "its data placement directive is off, so it would ignore every identifier.\n\
                 Turn that on with nvme-cli's `nvme dir-send`, or write without placement",
            ));
        }
        if ids.is_empty() { Err(unfit("it has no placement identifiers")) } else { Ok(ids) }
    }

    /// Whether the drive says that it has the directive which carries an identifier, and that it is off.
    fn ignores_placement(&self) -> Result<bool, Error> {
        let command =
            RawCommand::new(admin::DIRECTIVE_RECEIVE, self.nsid().get(), IDENTIFY_DIRECTIVES);
        let mut page = [0; PAGE];
        match self.controller().admin_command(&command, &mut page) {
            Err(Error::Refused { .. }) => Ok(false),
            outcome => outcome.map(|_| page[0] & !page[32] & PLACEMENT_DIRECTIVE != 0),
        }
    }

    pub(in crate::nvme) fn unfit(&self, reason: impl Into<String>) -> Error {
        Error::Unfit { drive: self.controller().drive(), nsid: self.nsid(), reason: reason.into() }
    }
}
