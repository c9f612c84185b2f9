//! Status codes (§4.6.1).

use std::fmt;

/// Why a command failed. Shown in the specification's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status(pub(super) u16);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0x000);
    pub(crate) const INVALID_OPCODE: Self = Self(0x001);
    pub(crate) const INVALID_FIELD: Self = Self(0x002);
    pub(crate) const DATA_TRANSFER_ERROR: Self = Self(0x004);
    pub(crate) const ABORT_REQUESTED: Self = Self(0x007);
    pub(crate) const INVALID_NAMESPACE: Self = Self(0x00b);
    pub(crate) const COMMAND_INTERRUPTED: Self = Self(0x021);
    pub(crate) const LBA_OUT_OF_RANGE: Self = Self(0x080);
    pub(crate) const NAMESPACE_NOT_READY: Self = Self(0x082);
    pub(crate) const UNRECOVERED_READ_ERROR: Self = Self(0x281);

    /// The status code type in bits 10:8, and the status code in bits 7:0.
    pub fn code(self) -> u16 {
        self.0
    }

    fn words(self) -> &'static str {
        match self.0 {
            0x000 => "Successful Completion",
            0x001 => "Invalid Command Opcode",
            0x002 => "Invalid Field in Command",
            0x003 => "Command ID Conflict",
            0x004 => "Data Transfer Error",
            0x005 => "Commands Aborted due to Power Loss Notification",
            0x006 => "Internal Error",
            0x007 => "Command Abort Requested",
            0x008 => "Command Aborted due to SQ Deletion",
            0x00b => "Invalid Namespace or Format",
            0x00c => "Command Sequence Error",
            0x013 => "PRP Offset Invalid",
            0x015 => "Operation Denied",
            0x01c => "Sanitize Failed",
            0x01d => "Sanitize In Progress",
            0x020 => "Namespace is Write Protected",
            0x021 => "Command Interrupted",
            0x022 => "Transient Transport Error",
            0x080 => "LBA Out of Range",
            0x081 => "Capacity Exceeded",
            0x082 => "Namespace Not Ready",
            0x083 => "Reservation Conflict",
            0x084 => "Format In Progress",
            0x100 => "Completion Queue Invalid",
            0x101 => "Invalid Queue Identifier",
            0x102 => "Invalid Queue Size",
            0x103 => "Abort Command Limit Exceeded",
            0x10c => "Invalid Queue Deletion",
            0x180 => "Conflicting Attributes",
            0x182 => "Attempted Write to Read Only Range",
            0x280 => "Write Fault",
            0x281 => "Unrecovered Read Error",
            0x282 => "End-to-end Guard Check Error",
            0x283 => "End-to-end Application Tag Check Error",
            0x284 => "End-to-end Reference Tag Check Error",
            0x286 => "Access Denied",
            0x287 => "Deallocated or Unwritten Logical Block",
            code => match code >> 8 {
                0 => "Generic Command Error",
                1 => "Command Specific Error",
                2 => "Media or Data Integrity Error",
                3 => "Path Related Error",
                _ => "Vendor Specific Error",
            },
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (NVMe status {:#05x})", self.words(), self.0)
    }
}
