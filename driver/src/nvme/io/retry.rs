//! Sending a command again whose status says that it may then succeed (§4.6.1).

use super::slots::SlotState;
use super::{IoQueue, Operation};
use crate::spec::command::{Command, StatusDword, TransferTemplate, io};

impl IoQueue {
    /// True if the command in `slot`, which has failed as `entry` says, is to be sent again.
    pub(super) fn plan_retry(&mut self, slot: usize, entry: StatusDword) -> bool {
        let pair = &self.pairs[usize::from(self.slots[slot].occupancy.pair)];
        let delays = pair.controller.info.data.retry_delays;
        let delay = |retries| delays.before_retry(entry, retries);
        let is_planned = self.watchdog.postpone(slot, &mut self.slots[slot], delay);
        if is_planned {
            self.slots.renew(slot);
            self.send_due_retries();
        }
        is_planned
    }

    pub(super) fn send_due_retries(&mut self) {
        for slot in self.watchdog.take_due(&self.slots) {
            let command = self.complete_command(slot);
            self.pairs[usize::from(self.slots[slot].occupancy.pair)].submissions.send(command);
        }
    }

    /// The slot's command with its buffers, which no plain I/O pays to have kept. Counts the retry.
    fn complete_command(&mut self, index: usize) -> Command {
        let (slot, namespace) = (&self.slots[index], self.namespace_of(index));
        let (mut command, tag) = (slot.command(), usize::from(slot.owner));
        let route = &mut self.routes[namespace][Operation::Read as usize];
        route.retries += 1;
        let has_no_blocks = matches!(command.opcode(), io::FLUSH | io::DATASET_MANAGEMENT);
        if !self.is_plain || has_no_blocks || slot.state() == SlotState::General {
            return Command { header: command.header, ..self.sent[index] };
        }
        let (first, blocks) =
            TransferTemplate::blocks_of([command.operands[0], command.operands[1]]);
        let offset = first.0 << route.block_shift;
        let is_piece = matches!(slot.state(), SlotState::Piece | SlotState::PlainPiece);
        let start = if is_piece { self.splits[tag].io.offset } else { offset };
        let [skipped, len] = [offset - start, blocks << route.block_shift]
            .map(|bytes| usize::try_from(bytes).expect("it lies within a buffer"));
        command.prp = self.prps_of_piece(index, skipped, len).entries(len);
        command
    }
}
