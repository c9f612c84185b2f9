//! Writing one command on blocks into a submission queue's entry.

use std::num::NonZeroU64;

use zerocopy::{FromZeros, transmute_mut};

use super::slots::Blocks;
use super::{Operation, QueueOptions};
use crate::nvme::Namespace;
use crate::spec::command::{BlockCommand, Command, Control, io};
use crate::spec::{PiFormat, sgl};

/// What one operation's commands have in common on one namespace.
#[repr(C)]
pub(super) struct Encoding {
    template: BlockCommand,
    /// The bits of a block's number that make its reference tag.
    reference_mask: u64,
    /// The zones' length, for a command that names its zone's first block in place of its own.
    append_zone: Option<NonZeroU64>,
    /// Its commands can say where their data is to go.
    takes_placement: bool,
    /// They have more than a bare command.
    pub(super) is_extended: bool,
}

impl Encoding {
    pub(super) fn new(operation: Operation, namespace: &Namespace, options: &QueueOptions) -> Self {
        let pi = namespace.format().pi.filter(|_| operation != Operation::WriteUncorrectable);
        let checks = pi.map_or(Control::new(), |_| options.pi.checks());
        let transfer = checks.with_pract(pi.is_some() && options.pi.by_drive);
        let QueueOptions { durable_reads, durable_writes, deallocates_zeroes, .. } = *options;
        let (opcode, control) = match operation {
            Operation::Read => (io::READ, transfer.with_fua(durable_reads)),
            Operation::Write => (io::WRITE, transfer.with_fua(durable_writes)),
            Operation::ZoneAppend => {
                let remaps = pi.is_some_and(|pi| pi.pi_type != 3);
                (io::ZONE_APPEND, transfer.with_fua(durable_writes).with_deac_or_piremap(remaps))
            }
            Operation::Compare => (io::COMPARE, checks.with_fua(durable_reads)),
            Operation::Verify => (io::VERIFY, checks.with_fua(durable_writes)),
            // Without the drive's own tuples, the blocks could not be read with checks.
            Operation::WriteZeroes => {
                let control = Control::new().with_pract(pi.is_some()).with_fua(durable_writes);
                (io::WRITE_ZEROES, control.with_deac_or_piremap(deallocates_zeroes))
            }
            Operation::WriteUncorrectable => (io::WRITE_UNCORRECTABLE, Control::new()),
            // These two are no commands on blocks.
            Operation::Flush | Operation::Trim => (io::FLUSH, Control::new()),
        };
        let template = BlockCommand {
            opcode,
            psdt: operation.access().and(options.sgl).map_or(0, |_| sgl::IN_USE),
            nsid: namespace.nsid().get(),
            control,
            lbat: pi.map_or(0, |_| options.pi.application_tag),
            lbatm: pi.map_or(0, |_| options.pi.application_tag_mask),
            ..BlockCommand::new_zeroed()
        };
        let zone = namespace.zoning().and_then(|zoning| NonZeroU64::new(zoning.zone_blocks));
        let append_zone = zone.filter(|_| operation == Operation::ZoneAppend);
        let takes_placement = options.uses_placement
            && operation.is_write()
            && operation != Operation::WriteUncorrectable;
        Self {
            template,
            reference_mask: pi.map_or(0, PiFormat::reference_mask),
            append_zone,
            takes_placement,
            is_extended: takes_placement
                || append_zone.is_some()
                || namespace.format().metadata_size > 0,
        }
    }

    #[inline(always)]
    pub(super) fn nsid(&self) -> u32 {
        self.template.nsid
    }

    #[inline(always)]
    pub(super) fn has_sgl(&self) -> bool {
        self.template.psdt == sgl::IN_USE
    }

    /// The block that a command for `first` names, and from which its reference tags count.
    #[inline(always)]
    pub(super) fn slba(&self, first: u64) -> u64 {
        self.append_zone.map_or(first, |zone| first - first % zone)
    }

    /// Fills `entry` with all that a bare command has. It leaves `mptr`, which only a namespace with
    /// metadata looks at.
    #[inline(always)]
    pub(super) fn encode<'a>(
        &self,
        entry: &'a mut Command,
        cid: u16,
        blocks: Blocks,
        dptr: [u64; 2],
    ) -> &'a mut BlockCommand {
        // Between its first and last quarter lie only `mptr`, `dptr` and `slba`.
        let template: &[[u8; 16]; 4] = zerocopy::transmute_ref!(&self.template);
        let quarters: &mut [[u8; 16]; 4] = transmute_mut!(&mut *entry);
        quarters[0] = template[0];
        quarters[3] = template[3];
        let command: &mut BlockCommand = transmute_mut!(entry);
        (command.cid, command.dptr) = (cid, dptr);
        (command.slba, command.nlb) = (blocks.first, blocks.nlb());
        command
    }

    /// Adds what only the general path's commands have.
    #[inline(always)]
    pub(super) fn extend(&self, command: &mut BlockCommand, mptr: u64, placement: Option<u16>) {
        (command.slba, command.mptr) = (self.slba(command.slba), mptr);
        let reference_tag: [u32; 2] = zerocopy::transmute!(command.slba & self.reference_mask);
        [command.ilbrt, command.ilbrt_upper] = reference_tag;
        if let Some(id) = placement.filter(|_| self.takes_placement) {
            command.control.set_dtype(Control::DATA_PLACEMENT);
            command.dspec = id;
        }
    }
}
