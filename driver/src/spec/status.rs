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
    pub(crate) const INVALID_PROTECTION_INFORMATION: Self = Self(0x181);
    pub(crate) const ZONE_BOUNDARY_ERROR: Self = Self(0x1b8);
    pub(crate) const ZONE_IS_FULL: Self = Self(0x1b9);
    pub(crate) const ZONE_INVALID_WRITE: Self = Self(0x1bc);
    pub(crate) const TOO_MANY_ACTIVE_ZONES: Self = Self(0x1bd);
    pub(crate) const GUARD_CHECK_ERROR: Self = Self(0x282);
    pub(crate) const APPLICATION_TAG_CHECK_ERROR: Self = Self(0x283);
    pub(crate) const REFERENCE_TAG_CHECK_ERROR: Self = Self(0x284);
    pub(crate) const COMPARE_FAILURE: Self = Self(0x285);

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
            0x00d => "Invalid SGL Segment Descriptor",
            0x00e => "Invalid Number of SGL Descriptors",
            0x00f => "Data SGL Length Invalid",
            0x011 => "SGL Descriptor Type Invalid",
            0x013 => "PRP Offset Invalid",
            0x015 => "Operation Denied",
            0x01c => "Sanitize Failed",
            0x01d => "Sanitize In Progress",
            0x020 => "Namespace is Write Protected",
            0x021 => "Command Interrupted",
            0x022 => "Transient Transport Error",
            0x029 => "FDP Disabled",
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
            0x181 => "Invalid Protection Information",
            0x182 => "Attempted Write to Read Only Range",
            0x1b8 => "Zone Boundary Error",
            0x1b9 => "Zone Is Full",
            0x1ba => "Zone Is Read Only",
            0x1bb => "Zone Is Offline",
            0x1bc => "Zone Invalid Write",
            0x1bd => "Too Many Active Zones",
            0x1be => "Too Many Open Zones",
            0x1bf => "Invalid Zone State Transition",
            0x280 => "Write Fault",
            0x281 => "Unrecovered Read Error",
            0x282 => "End-to-end Guard Check Error",
            0x283 => "End-to-end Application Tag Check Error",
            0x284 => "End-to-end Reference Tag Check Error",
            0x285 => "Compare Failure",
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
