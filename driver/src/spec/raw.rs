//! A command that the library's user makes up.

use std::time::Duration;

use super::command::{Command, admin, feature, io};
use super::{Format, Nsid, PAGE};

/// A command of your own, for [`Controller::admin_command`](crate::Controller::admin_command) and
/// [`Namespace::io_command`](crate::Namespace::io_command). The driver adds its identifier and the
/// addresses of its buffers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawCommand {
    /// Its two low bits say which way data moves.
    pub opcode: u8,
    /// For an admin command. An I/O command goes to the namespace that it is sent through.
    pub nsid: u32,
    /// Command dwords 2 and 3.
    pub low_dwords: [u32; 2],
    /// Command dwords 10 to 15.
    pub dwords: [u32; 6],
    /// Its deadline, in place of the controller's. If it passes, the controller is given up.
    pub timeout: Option<Duration>,
}

impl RawCommand {
    /// `dwords` are command dwords 10 to 15.
    pub fn new(opcode: u8, nsid: u32, dwords: [u32; 6]) -> Self {
        Self { opcode, nsid, dwords, ..Self::default() }
    }

    /// Identify, for the 4096 bytes of `structure` (CNS).
    pub fn identify(structure: u8, nsid: Option<Nsid>) -> Self {
        Self::new(admin::IDENTIFY, nsid.map_or(0, Nsid::get), [structure.into(), 0, 0, 0, 0, 0])
    }

    /// Get Log Page, for the first `len` bytes of a namespace's log, or else the whole controller's.
    pub fn log_page(log: u8, nsid: Option<Nsid>, len: u32) -> Self {
        let last = len.div_ceil(4).saturating_sub(1);
        let dwords = [u32::from(log) | last << 16, last >> 16, 0, 0, 0, 0];
        Self::new(admin::GET_LOG_PAGE, nsid.map_or(u32::MAX, Nsid::get), dwords)
    }

    /// Get Features, for the current value.
    pub fn get_feature(feature: u8) -> Self {
        Self::new(admin::GET_FEATURES, 0, [feature.into(), 0, 0, 0, 0, 0])
    }

    /// Set Features, until the next reset.
    pub fn set_feature(feature: u8, value: u32) -> Self {
        Self::new(admin::SET_FEATURES, 0, [feature.into(), value, 0, 0, 0, 0])
    }

    /// An I/O command whose dwords 10 and 11 are a block's number.
    pub(crate) fn at_block(opcode: u8, block: u64, cdw12: u32, cdw13: u32) -> Self {
        let [low, high]: [u32; 2] = zerocopy::transmute!(block);
        Self::new(opcode, 0, [low, high, cdw12, cdw13, 0, 0])
    }

    pub(crate) fn encode(&self, dptr: [u64; 2], mptr: u64) -> Command {
        let ([cdw2, cdw3], [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15]) =
            (self.low_dwords, self.dwords);
        let command = Command::new(self.opcode, self.nsid, dptr, cdw10, cdw11);
        Command { cdw2, cdw3, mptr, cdw12, cdw13, cdw14, cdw15, ..command }
    }

    /// Why it must not be sent as an admin command, if it would pull the ground from under the driver.
    pub(crate) fn admin_hazard(&self) -> Option<&'static str> {
        let own_features =
            [feature::NUMBER_OF_QUEUES, feature::HOST_MEMORY_BUFFER, feature::HOST_BEHAVIOR];
        match self.opcode {
            admin::DELETE_SUBMISSION_QUEUE
            | admin::CREATE_SUBMISSION_QUEUE
            | admin::DELETE_COMPLETION_QUEUE
            | admin::CREATE_COMPLETION_QUEUE
            | admin::DOORBELL_BUFFER_CONFIG => Some("the queues are the driver's.\nOpen a queue"),
            admin::SET_FEATURES if own_features.contains(&self.dwords[0].to_le_bytes()[0]) => {
                Some("the driver relies on that feature.\nLeave it as it is")
            }
            admin::ASYNCHRONOUS_EVENT_REQUEST => Some("it may never complete.\nRead the log pages"),
            admin::FORMAT_NVM | admin::NAMESPACE_MANAGEMENT | admin::NAMESPACE_ATTACHMENT => Some(
                "it would change the blocks under the namespaces in use.\n\
                 Send it through the kernel's driver",
            ),
            _ => None,
        }
    }

    /// The bytes that it moves as an admin command, if the specification says. A feature's data
    /// counts as none: it fits the page that every command has.
    pub(crate) fn admin_transfer(&self) -> Option<u64> {
        let [cdw10, cdw11, ..] = self.dwords.map(u64::from);
        let is_standard_feature = cdw10 & 0xff < 0xc0;
        match self.opcode {
            admin::IDENTIFY => Some(PAGE as u64),
            admin::GET_LOG_PAGE => Some(4 * ((cdw10 >> 16 | (cdw11 & 0xffff) << 16) + 1)),
            admin::DIRECTIVE_RECEIVE => Some(4 * (cdw10 + 1)),
            admin::GET_FEATURES | admin::SET_FEATURES if is_standard_feature => Some(0),
            opcode => (opcode & 0b11 == 0).then_some(0),
        }
    }

    /// The same for an I/O command's data and its metadata.
    pub(crate) fn io_transfer(&self, format: &Format) -> Option<[u64; 2]> {
        let [cdw10, cdw11, cdw12, cdw13, ..] = self.dwords.map(u64::from);
        let command = *self.encode([0; 2], 0).on_blocks();
        let by_drive = command.control.pract();
        let sizes = [format.buffer_block_size(by_drive), format.separate_metadata_size(by_drive)];
        match self.opcode {
            io::READ | io::WRITE | io::COMPARE | io::ZONE_APPEND => {
                Some(sizes.map(|size| size as u64 * command.blocks()))
            }
            io::DATASET_MANAGEMENT => Some([16 * ((cdw10 & 0xff) + 1), 0]),
            io::MANAGEMENT_RECEIVE => Some([4 * (cdw11 + 1), 0]),
            io::ZONE_MANAGEMENT_RECEIVE => Some([4 * (cdw12 + 1), 0]),
            // Only a zone's descriptor extension is data.
            io::ZONE_MANAGEMENT_SEND if cdw13 & 0xff != 0x10 => Some([0, 0]),
            opcode => (opcode & 0b11 == 0).then_some([0, 0]),
        }
    }
}
