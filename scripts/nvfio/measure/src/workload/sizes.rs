//! A section's block sizes, by direction.

use anyhow::{Result, ensure};

use crate::job::{BLOCK_SIZE_OPTIONS, Section};

pub(crate) const READ: usize = 0;
pub(crate) const WRITE: usize = 1;
pub(crate) const TRIM: usize = 2;

const DEFAULT: u64 = 4096;

/// The sizes of the I/Os in one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockSize {
    pub least: u64,
    pub most: u64,
    /// Bytes in digits, or words where sizes are mixed.
    pub label: String,
}

impl BlockSize {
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
                let separators = if name == "bs" { &[',', ':'][..] } else { &[','] };
                let parts: Vec<_> = value.split(separators).map(str::trim).collect();
                for (direction, size) in sizes.iter_mut().enumerate() {
                    // The last part stands for the directions after it too.
                    let part = parts[direction.min(parts.len() - 1)];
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
        let texts: Vec<_> = match name {
            "bs" => vec![part],
            "bsrange" => part.split(['-', ':']).collect(),
            _ => part.split(':').filter_map(|share| share.split('/').next()).collect(),
        };
        let (mut least, mut most) = (u64::MAX, 0);
        for text in texts.into_iter().filter(|text| !text.is_empty()) {
            let bytes = section.integer_in(name, text)?;
            (least, most) = (least.min(bytes), most.max(bytes));
        }
        ensure!((1..=most).contains(&least), "{name}={part}: give sizes above 0");
        Ok(Self::between(least, most, part))
    }
}
