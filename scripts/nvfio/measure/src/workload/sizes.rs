//! A section's block sizes, by direction.

use anyhow::{Result, ensure};

use crate::job::{BLOCK_SIZE_OPTIONS, Section};

pub(crate) const READ: usize = 0;
pub(crate) const WRITE: usize = 1;
pub(crate) const TRIM: usize = 2;

const DEFAULT: u64 = 4096;

/// The sizes of the I/Os in one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct IoSize {
    pub least: u64,
    pub most: u64,
    /// Bytes in digits, or words where sizes are mixed.
    pub label: String,
}

impl IoSize {
    pub(super) fn between(least: u64, most: u64, words: &str) -> Self {
        Self { least, most, label: if least == most { least.to_string() } else { words.into() } }
    }

    /// The sizes of both.
    pub(super) fn and(&self, other: &Self) -> Self {
        if self == other {
            return self.clone();
        }
        let words = format!("{},{}", self.label, other.label);
        Self::between(self.least.min(other.least), self.most.max(other.most), &words)
    }

    /// For reads, writes and trims, as the section's options give them.
    pub(super) fn of(section: &Section) -> Result<[Self; 3]> {
        let mut sizes = [DEFAULT; 3].map(|bytes| Self::between(bytes, bytes, ""));
        for name in BLOCK_SIZE_OPTIONS.into_iter().rev() {
            for (_, value) in section.options().filter(|option| option.0 == name) {
                let parts =
                    if name == "bs" { directions_of_bs(value) } else { value.split(',').collect() };
                for (direction, size) in sizes.iter_mut().enumerate() {
                    // The last part stands for the directions after it too.
                    let part = parts[direction.min(parts.len() - 1)].trim();
                    if !part.is_empty() {
                        *size = Self::parse(section, name, part)?;
                    }
                }
            }
        }
        if section.is_on("bs_is_seq_rand") {
            let both = sizes[READ].and(&sizes[WRITE]);
            sizes.fill(both);
        }
        Ok(sizes)
    }

    /// One direction's part of an option: `4k`, `4k-16k` or `4k/90:64k/10`.
    fn parse(section: &Section, name: &str, part: &str) -> Result<Self> {
        let (mut least, mut most, mut words) = (u64::MAX, 0, Vec::new());
        let separators = if name == "bsrange" { &['-', ':'][..] } else { &[':'] };
        let count = if name == "bs" { 1 } else { usize::MAX };
        for entry in part.split(separators).filter(|entry| !entry.is_empty()).take(count) {
            let is_sum = entry.contains(['(', '$']);
            let share_at = entry.find('/').filter(|_| name == "bssplit");
            let (size, share) = entry.split_at(share_at.unwrap_or(entry.len()));
            // fio takes no range here, but reads its first size.
            let size = size.split_once('-').filter(|_| !is_sum).map_or(size, |(first, _)| first);
            let bytes = section.integer_in(name, size)?;
            (least, most) = (least.min(bytes), most.max(bytes));
            words.push(format!("{size}{share}"));
        }
        ensure!((1..=most).contains(&least), "{name}={part}: give sizes above 0");
        Ok(Self::between(least, most, &words.join(&separators[0].to_string())))
    }
}

/// fio cuts at the next comma, or else at a colon, or else at a dash. So `4k-64k` is no range.
fn directions_of_bs(mut value: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let is_sum = value.contains(['(', '$']);
    let marks = if is_sum { &[',', ':'][..] } else { &[',', ':', '-'] };
    while let Some((part, rest)) = marks.iter().find_map(|&mark| value.split_once(mark)) {
        parts.push(part);
        value = rest;
    }
    parts.push(value);
    parts
}
