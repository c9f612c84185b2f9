//! The controller's registers (§3.1).

use bitfield_struct::bitfield;

pub(crate) const CAPABILITIES: usize = 0x00;
pub(crate) const VERSION: usize = 0x08;
pub(crate) const CONFIGURATION: usize = 0x14;
pub(crate) const STATUS: usize = 0x1c;
pub(crate) const ADMIN_QUEUE_SIZES: usize = 0x24;
pub(crate) const ADMIN_SUBMISSION_QUEUE: usize = 0x28;
pub(crate) const ADMIN_COMPLETION_QUEUE: usize = 0x30;
pub(crate) const READY_TIMEOUTS: usize = 0x68;
pub(crate) const DOORBELLS: usize = 0x1000;

/// The version register's value for NVMe `major.minor`.
pub(crate) const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor << 8
}

/// CAP (§3.1.1).
#[bitfield(u64)]
pub(crate) struct Capabilities {
    /// The largest queue, less one.
    pub(crate) last_queue_entry: u16,
    __: u8,
    /// The longest wait for the ready bit, in units of 500 ms.
    pub(crate) timeout: u8,
    #[bits(4)]
    pub(crate) doorbell_stride: u8,
    __: bool,
    pub(crate) nvm_command_set: bool,
    #[bits(5)]
    __: u8,
    pub(crate) io_command_sets: bool,
    #[bits(4)]
    __: u8,
    /// The smallest memory page is `4096 << this`.
    #[bits(4)]
    pub(crate) smallest_page: u8,
    #[bits(7)]
    __: u8,
    /// CRMS.CRWMS, from NVMe 2.0: the CRTO register is there.
    pub(crate) has_ready_timeouts: bool,
    #[bits(4)]
    __: u8,
}

/// One of the two queues of a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Submission,
    Completion,
}

impl Capabilities {
    /// How far a queue's doorbell lies from the first, in the registers and in their shadow alike
    /// (§3.1.24).
    pub(crate) fn doorbell_offset(self, queue: u16, side: Side) -> usize {
        (2 * usize::from(queue) + side as usize) << (2 + self.doorbell_stride())
    }
}

/// CC (§3.1.5).
#[bitfield(u32)]
pub(crate) struct Configuration {
    pub(crate) enable: bool,
    #[bits(3)]
    __: u8,
    #[bits(3)]
    pub(crate) command_sets: u8,
    /// The page size and arbitration, which stay 0: 4 KiB and round robin.
    #[bits(7)]
    __: u8,
    #[bits(2)]
    pub(crate) shutdown: u8,
    #[bits(4)]
    pub(crate) submission_entry_shift: u8,
    #[bits(4)]
    pub(crate) completion_entry_shift: u8,
    __: u8,
}

impl Configuration {
    pub(crate) const NVM_COMMAND_SET: u8 = 0b000;
    pub(crate) const ALL_COMMAND_SETS: u8 = 0b110;
    pub(crate) const NORMAL_SHUTDOWN: u8 = 0b01;
}

/// CSTS (§3.1.6).
#[bitfield(u32)]
pub(crate) struct ControllerStatus {
    pub(crate) ready: bool,
    pub(crate) fatal: bool,
    #[bits(2)]
    pub(crate) shutdown: u8,
    #[bits(28)]
    __: u32,
}

impl ControllerStatus {
    pub(crate) const SHUTDOWN_COMPLETE: u8 = 0b10;

    /// A device that does not answer reads as all ones.
    pub(crate) fn is_absent(self) -> bool {
        self.into_bits() == u32::MAX
    }
}
