//! Admin commands to a drive that another driver has, such as the kernel's.

use std::time::Duration;

use zerocopy::FromBytes;

use crate::spec::command::{Command, admin, feature, io};
use crate::spec::identify::{
    ControllerData, IdentifyData, NVM_COMMAND_SET, effects_offset, offset, optional, structure,
};
use crate::spec::{Format, Health, Nsid, PAGE, RawCommand};

/// A drive may erase all of its flash before it answers.
const FORMAT_LIMIT: Duration = Duration::from_secs(3600);
const LPA_EFFECTS_LOG: u8 = 1 << 1;
const OACS_FORMAT_NVM: u8 = 1 << 1;
/// A format, or its erasing, applies to all namespaces.
const FNA_ALL_NAMESPACES: u8 = 0b11;

type SendCommand<'a> = dyn Fn(&RawCommand, &mut [u8]) -> Option<u32> + 'a;

/// The other driver's admin queue. Whatever the drive does not answer is `None`.
pub struct Inquiry<'a>(Box<SendCommand<'a>>);

fn raw(command: Command) -> RawCommand {
    let Command { opcode, nsid, cdw10, cdw11, cdw12, cdw13, cdw14, cdw15, .. } = command;
    RawCommand::new(opcode, nsid, [cdw10, cdw11, cdw12, cdw13, cdw14, cdw15])
}

impl<'a> Inquiry<'a> {
    /// `send` returns a command's result if it succeeds. Its buffer holds all that the command moves.
    pub fn through(send: impl Fn(&RawCommand, &mut [u8]) -> Option<u32> + 'a) -> Self {
        Self(Box::new(send))
    }

    fn read<const LEN: usize>(&self, command: Command) -> Option<[u8; LEN]> {
        let mut data = [0; LEN];
        (self.0)(&raw(command), &mut data).map(|_| data)
    }

    fn identify(&self, structure: u8, nsid: u32) -> Option<IdentifyData> {
        self.read(Command::identify(structure, NVM_COMMAND_SET, nsid, 0))
    }

    fn controller(&self) -> Option<ControllerData> {
        ControllerData::decode(&self.identify(structure::CONTROLLER, 0)?).ok()
    }

    /// The Identify data of the drive, and of one of its namespaces.
    pub fn identify_data(&self, nsid: u32) -> Option<[[u8; PAGE]; 2]> {
        Some([self.identify(structure::CONTROLLER, 0)?, self.identify(structure::NAMESPACE, nsid)?])
    }

    /// Its health log.
    pub fn health(&self) -> Option<Health> {
        self.read(Command::get_health_log(0)).map(|log| Health::decode(&log))
    }

    /// The drive's own settings that its figures depend on, in words.
    pub fn settings(&self) -> Vec<String> {
        let Some(controller) = self.controller() else { return Vec::new() };
        // A drive logs a question about a feature that it lacks as an error.
        let read = |is_there: bool, feature, data: &mut [u8]| {
            is_there.then(|| (self.0)(&raw(Command::get_feature(feature, 0)), data))?
        };
        let is_on = |value: u32| value & 1 != 0;
        let switch = |name, value| format!("{name} {}", if is_on(value) { "on" } else { "off" });
        let cache = read(controller.has_write_cache, feature::VOLATILE_WRITE_CACHE, &mut []);
        let has_apst = controller.has_autonomous_power_states;
        let apst = read(has_apst, feature::AUTONOMOUS_POWER_STATES, &mut [0; 256]);
        // Under APST the state is only that of this moment.
        let power = read(!apst.is_some_and(is_on), feature::POWER_MANAGEMENT, &mut []);
        let settings = [
            cache.map(|value| switch("write cache", value)),
            power.map(|value| format!("power state {}", value & 0x1f)),
            apst.map(|value| switch("APST", value)),
        ];
        settings.into_iter().flatten().collect()
    }

    /// The optional commands and mechanisms that a job can ask for, and that the drive has.
    pub fn features(&self) -> Option<Vec<String>> {
        let page = self.identify(structure::CONTROLLER, 0)?;
        let controller = ControllerData::decode(&page).ok()?;
        let effects = (page[offset::LPA] & LPA_EFFECTS_LOG != 0)
            .then(|| self.read::<PAGE>(Command::get_effects_log(NVM_COMMAND_SET, 0)));
        let effects = effects.flatten().unwrap_or([0; PAGE]);
        let lists = |command| controller.optional_commands & command != 0;
        // A command that the log of effects lists is there too.
        let has = |command, opcode| lists(command) || effects[effects_offset(opcode)] & 1 != 0;
        let features = [
            (lists(optional::DATASET_MANAGEMENT), "trim"),
            (has(optional::WRITE_ZEROES, io::WRITE_ZEROES), "zeroes"),
            (has(optional::WRITE_UNCORRECTABLE, io::WRITE_UNCORRECTABLE), "uncor"),
            (has(optional::VERIFY, io::VERIFY), "verify"),
            (lists(optional::COMPARE), "compare"),
            (controller.has_sgls, "SGL"),
            (controller.has_placement, "FDP"),
        ];
        Some(features.into_iter().filter(|it| it.0).map(|(_, name)| name.into()).collect())
    }

    /// A namespace's format, and its number of blocks.
    pub fn format(&self, nsid: u32) -> Option<(Format, u64)> {
        let own = self.identify(structure::NAMESPACE, nsid)?;
        let has_extended_formats = self.controller().is_some_and(|it| it.has_extended_formats);
        let nvm =
            has_extended_formats.then(|| self.identify(structure::COMMAND_SET_NAMESPACE, nsid));
        let (blocks, _) = u64::read_from_prefix(&own[offset::NSZE..]).ok()?;
        Some((Format::decode(&own, nvm.flatten().as_ref())?, blocks))
    }

    /// Erases one namespace with Format NVM, in the format that it has. False if the drive cannot do
    /// that, or would erase other namespaces with it.
    pub fn erase(&self, nsid: Nsid) -> bool {
        let identified = self.identify_data(nsid.get());
        let cdw10 = identified.and_then(|[controller, own]| same_format(&controller, &own));
        cdw10.is_some_and(|cdw10| {
            let mut command = raw(Command::new(admin::FORMAT_NVM, nsid.get(), [0, 0], cdw10, 0));
            command.timeout = Some(FORMAT_LIMIT);
            (self.0)(&command, &mut []).is_some()
        })
    }
}

/// Dword 10 of a Format NVM (§5.23) that erases the namespace alone, and keeps its format.
fn same_format(controller: &IdentifyData, namespace: &IdentifyData) -> Option<u32> {
    const USER_DATA_ERASE: u32 = 1 << 9;
    let [flbas, dps] = [offset::FLBAS, offset::DPS].map(|at| u32::from(namespace[at]));
    let is_alone = controller[offset::NN..].starts_with(&1u32.to_le_bytes());
    let reaches_others = controller[offset::FNA] & FNA_ALL_NAMESPACES != 0 && !is_alone;
    let format = flbas & 0x1f | (dps & 0xf) << 5 | (flbas >> 5 & 0b11) << 12;
    let can_format = controller[offset::OACS] & OACS_FORMAT_NVM != 0;
    (can_format && !reaches_others).then_some(format | USER_DATA_ERASE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_keeps_the_namespaces_layout_and_is_not_sent_if_it_could_reach_another() {
        let cdw10 = |oacs, namespaces, fna| {
            let (mut controller, mut namespace) = ([0; 4096], [0; 4096]);
            (controller[256], controller[516], controller[524]) = (oacs, namespaces, fna);
            // Format 0x13 with extended blocks, and type 2 protection at the metadata's start.
            (namespace[26], namespace[29]) = (0b011_0011, 0b1010);
            same_format(&controller, &namespace)
        };
        let kept = Some(1 << 12 | 1 << 9 | 1 << 8 | 2 << 5 | 1 << 4 | 3);
        assert_eq!([cdw10(2, 8, 0), cdw10(2, 8, 4), cdw10(2, 1, 3)], [kept; 3]);
        assert_eq!([cdw10(2, 2, 1), cdw10(2, 2, 2), cdw10(1, 1, 0)], [None; 3]);
    }
}
