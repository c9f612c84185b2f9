//! Submission and completion queue entries (§4.2, §4.6), and the commands that we send.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Lba, Nsid, Status, sgl};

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

/// The bits of dword 12 in a command on blocks, beside those for protection information.
pub(crate) mod control {
    /// The directive's type. Dword 13's upper half then says where the data is to go.
    pub(crate) const PLACEMENT: u32 = 2 << 20;
    /// In Write Zeroes.
    pub(crate) const DEALLOCATE: u32 = 1 << 25;
    /// In Zone Append: the reference tags count from the zone's start, and the drive corrects them.
    pub(crate) const REMAP_REFERENCE_TAGS: u32 = 1 << 25;
    pub(crate) const FORCE_UNIT_ACCESS: u32 = 1 << 30;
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

/// A submission queue entry.
#[repr(C)]
#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub(crate) struct Command {
    /// The opcode, the identifier and the namespace.
    pub(crate) header: u64,
    /// Command dwords 2 and 3.
    pub(crate) low_dwords: u64,
    pub(crate) metadata: u64,
    /// Or an SGL descriptor.
    pub(crate) prp: [u64; 2],
    /// Command dwords 10 to 15, in pairs.
    pub(crate) operands: [u64; 3],
}

impl Command {
    pub(crate) const SHIFT: u8 = 6;

    pub(crate) const QWORDS: usize = 8;
    /// The quadwords that a command on plain blocks uses. In a ring of those the others stay zero.
    pub(crate) const PLAIN_QWORDS: [usize; 5] = [0, 3, 4, 5, 6];
    /// Where the header has the identifier.
    pub(crate) const ID_SHIFT: u32 = 16;

    /// For a command that has none yet.
    #[inline]
    pub(crate) fn with_id(self, id: u16) -> Self {
        Self { header: self.header | u64::from(id) << Self::ID_SHIFT, ..self }
    }

    pub(crate) fn opcode(&self) -> u8 {
        self.header.to_le_bytes()[0]
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> u16 {
        (self.header >> Self::ID_SHIFT & 0xffff) as u16
    }

    pub(crate) fn nsid(&self) -> u32 {
        (self.header >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn from_parts(header: u64, prp: [u64; 2], [first, second]: [u64; 2]) -> Self {
        Self { header, low_dwords: 0, metadata: 0, prp, operands: [first, second, 0] }
    }

    #[inline]
    fn new(opcode: u8, nsid: u32, prp: [u64; 2], dword10: u32, dword11: u32) -> Self {
        let operands = [u64::from(dword10) | u64::from(dword11) << 32, 0];
        Self::from_parts(u64::from(opcode) | u64::from(nsid) << 32, prp, operands)
    }

    /// §6.8.
    pub(crate) fn flush(nsid: Nsid) -> Self {
        Self::new(io::FLUSH, nsid.get(), [0, 0], 0, 0)
    }

    /// Deallocates the `count` [`BlockRange`]s at `ranges` (§6.7). Some drives fetch a whole page
    /// of ranges whatever their number, and so read on into `any_page`.
    pub(crate) fn deallocate(nsid: Nsid, [ranges, any_page]: [u64; 2], count: u32) -> Self {
        let second = if ranges & 0xfff == 0 { 0 } else { any_page };
        Self::new(io::DATASET_MANAGEMENT, nsid.get(), [ranges, second], count - 1, DEALLOCATE)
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
        let mut command = Self::set_feature(feature::HOST_MEMORY_BUFFER, 1, 0);
        command.operands[1] = u64::from(pages) | list << 32;
        command.operands[2] = list >> 32 | u64::from(count) << 32;
        command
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
        let mut command = Self::new(admin::GET_LOG_PAGE, 0, [page, 0], log, 0);
        command.operands[2] = u64::from(command_set) << 24;
        command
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

/// All of a command on blocks, such as a read or write, but those and its buffer (§6.9, §6.15).
#[derive(Debug, Clone, Copy)]
pub(crate) struct TransferTemplate {
    header: u64,
    /// Dwords 12 and 13 for no blocks at all. They count from 0, so adding the blocks completes them.
    control: u64,
}

impl TransferTemplate {
    /// `control` has the flags of dword 12.
    pub(crate) fn new(opcode: u8, nsid: Nsid, control: u32, has_sgl: bool) -> Self {
        let header = Command::new(opcode, nsid.get(), [0, 0], 0, 0).header;
        Self {
            header: if has_sgl { header | sgl::IN_USE } else { header },
            control: u64::from(control).wrapping_sub(1),
        }
    }

    /// For 1 to 65536 blocks.
    #[inline(always)]
    pub(crate) fn command(&self, at: Lba, blocks: u64, prp: [u64; 2]) -> Command {
        Command::from_parts(self.header, prp, [at.0, self.control.wrapping_add(blocks)])
    }

    /// The first block and the number of blocks, from the operands of a read or write.
    pub(crate) fn blocks_of([first, control]: [u64; 2]) -> (Lba, u64) {
        (Lba(first), (control & 0xffff) + 1)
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
