//! The I/O in a log that fio is to replay: one of its own, or blktrace's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use nvfio_util::lock;

use super::sizes::{READ, TRIM, WRITE};
use crate::job::{Section, split_names};

/// `struct blk_io_trace`, of Linux's `blktrace_api.h`.
const TRACE_RECORD: usize = 48;
const TRACE_MAGIC: u64 = 0x6561_7400;
const SECTOR: u64 = 512;

/// By `read_iolog`. A log may have gigabytes, and every cell asks.
static READ_BEFORE: Mutex<BTreeMap<String, Replay>> = Mutex::new(BTreeMap::new());

/// What all of a section's logs come to.
#[derive(Clone, Debug, Default)]
pub struct Replay {
    /// By direction, the least and the most bytes in one I/O.
    pub(super) sizes: [Option<(u64, u64)>; 3],
    pub written: u64,
    pub flushes: bool,
    /// Where the last byte that it touches ends.
    pub(super) end: u64,
    pub(super) files: BTreeSet<String>,
}

impl Replay {
    pub(super) fn of(section: &Section) -> Result<Option<Self>> {
        let Some(logs) = section.get("read_iolog") else { return Ok(None) };
        let mut known = lock(&READ_BEFORE);
        if !known.contains_key(logs) {
            let mut replay = Self::default();
            for path in split_names(logs) {
                replay.read(&path).with_context(|| format!("cannot replay {path}"))?;
            }
            known.insert(logs.to_owned(), replay);
        }
        let mut replay = known[logs].clone();
        replay.end /= section.integer("replay_scale")?.unwrap_or(1);
        Ok(Some(replay))
    }

    fn read(&mut self, path: &str) -> Result<()> {
        ensure!(fs::metadata(path)?.is_file(), "every run reads it anew, so use a plain file");
        let mut log = BufReader::new(File::open(path)?);
        let start = log.fill_buf()?;
        match [2, 3].into_iter().find(|n| start.starts_with(format!("fio version {n}").as_bytes()))
        {
            Some(version) => self.read_fio_log(log, version == 3),
            None => self.read_block_trace(log),
        }
    }

    fn add(&mut self, direction: usize, offset: u64, bytes: u64) {
        let (least, most) = self.sizes[direction].get_or_insert((bytes, bytes));
        (*least, *most) = (bytes.min(*least), bytes.max(*most));
        self.written = self.written.saturating_add(if direction == WRITE { bytes } else { 0 });
        self.end = self.end.max(offset.saturating_add(bytes));
    }

    /// A line has a time if the log is `timed`, a file, an action, and for I/O an offset and length.
    fn read_fio_log(&mut self, log: impl BufRead, timed: bool) -> Result<()> {
        for line in log.split(b'\n').skip(1) {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let words: Vec<_> = line.split_whitespace().skip(timed.into()).collect();
            match words[..] {
                [file, "add", ..] => drop(self.files.insert(file.to_owned())),
                [_, "sync" | "datasync", ..] => self.flushes = true,
                [_, action, offset, bytes, ..] => {
                    let direction = ["read", "write", "trim"].iter().position(|a| *a == action);
                    if let (Some(direction), Ok(offset), Ok(bytes)) =
                        (direction, offset.parse(), bytes.parse())
                    {
                        self.add(direction, offset, bytes);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_block_trace(&mut self, mut trace: impl BufRead) -> Result<()> {
        const QUEUED: u64 = 1;
        let [write, flush, other, discard] = [1 << 1, 1 << 2, 1 << 9 | 1 << 10, 1 << 13];
        let mut record = [0; TRACE_RECORD];
        while trace.read_exact(&mut record).is_ok() {
            let is_big_endian = record[0] == TRACE_MAGIC.to_be_bytes()[4];
            let field = |at: usize, len: usize| {
                let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
                let bytes = record[at..at + len].iter();
                if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) }
            };
            ensure!(
                field(0, 4) & !0xff == TRACE_MAGIC,
                "it is neither a log of fio's, of version 2 or 3, nor a binary trace of blktrace's"
            );
            let (sector, bytes, action) = (field(16, 8), field(24, 4), field(28, 4));
            io::copy(&mut trace.by_ref().take(field(46, 2)), &mut io::sink())?;
            let is = |category: u64| action >> 16 & category != 0;
            if action & 0xffff != QUEUED || is(other) {
                continue;
            }
            self.flushes |= is(flush);
            let direction = [(discard, TRIM), (write, WRITE)].into_iter().find(|kind| is(kind.0));
            if bytes > 0 {
                self.add(
                    direction.map_or(READ, |kind| kind.1),
                    sector.saturating_mul(SECTOR),
                    bytes,
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_read_once() {
        let log = tempfile::NamedTempFile::new().unwrap();
        fs::write(&log, "fio version 2 iolog\nf add\nf write 0 4096\n").unwrap();
        let mut section = Section::named("a");
        section.set("read_iolog", log.path().display());
        let written = || Replay::of(&section).unwrap().unwrap().written;
        assert_eq!(written(), 4096);
        drop(log);
        assert_eq!(written(), 4096);
    }

    #[test]
    fn a_block_trace_counts_what_was_queued() {
        let record = |sector: u64, bytes: u32, action: u32| {
            let mut record = [0; TRACE_RECORD];
            record[..4].copy_from_slice(&0x6561_7407_u32.to_le_bytes());
            record[16..24].copy_from_slice(&sector.to_le_bytes());
            record[24..28].copy_from_slice(&bytes.to_le_bytes());
            record[28..32].copy_from_slice(&action.to_le_bytes());
            record
        };
        let (read, write, completed) = (0x1_0001, 0x2_0001, 0x2_0008);
        let trace = [record(0, 512, read), record(8, 8192, write), record(99, 4096, completed)];
        let mut replay = Replay::default();
        replay.read_block_trace(trace.as_flattened()).unwrap();
        assert_eq!(replay.sizes, [Some((512, 512)), Some((8192, 8192)), None]);
        assert_eq!((replay.written, replay.end), (8192, 12288));
    }
}
