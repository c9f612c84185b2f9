//! The simulated controller's I/O commands, and the faults that strike them.

use std::time::Instant;

use super::Fault;
use super::medium::Layout;
use super::state::State;
use super::timing::Dma;
use super::transfer::Towards;
use crate::spec::command::{Command, StatusDword, io};
use crate::spec::registers::ControllerStatus;
use crate::spec::{PAGE, Status};

impl State {
    /// `number` counts the I/O commands in the order fetched.
    pub(super) fn run_io(&mut self, queue: u16, command: &Command, number: u64, arrival: Instant) {
        let id = command.cid;
        match self.options.fault {
            _ if self.status.fatal() => {}
            Some(Fault::Hang(at)) if at == number => {}
            Some(Fault::Stall(at)) if at == number => self.stalled = Some((queue, id)),
            Some(Fault::Fatal(at)) if at == number => self.status.set_fatal(true),
            Some(Fault::Removal(at)) if at == number => {
                self.status = ControllerStatus::from_bits(u32::MAX)
            }
            Some(Fault::ShortRead(at)) if at == number => self.complete(queue, id, Ok(0)),
            Some(Fault::UnknownId(at)) if at == number => self.complete(queue, !id, Ok(0)),
            Some(Fault::MediaError(at)) if at == number => {
                self.media_errors += 1;
                self.complete(queue, id, Err(Status::UNRECOVERED_READ_ERROR));
            }
            Some(Fault::Interrupted(at)) if at == number => {
                let delay = u8::from(self.may_delay_retries);
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::COMMAND_INTERRUPTED, Some(delay)),
                    0,
                );
            }
            Some(Fault::Failing(at)) if at <= number => {
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::DATA_TRANSFER_ERROR, Some(0)),
                    0,
                );
            }
            _ if !self.is_ready() => {
                self.complete_as(
                    queue,
                    StatusDword::new(id, Status::NAMESPACE_NOT_READY, Some(0)),
                    0,
                );
            }
            fault => {
                let late = (fault == Some(Fault::LateWrite(number))).then_some(*command);
                if let Some(late) = std::mem::replace(&mut self.late, late) {
                    // The IOMMU may stop it, and nobody is left to tell.
                    let _ = self.execute(&late);
                }
                self.dma = Dma::default();
                let outcome = if self.options.moves_data { self.execute(command) } else { Ok(()) };
                let status = StatusDword::new(id, outcome.err().unwrap_or(Status::SUCCESS), None);
                let end = self.timing.end_of(command.opcode, &self.dma, arrival);
                if let Some(queue) = self.queues.get_mut(&queue) {
                    queue.schedule(end, status);
                    if fault == Some(Fault::RepeatedId(number)) {
                        queue.schedule(end, StatusDword::new(id, Status::SUCCESS, None));
                    }
                }
            }
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        let Some(Fault::NotReady(milliseconds)) = self.options.fault else { return true };
        self.created.elapsed().as_millis() >= milliseconds.into()
    }

    fn execute(&mut self, command: &Command) -> Result<(), Status> {
        let layout = &Layout::of(command.nsid, &self.options.format)?;
        for range in &self.host_memory {
            let last = range.address + range.pages * PAGE as u64 - 4;
            self.iommu.write(last, &[1; 4]).ok_or(Status::DATA_TRANSFER_ERROR)?;
        }
        match command.opcode {
            io::FLUSH => Ok(()),
            io::READ
            | io::WRITE
            | io::COMPARE
            | io::VERIFY
            | io::WRITE_ZEROES
            | io::WRITE_UNCORRECTABLE
            | io::ZONE_APPEND => self.run_on_blocks(command, layout),
            io::DATASET_MANAGEMENT => self.deallocate(command, layout),
            io::ZONE_MANAGEMENT_SEND => self.manage_zones(command, layout),
            io::ZONE_MANAGEMENT_RECEIVE => self.report_zones(command, layout),
            io::MANAGEMENT_RECEIVE => self.list_placement_ids(command),
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// They count from 0, and each has 32 bytes after a header of 16.
    fn list_placement_ids(&mut self, command: &Command) -> Result<(), Status> {
        let count = self.options.format.placement_ids;
        let mut status = vec![0; 16 + 32 * usize::from(count)];
        status[14] = count;
        (0..count).for_each(|id| status[16 + 32 * usize::from(id)] = id);
        status.truncate(4 * (command.cdw11 as usize + 1));
        self.move_data(command, &mut status, Towards::Host)
    }
}
