//! The checks of one namespace through nvfio's driver.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use nvfio_driver::{
    Controller, Health, Io, IoQueue, Namespace, Operation, PageSize, QueueOptions, RawCommand,
};

use super::reference::{DataRange, LARGEST_COMMAND, PAGE, Reference};
use super::results::{CheckName, SelfCheck};

/// The fields of Identify that do not depend on the driver or on what was written: the controller's
/// names, limits and commands, and the namespace's size, formats and identifiers.
const STABLE_FIELDS: [[Range<usize>; 3]; 2] =
    [[0..84, 512..526, 536..540], [0..16, 24..30, 104..128]];
/// Where a buffer starts in its page, which moves every boundary.
const SHIFTS: [usize; 2] = [0, 516];
const HEALTH_LOG: u8 = 0x02;
const ABORT: u8 = 0x08;
/// On the first I/O queue, an identifier that no command has.
const UNUSED_COMMAND: u32 = 1 | 0xfffe << 16;

/// A namespace with a queue on it.
pub(super) struct OpenNamespace<'a> {
    namespace: &'a Namespace,
    queue: IoQueue,
}

/// Identify, a queue and reads. What it returns is for further checks.
pub(super) fn quick<'a>(
    namespace: &'a Namespace,
    page_size: PageSize,
    reference: &Reference,
    checks: &mut Vec<SelfCheck>,
) -> Option<OpenNamespace<'a>> {
    checks.push(CheckName::Identify.judged(identify(namespace, reference)));
    let longest =
        reference.samples.iter().map(|it| it.data.len()).fold(LARGEST_COMMAND, usize::max);
    let mut options = QueueOptions::new(1, longest);
    (options.buffer_size, options.page_size) = (longest + PAGE, Some(page_size));
    let queue = IoQueue::open(std::slice::from_ref(namespace), &options);
    let queue =
        queue.map_err(|error| checks.push(CheckName::Queue.judged(Err(error.into())))).ok()?;
    checks.push(CheckName::Queue.judged(Ok("a queue pair was created".into())));
    let mut open = OpenNamespace { namespace, queue };
    checks.push(match &reference.samples[..] {
        [] => CheckName::Reads.skipped(
            "the kernel's driver finds no lasting data to compare with",
            "use another drive or namespace",
        ),
        samples => CheckName::Reads.judged(open.read(samples)),
    });
    Some(open)
}

fn identify(namespace: &Namespace, reference: &Reference) -> Result<String> {
    let commands = [RawCommand::identify(1, None), RawCommand::identify(0, Some(namespace.nsid()))];
    for ((command, theirs), fields) in commands.iter().zip(&reference.identify).zip(STABLE_FIELDS) {
        let mut ours = [0; PAGE];
        namespace.controller().admin_command(command, &mut ours)?;
        let differing = fields.into_iter().flatten().find(|&at| ours[at] != theirs[at]);
        let (drive, byte, structure) =
            (namespace.controller().drive(), differing.unwrap_or(0), command.dwords[0]);
        ensure!(
            differing.is_none(),
            "{drive}: byte {byte} of structure {structure} is not what the kernel read"
        );
    }
    Ok("the data agree with the kernel's".into())
}

/// Runs one I/O on tag 0.
pub(super) fn transfer(
    queue: &mut IoQueue,
    operation: Operation,
    offset: u64,
    len: usize,
) -> Result<()> {
    queue.submit(0, Io { operation, namespace: 0, offset, len })?;
    queue.commit();
    Ok(queue.wait().context("it never completed")?.outcome?)
}

impl OpenNamespace<'_> {
    fn blame(&self) -> String {
        format!("{}/{}", self.namespace.controller().drive(), self.namespace.nsid())
    }

    fn read(&mut self, samples: &[DataRange]) -> Result<String> {
        let (name, queue) = (self.blame(), &mut self.queue);
        for sample in samples {
            // So that a read which moves nothing differs in every byte.
            let inverse: Vec<u8> = sample.data.iter().map(|byte| !byte).collect();
            let mut found = vec![0; inverse.len()];
            for shift in SHIFTS {
                queue.place_buffer(0, shift)?;
                queue.copy_to_buffer(0, &inverse);
                transfer(queue, Operation::Read, sample.offset, found.len())
                    .context(name.clone())?;
                queue.copy_from_buffer(0, &mut found);
                sample.check(&found, "nvfio").context(name.clone())?;
            }
        }
        Ok(format!("{} ranges agree with the kernel's", samples.len()))
    }

    pub(super) fn write(&mut self, samples: &[DataRange]) -> Result<()> {
        for (sample, shift) in samples.iter().zip(SHIFTS.into_iter().cycle()) {
            self.queue.place_buffer(0, shift)?;
            self.queue.copy_to_buffer(0, &sample.data);
            let written =
                transfer(&mut self.queue, Operation::Write, sample.offset, sample.data.len());
            written.with_context(|| self.blame())?;
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> SelfCheck {
        let flushed =
            transfer(&mut self.queue, Operation::Flush, 0, 0).with_context(|| self.blame());
        CheckName::Flush.judged(flushed.map(|()| "it completed".into()))
    }

    pub(super) fn abort(&self) -> SelfCheck {
        let abort = RawCommand::new(ABORT, 0, [UNUSED_COMMAND, 0, 0, 0, 0, 0]);
        let answer = self.namespace.controller().admin_command(&abort, &mut []);
        CheckName::Abort.judged(answer.map(|_| "the drive answered".into()).map_err(Into::into))
    }
}

/// `entries` is what the drive's error log had gained before, and becomes what it has now.
pub(super) fn error_log(controller: &Controller, entries: &mut u128) -> SelfCheck {
    let mut look = || {
        let mut log = [0; 512];
        controller.admin_command(&RawCommand::log_page(HEALTH_LOG, None, 512), &mut log)?;
        let now = Health::decode(&log).error_log_entries();
        let gained = now.saturating_sub(std::mem::replace(entries, now));
        ensure!(
            gained == 0,
            "the count of entries in the error log of {} rose by {gained}",
            controller.drive()
        );
        Ok("it gained no entry".into())
    };
    CheckName::ErrorLog.judged(look())
}
