//! Submission and completion queue entries (§4.2, §4.6), and the commands that we send.

use bitfield_struct::bitfield;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute};

use super::Status;

pub(crate) mod admin {
    pub(crate) const DELETE_SUBMISSION_QUEUE: u8 = 0x00;
    pub(crate) const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
    pub(crate) const GET_LOG_PAGE: u8 = 0x02;
    pub(crate) const DELETE_COMPLETION_QUEUE: u8 = 0x04;
    pub(crate) const CREATE_COMPLETION_QUEUE: u8 = 0x05;
    pub(crate) const IDENTIFY: u8 = 0x06;
    pub(crate) const ABORT: u8 = 0x08;
    pub(crate) const SET_FEATURES: u8 = 0x09;
    pub(crate) const GET_FEATURES: u8 = 0x0a;
    pub(crate) const ASYNCHRONOUS_EVENT_REQUEST: u8 = 0x0c;
    pub(crate) const NAMESPACE_MANAGEMENT: u8 = 0x0d;
    pub(crate) const NAMESPACE_ATTACHMENT: u8 = 0x15;
    pub(crate) const DIRECTIVE_RECEIVE: u8 = 0x1a;
    pub(crate) const DOORBELL_BUFFER_CONFIG: u8 = 0x7c;
    pub(crate) const FORMAT_NVM: u8 = 0x80;
}

pub(crate) mod io {
    pub(crate) const FLUSH: u8 = 0x00;
    pub(crate) const WRITE: u8 = 0x01;
    pub(crate) const READ: u8 = 0x02;
    pub(crate) const WRITE_UNCORRECTABLE: u8 = 0x04;
    pub(crate) const COMPARE: u8 = 0x05;
    pub(crate) const WRITE_ZEROES: u8 = 0x08;
    pub(crate) const DATASET_MANAGEMENT: u8 = 0x09;
    pub(crate) const VERIFY: u8 = 0x0c;
    pub(crate) const MANAGEMENT_RECEIVE: u8 = 0x12;
    pub(crate) const ZONE_MANAGEMENT_SEND: u8 = 0x79;
    pub(crate) const ZONE_MANAGEMENT_RECEIVE: u8 = 0x7a;
    pub(crate) const ZONE_APPEND: u8 = 0x7d;
}

/// §5.21.1.
pub(crate) mod feature {
    pub(crate) const POWER_MANAGEMENT: u8 = 0x02;
    pub(crate) const VOLATILE_WRITE_CACHE: u8 = 0x06;
    pub(crate) const NUMBER_OF_QUEUES: u8 = 0x07;
    pub(crate) const AUTONOMOUS_POWER_STATES: u8 = 0x0c;
    pub(crate) const HOST_MEMORY_BUFFER: u8 = 0x0d;
    pub(crate) const HOST_BEHAVIOR: u8 = 0x16;
}

const HEALTH_LOG: u16 = 0x02;
pub(crate) const EFFECTS_LOG: u8 = 0x05;
const PHYSICALLY_CONTIGUOUS: u32 = 1 << 0;
/// Round robin should ignore it, but some drives take the default of 0 as urgent.
const MEDIUM_PRIORITY: u32 = 0b10 << 1;
const DEALLOCATE: u32 = 1 << 2;
const INTERRUPTS_ENABLED: u32 = 1 << 1;

/// A submission queue entry (§4.2).
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub(crate) struct Command {
    pub(crate) opcode: u8,
    /// In the top two bits: whether `dptr` is two PRP entries or an SGL descriptor.
    pub(crate) psdt: u8,
    pub(crate) cid: u16,
    pub(crate) nsid: u32,
    pub(crate) cdw2: u32,
    pub(crate) cdw3: u32,
    pub(crate) mptr: u64,
    pub(crate) dptr: [u64; 2],
    pub(crate) cdw10: u32,
    pub(crate) cdw11: u32,
    pub(crate) cdw12: u32,
    pub(crate) cdw13: u32,
    pub(crate) cdw14: u32,
    pub(crate) cdw15: u32,
}

/// The same entry as a command on blocks, such as Read (§6.9) or Write (§6.15), names its fields.
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub(crate) struct BlockCommand {
    pub(crate) opcode: u8,
    pub(crate) psdt: u8,
    pub(crate) cid: u16,
    pub(crate) nsid: u32,
    pub(crate) cdw2: u32,
    /// The bits of `ilbrt` above 32.
    pub(crate) ilbrt_upper: u32,
    pub(crate) mptr: u64,
    pub(crate) dptr: [u64; 2],
    /// The first block.
    pub(crate) slba: u64,
    /// The number of blocks, less one.
    pub(crate) nlb: u16,
    pub(crate) control: Control,
    pub(crate) dsm: u16,
    /// The placement identifier.
    pub(crate) dspec: u16,
    /// The first block's reference tag.
    pub(crate) ilbrt: u32,
    /// The application tag, and its mask.
    pub(crate) lbat: u16,
    pub(crate) lbatm: u16,
}

/// The upper half of a [`BlockCommand`]'s dword 12.
#[bitfield(u16)]
#[derive(PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub(crate) struct Control {
    #[bits(4)]
    __: u8,
    /// The directive's type, which says what `dspec` is.
    #[bits(4)]
    pub(crate) dtype: u8,
    __: bool,
    /// In Write Zeroes, the blocks are deallocated (DEAC). In Zone Append, the reference tags count
    /// from the zone's start, and the drive corrects them (PIREMAP).
    pub(crate) deac_or_piremap: bool,
    pub(crate) prchk_reference_tag: bool,
    pub(crate) prchk_application_tag: bool,
    pub(crate) prchk_guard: bool,
    /// The drive makes the protection information.
    pub(crate) pract: bool,
    /// Force Unit Access.
    pub(crate) fua: bool,
    __: bool,
}

impl Control {
    pub(crate) const DATA_PLACEMENT: u8 = 2;
}

impl BlockCommand {
    /// What `nlb` can count.
    pub(crate) const MOST_BLOCKS: u64 = 1 << 16;

    pub(crate) fn blocks(&self) -> u64 {
        u64::from(self.nlb) + 1
    }
}

impl Command {
    pub(crate) const SHIFT: u8 = 6;

    #[inline]
    pub(crate) fn new(opcode: u8, nsid: u32, dptr: [u64; 2], cdw10: u32, cdw11: u32) -> Self {
        Self { opcode, nsid, dptr, cdw10, cdw11, ..Self::new_zeroed() }
    }

    pub(crate) fn on_blocks(&self) -> &BlockCommand {
        zerocopy::transmute_ref!(self)
    }

    /// §6.8.
    #[inline]
    pub(crate) fn flush(nsid: u32) -> Self {
        Self::new(io::FLUSH, nsid, [0, 0], 0, 0)
    }

    /// Deallocates the `count` [`BlockRange`]s at `ranges` (§6.7). Some drives fetch a whole page
    /// of ranges whatever their number, and so read on into `any_page`.
    #[inline]
    pub(crate) fn deallocate(nsid: u32, [ranges, any_page]: [u64; 2], count: u32) -> Self {
        let second = if ranges & 0xfff == 0 { 0 } else { any_page };
        Self::new(io::DATASET_MANAGEMENT, nsid, [ranges, second], count - 1, DEALLOCATE)
    }

    /// §5.15.
    pub(crate) fn identify(structure: u8, command_set: u8, nsid: u32, page: u64) -> Self {
        Self::new(admin::IDENTIFY, nsid, [page, 0], structure.into(), u32::from(command_set) << 24)
    }

    /// Asks for as many I/O queues as there are (§5.21.1.7).
    pub(crate) fn request_all_queues() -> Self {
        Self::set_feature(feature::NUMBER_OF_QUEUES, halves(0xfffe, 0xfffe), 0)
    }

    /// §5.21. Some features have their data in `page`.
    pub(crate) fn set_feature(feature: u8, value: u32, page: u64) -> Self {
        Self::new(admin::SET_FEATURES, 0, [page, 0], feature.into(), value)
    }

    /// §5.13. Some features put data in `page`.
    pub(crate) fn get_feature(feature: u8, page: u64) -> Self {
        Self::new(admin::GET_FEATURES, 0, [page, 0], feature.into(), 0)
    }

    /// Gives the controller `pages` of memory, in the `count` [`MemoryRange`]s at `list` (§5.21.1.13).
    pub(crate) fn give_host_memory(pages: u32, list: u64, count: u32) -> Self {
        let enable = Self::set_feature(feature::HOST_MEMORY_BUFFER, 1, 0);
        let [cdw13, cdw14]: [u32; 2] = transmute!(list);
        Self { cdw12: pages, cdw13, cdw14, cdw15: count, ..enable }
    }

    /// The whole controller's SMART / Health Information (§5.14.1.2).
    pub(crate) fn get_health_log(page: u64) -> Self {
        const LAST_DWORD: u16 = 512 / 4 - 1;
        Self::new(admin::GET_LOG_PAGE, u32::MAX, [page, 0], halves(HEALTH_LOG, LAST_DWORD), 0)
    }

    /// The page that says which commands of a command set there are (§5.14.1.5).
    pub(crate) fn get_effects_log(command_set: u8, page: u64) -> Self {
        const LAST_DWORD: u16 = 4096 / 4 - 1;
        let log = halves(EFFECTS_LOG.into(), LAST_DWORD);
        let command = Self::new(admin::GET_LOG_PAGE, 0, [page, 0], log, 0);
        Self { cdw14: u32::from(command_set) << 24, ..command }
    }

    /// A queue that raises the interrupt `vector`, or none (§5.3).
    pub(crate) fn create_completion_queue(
        queue: u16,
        entries: u16,
        ring: u64,
        vector: Option<u16>,
    ) -> Self {
        let size = halves(queue, entries - 1);
        let interrupt = vector.map_or(0, |vector| halves(0, vector) | INTERRUPTS_ENABLED);
        Self::new(
            admin::CREATE_COMPLETION_QUEUE,
            0,
            [ring, 0],
            size,
            interrupt | PHYSICALLY_CONTIGUOUS,
        )
    }

    /// A queue that completes into the completion queue of the same number (§5.4).
    pub(crate) fn create_submission_queue(queue: u16, entries: u16, ring: u64) -> Self {
        let (size, pairing) = (halves(queue, entries - 1), halves(0, queue));
        Self::new(
            admin::CREATE_SUBMISSION_QUEUE,
            0,
            [ring, 0],
            size,
            pairing | PHYSICALLY_CONTIGUOUS | MEDIUM_PRIORITY,
        )
    }

    /// §5.5.
    pub(crate) fn delete_completion_queue(queue: u16) -> Self {
        Self::new(admin::DELETE_COMPLETION_QUEUE, 0, [0, 0], queue.into(), 0)
    }

    /// §5.6.
    pub(crate) fn delete_submission_queue(queue: u16) -> Self {
        Self::new(admin::DELETE_SUBMISSION_QUEUE, 0, [0, 0], queue.into(), 0)
    }

    /// §5.1.
    pub(crate) fn abort(queue: u16, id: u16) -> Self {
        Self::new(admin::ABORT, 0, [0, 0], halves(queue, id), 0)
    }

    /// §5.7.
    pub(crate) fn set_shadow_doorbells(doorbells: u64, event_indexes: u64) -> Self {
        Self::new(admin::DOORBELL_BUFFER_CONFIG, 0, [doorbells, event_indexes], 0, 0)
    }
}

fn halves(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

/// A range of the Dataset Management command.
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(crate) struct BlockRange {
    pub(crate) attributes: u32,
    pub(crate) blocks: u32,
    pub(crate) first: u64,
}

/// A piece of the host memory buffer.
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(crate) struct MemoryRange {
    pub(crate) address: u64,
    /// The upper half is reserved.
    pub(crate) pages: u64,
}

/// Where a completion queue entry has what we read of it.
pub(crate) mod completion {
    pub(crate) const SHIFT: u8 = 4;
    pub(crate) const DWORDS: usize = 4;
    /// A few commands have a second dword of it.
    pub(crate) const RESULT: usize = 0;
    pub(crate) const STATUS: usize = 3;
}

/// A completion's last dword: all that the I/O path needs, in one load.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(crate) struct StatusDword(pub(crate) u32);

impl StatusDword {
    pub(crate) const PHASE: u32 = 1 << 16;
    const STATUS_SHIFT: u32 = 17;
    const STATUS: u32 = 0x7ff << Self::STATUS_SHIFT;
    const DELAY_SHIFT: u32 = 28;
    const DO_NOT_RETRY: u32 = 1 << 31;

    /// `retry` is as [`retry_delay`](Self::retry_delay) returns it.
    pub(crate) fn new(id: u16, status: Status, retry: Option<u8>) -> Self {
        let retry = retry.map_or(Self::DO_NOT_RETRY, |delay| u32::from(delay) << Self::DELAY_SHIFT);
        let retry = if status == Status::SUCCESS { 0 } else { retry };
        Self(u32::from(id) | u32::from(status.0) << Self::STATUS_SHIFT | retry)
    }

    /// If the command may succeed when sent again: which of the controller's three delays must pass
    /// first, or 0 for none (§4.6.1).
    pub(crate) fn retry_delay(self) -> Option<u8> {
        (self.0 & Self::DO_NOT_RETRY == 0).then_some((self.0 >> Self::DELAY_SHIFT & 3) as u8)
    }

    #[inline]
    pub(crate) fn id(self) -> u16 {
        (self.0 & 0xffff) as u16
    }

    /// `phase` is 0 or [`Self::PHASE`].
    #[inline]
    pub(crate) fn has_phase(self, phase: u32) -> bool {
        (self.0 ^ phase) & Self::PHASE == 0
    }

    /// The identifier, if this has `phase` and reports success: both in one comparison.
    #[inline]
    pub(crate) fn successful_id(self, phase: u32) -> Option<u16> {
        u16::try_from(self.0 ^ phase).ok()
    }

    #[inline]
    pub(crate) fn is_success(self) -> bool {
        self.0 & Self::STATUS == 0
    }

    pub(crate) fn status(self) -> Status {
        Status(((self.0 >> Self::STATUS_SHIFT) & 0x7ff) as u16)
    }
}

const _: () = assert!(size_of::<Command>() == 1 << Command::SHIFT);
const _: () = assert!(size_of::<[u32; completion::DWORDS]>() == 1 << completion::SHIFT);
