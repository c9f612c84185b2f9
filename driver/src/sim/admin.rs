//! The simulated controller's admin commands.

use zerocopy::{FromZeros, IntoBytes};

use super::Fault;
use super::medium::{BLOCK_SHIFTS, Layout};
use super::queue::SimulatedQueue;
use super::state::State;
use crate::spec::command::{Command, EFFECTS_LOG, MemoryRange, admin, feature, io};
use crate::spec::identify::{
    COMMAND_SET_DESCRIPTOR, CTRATT_EXTENDED_FORMATS, CTRATT_PLACEMENT, IdentifyData,
    OACS_DOORBELL_BUFFER_CONFIG, ZONED_COMMAND_SET, effects_offset, offset, optional, structure,
};
use crate::spec::registers::version;
use crate::spec::{Format, PAGE, Status, health, zones};

impl State {
    pub(super) fn run_admin(&mut self, command: &Command) {
        let outcome = self.admin_outcome(command);
        self.error_log_entries = self.error_log_entries.saturating_add(outcome.is_err().into());
        self.complete(0, command.cid, outcome);
    }

    fn admin_outcome(&mut self, command: &Command) -> Result<u32, Status> {
        let [low, high, flags, vector]: [u16; 4] =
            zerocopy::transmute!([command.cdw10, command.cdw11]);
        let is_io_queue = (1..=self.options.queue_pairs).contains(&low);
        let done = match command.opcode {
            admin::IDENTIFY => {
                let ([structure, ..], [.., command_set]) =
                    (low.to_le_bytes(), vector.to_le_bytes());
                let page = self.identify(structure, command_set, command.nsid)?;
                self.iommu.write(command.dptr[0], &page).map(drop)
            }
            admin::SET_FEATURES => {
                return self
                    .set_feature(low.to_le_bytes()[0], command)
                    .ok_or(Status::INVALID_FIELD);
            }
            admin::GET_FEATURES if low == u16::from(feature::POWER_MANAGEMENT) => Some(()),
            admin::GET_LOG_PAGE if low == u16::from(EFFECTS_LOG) => {
                let mut log = [0; PAGE];
                log[effects_offset(io::ZONE_APPEND)] = 1;
                self.iommu.write(command.dptr[0], &log).map(drop)
            }
            admin::GET_LOG_PAGE => {
                let is_hot =
                    matches!(self.options.fault, Some(Fault::Hot(at)) if at <= self.io_commands);
                let mut log = [0; 512];
                log[health::offset::MEDIA_ERRORS] = self.media_errors;
                log[health::offset::ERROR_LOG_ENTRIES] = self.error_log_entries;
                log[health::offset::THERMAL_COUNTERS[2]] = is_hot.into();
                self.iommu.write(command.dptr[0], &log).map(drop)
            }
            admin::DIRECTIVE_RECEIVE if self.options.format.placement_ids != 0 => {
                let mut page = [0; PAGE];
                page[0] = 0b101;
                page[32] = if self.options.format.ignores_placement { 0b001 } else { 0b101 };
                self.iommu.write(command.dptr[0], &page).map(drop)
            }
            admin::CREATE_COMPLETION_QUEUE if is_io_queue && high < self.options.queue_entries => {
                let mut queue = SimulatedQueue::new(None, command.dptr[0], u32::from(high) + 1);
                queue.interrupt = self.vectors.get(&vector).filter(|_| flags & 0b10 != 0).cloned();
                self.queues.insert(low, queue).is_none().then_some(())
            }
            admin::CREATE_SUBMISSION_QUEUE => {
                self.queues.get_mut(&low).map(|queue| queue.submissions = Some(command.dptr[0]))
            }
            admin::DELETE_SUBMISSION_QUEUE => {
                self.queues.get_mut(&low).and_then(|queue| queue.submissions.take()).map(drop)
            }
            admin::DELETE_COMPLETION_QUEUE => {
                self.queues.remove(&low).filter(|queue| queue.submissions.is_none()).map(drop)
            }
            admin::ABORT if self.stalled.take_if(|stalled| *stalled == (low, high)).is_some() => {
                self.complete(low, high, Err(Status::ABORT_REQUESTED));
                self.post_backlog(low)
            }
            // "Not aborted."
            admin::ABORT => return Ok(1),
            admin::CREATE_COMPLETION_QUEUE => None,
            _ => return Err(Status::INVALID_OPCODE),
        };
        done.map(|()| 0).ok_or(Status::INVALID_FIELD)
    }

    fn set_feature(&mut self, feature: u8, command: &Command) -> Option<u32> {
        let Command { cdw11: value, cdw12: pages, cdw13: low, cdw14: high, cdw15: count, .. } =
            *command;
        match feature {
            feature::NUMBER_OF_QUEUES => {
                return Some(0x1_0001 * u32::from(self.options.queue_pairs - 1));
            }
            feature::HOST_BEHAVIOR => {
                let mut behavior = [0; 4];
                self.iommu.read(command.dptr[0], &mut behavior)?;
                self.may_delay_retries = behavior[0] == 1;
            }
            feature::HOST_MEMORY_BUFFER if value == 0 => self.host_memory.clear(),
            feature::HOST_MEMORY_BUFFER => {
                let mut ranges = vec![MemoryRange::new_zeroed(); count as usize];
                self.iommu.read(u64::from(low) | u64::from(high) << 32, ranges.as_mut_bytes())?;
                let adds_up =
                    ranges.iter().map(|range| range.pages).sum::<u64>() == u64::from(pages);
                self.host_memory = adds_up.then_some(ranges)?;
            }
            _ => return None,
        }
        Some(0)
    }

    fn identify(&self, structure: u8, command_set: u8, nsid: u32) -> Result<IdentifyData, Status> {
        let (mut page, format) = ([0; PAGE], self.options.format);
        let mut put = |at: usize, bytes: &[u8]| page[at..][..bytes.len()].copy_from_slice(bytes);
        let nsids = (1u32..).take(BLOCK_SHIFTS.len());
        match structure {
            structure::COMMAND_SET_NAMESPACE.. if self.options.version < version(2, 0) => {
                return Err(Status::INVALID_FIELD);
            }
            structure::CONTROLLER => {
                put(offset::SN, b"sim");
                put(offset::MN, b"nvfio simulator");
                put(offset::FR, b"1");
                put(offset::MDTS, &[self.options.mdts]);
                put(offset::CRDT, &[1]);
                put(offset::HMPRE, &self.options.host_memory.to_le_bytes());
                put(offset::HMMIN, &(self.options.host_memory / 4).to_le_bytes());
                put(offset::SQES, &[0x66, 0x44]);
                put(offset::NN, &nsids.last().unwrap_or(0).to_le_bytes());
                put(
                    offset::ONCS,
                    &(optional::DATASET_MANAGEMENT | optional::COMPARE).to_le_bytes(),
                );
                put(offset::SGLS, &[1]);
                if self.options.claims_shadow_doorbells {
                    put(offset::OACS, &OACS_DOORBELL_BUFFER_CONFIG.to_le_bytes());
                }
                let placement = if format.placement_ids == 0 { 0 } else { CTRATT_PLACEMENT };
                put(offset::CTRATT, &(CTRATT_EXTENDED_FORMATS | placement).to_le_bytes());
            }
            structure::ACTIVE_NAMESPACES => {
                let above = nsids.filter(|&active| active > nsid);
                above.enumerate().for_each(|(index, active)| put(4 * index, &active.to_le_bytes()));
            }
            structure::NAMESPACE => {
                let Layout { blocks, format: Format { data_size, .. }, .. } =
                    Layout::of(nsid, &format)?;
                let is_bad = self.options.fault == Some(Fault::BadIdentify);
                put(offset::NSZE, &blocks.to_le_bytes());
                put(offset::FLBAS, &[u8::from(format.is_extended) << 4]);
                put(offset::DPS, &[format.pi_type | u8::from(format.is_pi_first) << 3]);
                put(offset::NOIOB, &self.options.boundary.to_le_bytes());
                put(offset::LBAF, &format.metadata_size.to_le_bytes());
                put(
                    offset::LBAF + 2,
                    &[if is_bad { 200 } else { data_size.ilog2().to_le_bytes()[0] }],
                );
            }
            structure::NAMESPACE_DESCRIPTORS if format.zone_size.is_some() => {
                put(0, &[COMMAND_SET_DESCRIPTOR, 1, 0, 0, ZONED_COMMAND_SET]);
            }
            structure::COMMAND_SET_NAMESPACE if command_set == ZONED_COMMAND_SET => {
                let (len, _) = Layout::of(nsid, &format)?.zone.ok_or(Status::INVALID_FIELD)?;
                put(zones::offset::MAR, &format.most_active.wrapping_sub(1).to_le_bytes());
                put(zones::offset::MOR, &format.most_open.wrapping_sub(1).to_le_bytes());
                put(zones::offset::LBAFE, &len.to_le_bytes());
            }
            structure::COMMAND_SET_NAMESPACE => {
                put(offset::ELBAF + 1, &[format.has_wide_guard.into()])
            }
            structure::INDEPENDENT_NAMESPACE => put(offset::NSTAT, &[self.is_ready().into()]),
            structure::COMMAND_SET_LIMITS => {
                put(offset::VSL, &[self.options.mdts; 3]);
                put(offset::DMRL, &[self.options.most_ranges]);
                put(offset::DMRSL, &self.options.largest_deallocation.to_le_bytes());
            }
            _ => return Err(Status::INVALID_FIELD),
        }
        Ok(page)
    }
}
