//! Which numbers of pages the probe tries, and for how long.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nvfio_driver::{Namespace, Operation};
use nvfio_report::{Origin, Probe};

use super::pairs::{PAIRS, PairTimer};
use crate::fio::invocation::Invocation;
use crate::plan::axes::page_size;
use crate::trace::QemuTrace;

/// A step shows only with points on each side of it.
pub(crate) const FEWEST_PAGES: u64 = 8;
/// As many small pages as the advice is for.
pub(crate) const MOST_PAGES: u64 = 16384;
/// Of the most pages, before they are judged. Fewer would give too rough a spread.
const FIRST_BLOCKS: usize = 12;
/// A result folder holds no more.
const MOST_BLOCKS: usize = 1000;
/// Of the probe's time, the most that one lap over its pages may take.
const LAP_SHARE: f64 = 1.0 / 3.0;

/// How far a probe goes.
#[derive(Clone, Copy)]
pub(crate) struct ProbeGoal {
    pub(crate) most_pages: u64,
    /// Each power of two up to that gets this many blocks, whether or not the answer needs it.
    pub(crate) least_blocks: usize,
    pub(crate) time: Duration,
    /// It writes, and no more than this many bytes.
    pub(crate) write_limit: Option<u64>,
}

/// A probe that is due.
pub struct ProbeTurn {
    /// Its cell has the mode and page size, and its job the range and the engine's options.
    pub(crate) invocation: Rc<Invocation>,
    /// As far as it has come.
    pub(crate) probe: Probe,
    pub(crate) goal: ProbeGoal,
}

/// The addresses that a probe's pages may span. Some IOMMUs have only 512 GiB, and an emulated
/// kernel maps slowly.
pub(crate) fn largest_span(origin: Origin) -> u64 {
    if origin == Origin::Emulated { 4 << 30 } else { 256 << 30 }
}

impl ProbeGoal {
    /// With no more pages than fit in `span`, and a power of two of them.
    pub(crate) fn within(self, span: u64, page_size: u64) -> Self {
        let most = self.most_pages.min(span / page_size);
        Self { most_pages: most.checked_ilog2().map_or(0, |exponent| 1 << exponent), ..self }
    }

    /// The pages of the next block, unless the answer is known. It finds out whether the most
    /// pages cost anything, then halves the range that the step lies in, and then refines the cost.
    pub(crate) fn next(&self, probe: &Probe) -> Option<u64> {
        let point = |pages| probe.points.iter().find(|point| point.pages == pages);
        let blocks = |pages| point(pages).map_or(0, |point| point.extra_ns.len());
        let most = probe.points.last().map_or(self.most_pages, |point| point.pages);
        let Some(estimate) = probe.estimate().filter(|_| blocks(most) >= FIRST_BLOCKS) else {
            return Some(most);
        };
        let mut all = (0..=most.ilog2()).map(|exponent| 1 << exponent);
        let step = estimate.step.filter(|_| estimate.entries().is_none());
        let middle = step.map(|step| 1 << step.fits.ilog2().midpoint(step.outgrows.ilog2()));
        let wanted = [middle, (!estimate.is_precise()).then_some(most)].into_iter().flatten();
        let is_short = |pages: &u64| blocks(*pages) < self.least_blocks;
        // A point that has begun gets a few blocks, so that one wild block cannot decide it.
        let begun = probe.points.iter().find(|point| point.extra_ns.len() < FIRST_BLOCKS / 4);
        all.find(is_short)
            .or(begun.map(|it| it.pages))
            .into_iter()
            .chain(wanted)
            .find(|&pages| blocks(pages) < MOST_BLOCKS)
    }
}

impl ProbeTurn {
    /// Adds to its probe until that is done, or has no time or bytes left, or `goes_on` is false.
    pub(crate) fn run(
        &mut self,
        namespace: &Namespace,
        trace: Option<&Path>,
        goes_on: impl Fn() -> bool,
    ) -> Result<()> {
        let size = page_size(self.probe.page_size).context("no such page size")?;
        let (began, mut timer) = (Instant::now(), PairTimer::open(namespace, size, &self.range())?);
        let operation =
            if self.goal.write_limit.is_some() { Operation::Write } else { Operation::Read };
        // The first reads warm the drive up after its reset.
        timer.time_reads()?;
        let read_ns = *self.probe.read_ns.insert(timer.time_reads()?);
        self.map_most_pages(&mut timer, if operation == Operation::Read { read_ns } else { 0.0 })?;

        let (mut warm, written_before) = (0, self.probe.written_bytes);
        while let Some(pages) = self.goal.next(&self.probe) {
            let may_write = |limit| timer.written_bytes + timer.bytes_of_block(pages) <= limit;
            // However slow the machine, it takes the few blocks that give a bound.
            let has_bound =
                self.probe.points.last().is_some_and(|it| it.extra_ns.len() >= FIRST_BLOCKS / 4);
            let has_time = began.elapsed() < self.goal.time || !has_bound;
            if !has_time || !goes_on() || !self.goal.write_limit.is_none_or(may_write) {
                break;
            }
            let added = self.add_block(&mut timer, operation, pages, pages != warm, trace);
            (warm, self.probe.written_bytes) = (pages, written_before + timer.written_bytes);
            added?;
        }
        Ok(())
    }

    /// Where the job writes, or else where it reads.
    fn range(&self) -> Range<u64> {
        let sections = self.invocation.sections.iter().filter(|placed| placed.targets.contains(&0));
        let placed = sections.min_by_key(|placed| !placed.section.may_write());
        let range = placed.and_then(|placed| placed.ranges.first()).filter(|it| !it.is_empty());
        range.cloned().unwrap_or(0..u64::MAX)
    }

    /// As many as a lap has time for, and as the kernel's limits allow.
    fn map_most_pages(&mut self, timer: &mut PairTimer, io_ns: f64) -> Result<()> {
        if let Some(point) = self.probe.points.last() {
            return timer.map_aliases(point.pages);
        }
        let (most, longest_lap) =
            (&mut self.goal.most_pages, self.goal.time.as_secs_f64() * LAP_SHARE);
        loop {
            let is_last = *most <= FEWEST_PAGES;
            if is_last || *most as f64 * io_ns / 1e9 <= longest_lap {
                let mapped = timer.map_aliases(*most);
                if is_last || mapped.is_ok() {
                    return mapped;
                }
            }
            *most /= 2;
        }
    }

    fn add_block(
        &mut self,
        timer: &mut PairTimer,
        operation: Operation,
        pages: u64,
        needs_lap: bool,
        trace: Option<&Path>,
    ) -> Result<()> {
        if needs_lap {
            timer.lap(operation, pages.try_into()?)?;
        }
        let trace = trace.map(QemuTrace::from_now).transpose()?;
        let block = timer.block(operation, pages.try_into()?)?;
        let Range { start, end } = timer.aliases;
        let walked = end.min(start + self.probe.page_size);
        let misses =
            trace.map(|trace| trace.misses_in([walked..end, start..walked])).transpose()?;

        let point = self.probe.point(pages);
        point.latency_ns.push(block.latency);
        point.extra_ns.push(block.extra);
        let means = [&mut point.misses_per_io, &mut point.base_misses_per_io];
        for (mean, count) in means.into_iter().zip(misses.into_iter().flatten()) {
            let mean = mean.get_or_insert(0.0);
            *mean += (count as f64 / PAIRS as f64 - *mean) / point.extra_ns.len() as f64;
        }
        Ok(())
    }
}
