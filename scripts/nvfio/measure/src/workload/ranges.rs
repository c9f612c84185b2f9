//! Gives each file a range of the drive, and writes those ranges into the sections.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::extent::FileExtent;
use super::files::{FileKind, FileRun, Files};
use super::io::{Quantity, SectionIo};
use super::packing::{Need, SetPosition, pack};
use crate::job::Section;

const GIB: u64 = 1 << 30;
/// Stands for a capacity that is not known. Even a hundredth of it is larger than any drive.
const BOUNDLESS: u64 = 1 << 60;
const LARGEST_DRIVE: u64 = 1 << 50;

/// A drive's size in bytes.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Capacity {
    Unknown,
    Known(u64),
    /// The drive is yet to be made, as large as the jobs need.
    Fitted,
}

/// Some sections on a drive.
pub(crate) struct Arrangement {
    pub(crate) sections: Vec<RangedSection>,
    pub(crate) capacity: u64,
    /// What a reader of the results should know of it.
    pub(crate) note: Option<&'static str>,
}

/// A section with its ranges written in.
pub(crate) struct RangedSection {
    pub(crate) section: Section,
    /// By thread, on each of its drives.
    pub(crate) ranges: Vec<Range<u64>>,
    /// The bytes of a thread's I/O in one loop, unless they depend on an unknown capacity.
    pub(crate) amount: Option<u64>,
}

/// `width` is the number of drives, all of this `capacity`, that each section spans.
pub(crate) fn arrange(
    jobs: &[(&Section, &SectionIo)],
    capacity: Capacity,
    width: u64,
) -> Result<Arrangement> {
    let files = Files::of(jobs)?;
    let on = |capacity| JobsOnDrive::new(jobs, &files, capacity, width);
    let drive = match capacity {
        Capacity::Unknown => on(BOUNDLESS)?,
        Capacity::Known(bytes) => on(bytes)?,
        Capacity::Fitted => {
            let mut drive = on(GIB)?;
            while pack(&drive.needs, drive.capacity).is_none() && drive.capacity < LARGEST_DRIVE {
                drive = on(drive.needed().next_multiple_of(GIB).max(drive.capacity + GIB))?;
            }
            drive
        }
    };
    drive.arrangement()
}

/// The jobs on a drive of some capacity.
struct JobsOnDrive<'a> {
    jobs: &'a [(&'a Section, &'a SectionIo)],
    files: &'a Files,
    capacity: u64,
    width: u64,
    /// By section and thread.
    extents: Vec<Vec<FileExtent>>,
    /// By set of files.
    needs: Vec<Need>,
}

impl<'a> JobsOnDrive<'a> {
    /// Goes through the sections as fio does when it lays out their files.
    fn new(
        jobs: &'a [(&'a Section, &'a SectionIo)],
        files: &'a Files,
        capacity: u64,
        width: u64,
    ) -> Result<Self> {
        let mut laid_out: Vec<_> = files.sets.iter().map(|set| set.existing_size).collect();
        let mut needs: Vec<_> = files.sets.iter().map(Need::of).collect();
        let mut extents = Vec::new();
        for (&(section, workload), runs) in jobs.iter().zip(&files.threads) {
            let mut threads = Vec::new();
            for (thread, run) in (0..).zip(runs) {
                let (size, parts) = (&mut laid_out[run.set], run.count.saturating_mul(width));
                let extent = match files.sets[run.set].kind {
                    FileKind::Regular => {
                        FileExtent::in_file(section, workload, thread, parts, size, capacity)
                    }
                    _ => FileExtent::on_device(section, workload, thread, parts, capacity),
                };
                let extent = extent.with_context(|| format!("[{}]", section.name))?;
                needs[run.set].take_in(extent, section.may_write(), workload.numjobs);
                threads.push(extent);
            }
            extents.push(threads);
        }
        // One offset_increment must lead from each thread's files to the next one's.
        for runs in files.threads.iter().chain(files.threads.iter().rev()) {
            if let Some(widest) = runs.iter().map(|run| needs[run.set]).reduce(Need::widened) {
                runs.iter().for_each(|run| needs[run.set] = needs[run.set].widened(widest));
            }
        }
        Ok(Self { jobs, files, capacity, width, extents, needs })
    }

    /// About the capacity in which the files would fit.
    fn needed(&self) -> u64 {
        let sum = self.needs.iter().map(Need::bytes).fold(0, u64::saturating_add);
        self.needs.iter().map(Need::end).fold(sum, u64::max).min(LARGEST_DRIVE)
    }

    fn arrangement(&self) -> Result<Arrangement> {
        let overlapping: Vec<_> = self.needs.iter().map(Need::overlapping_if_unwritten).collect();
        let (places, note) = if let Some(places) = pack(&self.needs, self.capacity) {
            let is_moved = places.iter().any(|place| place.shift != 0);
            (places, is_moved.then_some("Each of the job's files has its own range of the drive."))
        } else if let Some(places) = pack(&overlapping, self.capacity) {
            let note = "The job's files do not fit the drive side by side, so those that are \
                        only read overlap the others.";
            (places, Some(note))
        } else {
            bail!(
                "the job's files take {} MiB, and the drive has {} MiB. Lower size, offset or \
                 numjobs, or let the jobs share a range by giving them one filename",
                self.needed().div_ceil(1 << 20),
                self.capacity >> 20
            );
        };
        let place = |(index, (section, _)): (_, &(&Section, _))| {
            self.place(index, &places).with_context(|| format!("[{}]", section.name))
        };
        let sections = self.jobs.iter().enumerate().map(place).collect::<Result<_>>()?;
        Ok(Arrangement { sections, capacity: self.capacity, note })
    }

    /// The section stays as it is where that will do.
    fn place(&self, index: usize, places: &[SetPosition]) -> Result<RangedSection> {
        let ((section, workload), runs) = (self.jobs[index], &self.files.threads[index]);
        let mut placed = section.clone();
        if runs.is_empty() || workload.replay.is_some() {
            let ranges = workload.replay.iter().map(|replay| 0..replay.end).collect();
            return Ok(RangedSection { section: placed, ranges, amount: Some(0) });
        }
        self.check_sharing(index, places)?;
        check_skew(section, runs[0].count)?;
        let range = |(run, extent): (&FileRun, &FileExtent)| places[run.set].range(*run, *extent);
        let ranges: Vec<(u64, u64)> = runs.iter().zip(&self.extents[index]).map(range).collect();
        let as_it_is = |thread| {
            let extent =
                FileExtent::on_device(section, workload, thread, self.width, self.capacity);
            let extent = extent.ok()?;
            Some((extent.offset, extent.len.or(self.capacity.checked_sub(extent.offset))?))
        };
        let whole = ranges[0].1.saturating_mul(self.width);
        let size = match (workload.file_size, workload.size) {
            (Some(_), Some(Quantity::Bytes(size))) => size.min(whole),
            _ => whole,
        };
        if !(0..).zip(&ranges).all(|(thread, range)| as_it_is(thread) == Some(*range)) {
            self.write_ranges(index, &ranges, &mut placed)?;
            if size < whole && placed.get("filesize").is_none() && workload.io_size.is_none() {
                placed.set("io_size", size);
            }
        }
        if self.extents[index][0].starts_over && workload.io_size.is_none() {
            // fio starts over until it has done this, but not for less than a block.
            let (amount, block) = (size.saturating_mul(workload.loops), workload.all_sizes().least);
            placed.set("io_size", amount.checked_next_multiple_of(block).unwrap_or(amount));
            placed.retain(|name| name != "loops" || workload.number_ios.is_some());
        }
        let amount = workload.io_size.map_or(size, |amount| amount.of(size));
        Ok(RangedSection {
            section: placed,
            ranges: ranges.iter().map(|&(start, len)| start..start.saturating_add(len)).collect(),
            amount: Some(amount).filter(|&amount| amount < LARGEST_DRIVE),
        })
    }

    fn write_ranges(
        &self,
        index: usize,
        ranges: &[(u64, u64)],
        placed: &mut Section,
    ) -> Result<()> {
        let (workload, run) = (self.jobs[index].1, self.files.threads[index][0]);
        let (start, len) = ranges[0];
        let step = ranges.get(1).map_or(0, |second| second.0.saturating_sub(start));
        let end_together = ranges.iter().all(|range| range.0 + range.1 == start + len);
        ensure!(
            (0..).zip(ranges).all(|(thread, range)| range.0 == start + thread * step)
                && (end_together || ranges.iter().all(|range| range.1 == len)),
            "its threads' files cannot lie at equal distances. Give each thread a section"
        );
        ensure!(
            start + len < LARGEST_DRIVE,
            "the drive's size is not known while another tool has it. Give the section a size in \
             bytes, or give the drive back to the kernel"
        );
        let replaced = ["offset", "offset_increment", "offset_align", "fill_device", "filesize"];
        placed.retain(|name| !replaced.contains(&name));
        placed.set("offset", start);
        if step > 0 {
            placed.set("offset_increment", step);
        }
        // Within a larger file, a size is the amount of each pass and no range.
        let keeps_size = workload.file_size.is_some()
            && matches!(workload.size, Some(Quantity::Bytes(_)))
            && (step, run.count, self.width) == (0, 1, 1);
        match workload.file_size.filter(|(least, most)| least != most) {
            Some((least, most)) if end_together && run.count == 1 => {
                let end = start + len;
                placed.set("filesize", format_args!("{}-{end}", end.saturating_sub(most - least)));
            }
            Some((least, _))
                if !workload.time_based
                    && !matches!(workload.io_size.or(workload.size),
                        Some(Quantity::Bytes(bytes)) if bytes <= least * run.count) =>
            {
                bail!("fio would draw each file's size by chance. Give filesize one value")
            }
            _ if end_together && step > 0 || keeps_size => placed.set("filesize", start + len),
            _ => placed.set("size", len * self.width),
        }
        Ok(())
    }

    /// Refuses what would let one section spoil the data that another is to verify.
    fn check_sharing(&self, index: usize, places: &[SetPosition]) -> Result<()> {
        let (section, run) = (self.jobs[index].0, self.files.threads[index][0]);
        let is_verified = self.jobs.iter().any(|job| job.0.verifies());
        // Under zonemode=zbd, fio keeps to the whole zones within a range.
        let is_strided = section.is_on("zonesize") && !section.has_zones();
        ensure!(
            !(is_strided && section.may_write() && is_verified && places.len() > 1),
            "its zones would run on into the ranges of other files. Give all jobs one filename"
        );
        let extent = self.extents[index][0];
        let fills_its_files =
            extent.offset == 0 && extent.len.is_none_or(|len| len == places[run.set].slot);
        let differs = |&other: &usize| {
            self.files.are_shared(index, other)
                && (self.files.threads[other][0].count, self.extents[other][0])
                    != (run.count, extent)
        };
        let spoils = |other: usize| section.verifies() || self.jobs[other].0.verifies();
        ensure!(
            (run.is_in_order || !is_verified)
                && (run.count == 1
                    || fills_its_files
                    || !(0..self.jobs.len()).filter(differs).any(spoils)),
            "its files become one range, which would not match another section's use of them. \
             Give those sections the same files and sizes"
        );
        Ok(())
    }
}

/// A thread's `files` become one range, which can have neither a skew among them nor one in each.
fn check_skew(section: &Section, files: u64) -> Result<()> {
    let is_even = |order: &&str| {
        ["roundrobin", "random", "sequential"].iter().any(|it| order.starts_with(it))
    };
    let among = section.get("file_service_type").filter(|order| !is_even(order));
    let within = section.skew().filter(|_| section.pattern().starts_with("rand"));
    let skews = [("file_service_type", among), ("random_distribution", within)];
    match skews.into_iter().find_map(|(name, skew)| Some((name, skew?))) {
        Some((name, skew)) if files > 1 => bail!(
            "its {files} files become one range of the drive, where {name}={skew} would pick other \
             blocks. Give the section one file, and its skew with random_distribution"
        ),
        _ => Ok(()),
    }
}
