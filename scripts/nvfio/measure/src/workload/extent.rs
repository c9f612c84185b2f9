//! The part of each of its files that a thread uses, as fio's `setup_files` works it out.

use anyhow::{Result, ensure};

use super::io::{Quantity, SectionIo};
use super::sizes::{IoSize, READ, WRITE};
use crate::job::Section;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileExtent {
    pub(super) offset: u64,
    /// `None` reaches to the end of a file that has no size.
    pub(super) len: Option<u64>,
    /// How far its last block may reach past that.
    pub(super) overhang: u64,
    /// At a file's end its pattern starts over, which it would not do within a larger drive.
    pub(super) starts_over: bool,
}

impl FileExtent {
    /// On each of `parts` devices that have this `capacity`.
    pub(super) fn on_device(
        section: &Section,
        workload: &SectionIo,
        thread: u64,
        parts: u64,
        capacity: u64,
    ) -> Result<Self> {
        if let Some(replay) = &workload.replay {
            return Ok(Self { offset: 0, len: Some(replay.end), overhang: 0, starts_over: false });
        }
        let least = workload.sizes.iter().map(|size| size.least).min().unwrap_or(1);
        let whole = workload.file_size.map_or(capacity, |(_, most)| most);
        let step = workload.offset_increment.of(whole);
        let mut offset = workload.offset.of(whole).saturating_add(step.saturating_mul(thread));
        if [workload.offset, workload.offset_increment]
            .iter()
            .any(|l| matches!(l, Quantity::Percent(_)))
        {
            let alignment = workload.offset_align.unwrap_or(least);
            offset = offset.checked_next_multiple_of(alignment).unwrap_or(u64::MAX);
        }
        let rest = whole.saturating_sub(offset);
        let len = match (workload.size, workload.file_size) {
            (Some(share @ Quantity::Percent(_)), _) => {
                Some(share.of(whole).min(rest) / least * least)
            }
            (_, Some(_)) => Some(rest),
            (Some(Quantity::Bytes(size)), None) if section.is_on("fill_device") => {
                Some(size / parts).filter(|&len| len < rest)
            }
            (size, None) => size.map(|size| size.of(whole) / parts),
        };
        ensure!(len != Some(0), "its offset, size and filesize leave no room for I/O");
        // fio fits a size that it draws into the range, and one that is fixed only into the device.
        let all = workload.all_sizes();
        let overhangs = |size: &&IoSize| {
            size.least == size.most && (size.most > all.least || len.unwrap_or(0) % size.most != 0)
        };
        let overhang =
            workload.sizes_in_use().filter(overhangs).map(|size| size.most).max().unwrap_or(0);
        Ok(Self { offset, len, overhang, starts_over: false })
    }

    /// In each of `parts` plain files. `laid_out` is their size so far, and grows as fio would
    /// extend them.
    pub(super) fn in_file(
        section: &Section,
        workload: &SectionIo,
        thread: u64,
        parts: u64,
        laid_out: &mut Option<u64>,
        capacity: u64,
    ) -> Result<Self> {
        let sizes = workload.all_sizes();
        let size = laid_out.filter(|&size| size >= sizes.most);
        let fills = section.is_on("fill_device");
        let whole = size.filter(|_| !fills).unwrap_or(capacity);
        let mut extent = Self::on_device(section, workload, thread, parts, whole)?;
        if section.original.is_on("file_append") {
            extent.offset = size.unwrap_or(0);
        }
        let to_the_end = size.filter(|_| !fills).map(|size| size.saturating_sub(extent.offset));
        let Some(mut len) = extent.len.or(to_the_end) else { return Ok(extent) };
        ensure!(len > 0, "its offset lies past the end of its file. Give it a size");
        let end = extent.offset.saturating_add(len);
        if size.is_none_or(|size| size <= end) {
            *laid_out = Some(end);
            // Its pattern ends only where a block ends with the file.
            let stride = sizes.least.saturating_add(workload.skip);
            extent.starts_over = extent.offset == 0
                && workload.skip > 0
                && (sizes.least < sizes.most || (len - 1) % stride >= sizes.least);
            // A block that the file's end would cut is left out.
            let cut = len % stride;
            if cut < sizes.least.min(len) && ends_with_last_block(section, workload, parts) {
                len -= cut;
            }
        }
        Ok(Self { len: Some(len), ..extent })
    }
}

/// Whether the job ends with the last whole block of each file, where within a larger range it
/// would go on to do all of its size.
fn ends_with_last_block(section: &Section, workload: &SectionIo, parts: u64) -> bool {
    let sizes = workload.all_sizes();
    let is_drawn = workload.file_size.is_some_and(|(least, most)| least != most);
    let visits_each_once = if section.pattern().starts_with("rand") {
        parts > 1 && !section.is_on("norandommap")
    } else {
        !(workload.directions[READ] && workload.directions[WRITE])
    };
    visits_each_once && !is_drawn && (sizes.least == sizes.most || parts > 1)
}
