//! The I/O that a section asks for, in numbers.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nvfio_driver::units::Size;

use super::replay::Replay;
use super::sizes::{IoSize, READ, TRIM, WRITE};
use crate::job::Section;

/// fio's own limit.
pub(crate) const MAX_THREADS: u32 = 4096;

/// An offset or a size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quantity {
    Bytes(u64),
    /// Of the file.
    Percent(u64),
}

impl Quantity {
    pub(super) fn of(self, whole: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => whole / 100 * percent + whole % 100 * percent / 100,
        }
    }

    fn parse(section: &Section, name: &str) -> Result<Option<Self>> {
        let Some(text) = section.get(name) else { return Ok(None) };
        let length = if let Some(percent) = text.strip_suffix('%') {
            let percent = section.integer_in(name, percent)?;
            ensure!(percent <= 100, "{name}={text}: fio takes 100% at most");
            Self::Percent(percent)
        } else if let Some(zones) = text.strip_suffix('z') {
            let zone = section.integer("zonesize")?.unwrap_or(0);
            Self::Bytes(section.integer_in(name, zones)?.saturating_mul(zone))
        } else {
            Self::Bytes(section.integer_in(name, text)?)
        };
        Ok(Some(length).filter(|length| length.of(100) > 0))
    }
}

/// One section, read by fio's rules. Amounts are those of one thread.
#[derive(Clone, Debug)]
pub struct SectionIo {
    /// Which of reads, writes and trims its pattern has.
    pub(super) directions: [bool; 3],
    /// By direction, those of its verification too.
    pub sizes: [IoSize; 3],
    /// The bytes that a sequential pattern leaves out after each I/O.
    pub(super) skip: u64,
    pub iodepth: u32,
    pub numjobs: u32,
    pub(super) offset: Quantity,
    pub(super) offset_increment: Quantity,
    pub(super) offset_align: Option<u64>,
    /// Of all its files together. `None` reaches to their ends.
    pub(super) size: Option<Quantity>,
    /// The least and the most for each file.
    pub(super) file_size: Option<(u64, u64)>,
    pub(super) io_size: Option<Quantity>,
    pub number_ios: Option<u64>,
    pub loops: u64,
    /// The share of its I/Os that are writes.
    pub write_share: f64,
    /// Its `startdelay`.
    pub(super) delay: Duration,
    /// Only its `runtime` ends it.
    pub time_based: bool,
    /// How long it takes at most, where it has a limit.
    pub duration: Option<Duration>,
    /// The most bytes in one of its buffers, and how far they lie off a page's start.
    pub largest_io: u64,
    pub buffer_shift: u64,
    pub replay: Option<Replay>,
    pub flushes: bool,
}

impl SectionIo {
    pub fn of(section: &Section) -> Result<Self> {
        Self::parse(section).with_context(|| format!("[{}]", section.name))
    }

    fn parse(section: &Section) -> Result<Self> {
        let count = |name| -> Result<u32> {
            let count = section.get(name).map_or(Ok(1), |text| section.integer_in(name, text))?;
            let count = count.try_into().ok().filter(|&count| count > 0);
            count.with_context(|| format!("{name}: a sweep needs a plain number above 0 here"))
        };
        let numjobs = count("numjobs")?;
        ensure!(numjobs <= MAX_THREADS, "{numjobs} threads are over fio's limit of {MAX_THREADS}");
        let length = |name| Quantity::parse(section, name);
        let (directions, replay) = (directions(section)?, Replay::of(section)?);
        let asked = IoSize::of(section)?;
        let sizes = sizes_as_run(section, directions, &asked, replay.as_ref());
        let has_buffers = !section.only_trims() || section.verifies() || replay.is_some();
        let largest = asked.iter().chain(&sizes[..TRIM]).map(|size| size.most).max();
        let runtime = Some(section.time("runtime")?).filter(|runtime| !runtime.is_zero());
        let delay = section.time("startdelay")?;
        let waits = delay.saturating_add(section.time("ramp_time")?);
        let syncs = ["fsync", "fdatasync", "end_fsync", "fsync_on_close"];
        Ok(Self {
            skip: skip(section)?,
            iodepth: count("iodepth")?,
            numjobs,
            offset: length("offset")?.unwrap_or(Quantity::Bytes(0)),
            offset_increment: length("offset_increment")?.unwrap_or(Quantity::Bytes(0)),
            offset_align: section.integer("offset_align")?,
            size: length("size")?.filter(|size| *size != Quantity::Percent(100)),
            file_size: file_size(section)?,
            io_size: length("io_size")?,
            number_ios: section.integer("number_ios")?,
            loops: section.integer("loops")?.unwrap_or(1),
            write_share: write_share(section, directions)?,
            delay,
            time_based: section.is_on("time_based") && runtime.is_some(),
            duration: runtime.map(|runtime| runtime.saturating_add(waits)),
            largest_io: largest.filter(|_| has_buffers).unwrap_or(0),
            buffer_shift: section.integer("iomem_align")?.unwrap_or(0),
            flushes: section.may_write() && syncs.iter().any(|name| section.is_on(name))
                || replay.as_ref().is_some_and(|replay| replay.flushes),
            directions,
            sizes,
            replay,
        })
    }

    /// The sizes in each direction that its pattern or its log has.
    pub(super) fn sizes_in_use(&self) -> impl Iterator<Item = &IoSize> {
        let is_used = |direction: &usize| match &self.replay {
            Some(replay) => replay.sizes[*direction].is_some(),
            None => self.directions[*direction],
        };
        [READ, WRITE, TRIM].into_iter().filter(is_used).map(|direction| &self.sizes[direction])
    }

    /// Whether its pattern or its log has reads.
    pub fn reads(&self) -> bool {
        self.replay.as_ref().map_or(self.directions[READ], |replay| replay.sizes[READ].is_some())
    }

    pub fn replays_trims(&self) -> bool {
        self.replay.as_ref().is_some_and(|replay| replay.sizes[TRIM].is_some())
    }

    /// Whether it writes data to every block of its range before it comes to any a second time.
    pub fn writes_each_block(&self, section: &Section) -> bool {
        let leaves_blocks_out = [
            "norandommap",
            "random_distribution",
            "percentage_random",
            "ba",
            "zoneskip",
            "write_mode",
            "verify_only",
            "trim_percentage",
        ];
        matches!(section.get("rw"), Some("write" | "randwrite"))
            && self.replay.is_none()
            && !leaves_blocks_out.iter().any(|name| section.is_on(name))
    }

    /// All of those together.
    pub fn all_sizes(&self) -> IoSize {
        let mut sizes: Vec<_> = self.sizes_in_use().cloned().collect();
        sizes.dedup();
        sizes.into_iter().reduce(|all, size| all.and(&size)).unwrap_or(self.sizes[READ].clone())
    }
}

fn directions(section: &Section) -> Result<[bool; 3]> {
    let pattern = section.pattern();
    Ok(match pattern.strip_prefix("rand").unwrap_or(pattern) {
        "read" => [true, false, false],
        "write" => [false, true, false],
        "trim" => [false, false, true],
        "rw" | "readwrite" => [true, true, false],
        "trimwrite" => [false, true, true],
        _ => bail!("rw={pattern} is none of fio's patterns, such as read, randwrite or randrw"),
    })
}

fn skip(section: &Section) -> Result<u64> {
    match section.get("rw").and_then(|rw| rw.split_once(':')) {
        Some((pattern, skip)) if !pattern.starts_with("rand") && !skip.starts_with('-') => {
            section.integer_in("rw", skip)
        }
        _ => Ok(0),
    }
}

fn file_size(section: &Section) -> Result<Option<(u64, u64)>> {
    let Some(text) = section.get("filesize") else { return Ok(None) };
    let (least, most) = text.split_once(['-', ':']).unwrap_or((text, text));
    let [least, most] = [least, most].map(|size| section.integer_in("filesize", size));
    Ok(Some((least?, most?)).filter(|(least, _)| *least > 0))
}

fn write_share(section: &Section, [reads, writes, _]: [bool; 3]) -> Result<f64> {
    let mix = section.options().rfind(|(name, _)| matches!(*name, "rwmixread" | "rwmixwrite"));
    let percent = match mix {
        _ if !writes || section.is_on("verify_only") => 0,
        _ if !reads => 100,
        Some(("rwmixread", text)) => 100u64.saturating_sub(section.integer_in("rwmixread", text)?),
        Some((name, text)) => section.integer_in(name, text)?.min(100),
        None => 50,
    };
    Ok(percent as f64 / 100.0)
}

/// A log has sizes of its own, and what is verified or trimmed after a write has that write's.
fn sizes_as_run(
    section: &Section,
    [reads, writes, trims]: [bool; 3],
    asked: &[IoSize; 3],
    replay: Option<&Replay>,
) -> [IoSize; 3] {
    let mut sizes = asked.clone();
    if let Some(replay) = replay {
        for (size, logged) in sizes.iter_mut().zip(replay.sizes) {
            if let Some((least, most)) = logged {
                *size = IoSize::between(least, most, &format!("{}-{}", Size(least), Size(most)));
            }
        }
        return sizes;
    }
    if section.pattern() == "randtrimwrite" {
        sizes[WRITE] = asked[TRIM].clone();
    }
    if !trims {
        sizes[TRIM] = asked[WRITE].clone();
    }
    if section.verifies() && (writes || trims) {
        let checked = sizes[if writes { WRITE } else { TRIM }].clone();
        sizes[READ] = if reads { asked[READ].and(&checked) } else { checked };
    }
    sizes
}
