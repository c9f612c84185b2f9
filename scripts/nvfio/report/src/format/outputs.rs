//! The files that are made from results, and the rule that none replaces a file of the user's.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

use super::files::{create_folder, write_whole};

/// How much of a file is searched for its signature. A page's title follows its style sheet.
const HEAD_BYTES: u64 = 16 << 10;
const HTML: &str = "<!DOCTYPE html>";

/// A file that nvfio makes, and may make again.
#[derive(Clone, Copy)]
pub(crate) struct OutputFile {
    pub(crate) name: &'static str,
    /// What such a file starts with, and what else its head has, whichever release wrote it.
    signature: &'static [&'static str],
}

impl OutputFile {
    pub(crate) const REPORT: Self =
        Self::new("report.html", &[HTML, "<title>nvfio: ", "nvfio report · "]);
    pub(crate) const SUMMARY: Self = Self::new("summary.md", &["## nvfio: "]);
    pub(crate) const ROWS: Self =
        Self::new("summary.csv", &["job,device,emulated,direction,mode,"]);
    pub(crate) const PROBES: Self = Self::new("iotlb.csv", &["emulated,mode,page_size,pages,"]);
    pub(crate) const ANSWER: Self = Self::new("answer.json", &["{\n", "\n  \"comparisons\": ["]);
    pub(crate) const REPEATS: Self =
        Self::new("repeats.csv", &["emulated,cell,job,direction,round,"]);
    pub(crate) const TIMELINES: Self =
        Self::new("timelines.csv", &["emulated,cell,job,direction,round,"]);
    pub(crate) const EFFECTS: Self = Self::new("effects.csv", &["emulated,question,subject,base,"]);
    pub(super) const OF_ONE_RUN: [Self; 8] = [
        Self::REPORT,
        Self::SUMMARY,
        Self::ROWS,
        Self::PROBES,
        Self::ANSWER,
        Self::REPEATS,
        Self::TIMELINES,
        Self::EFFECTS,
    ];
    /// The user names it.
    const JUNIT: Self = Self::new("", &["<?xml ", "<testsuites name=\"nvfio compare\""]);

    pub(crate) const JOINT_REPORT: Self =
        Self::new("report.html", &[HTML, " side by side</title>"]);
    pub(crate) const JOINT_SUMMARY: Self =
        Self::new("summary.md", &["## nvfio: ", " side by side\n"]);
    pub(crate) const JOINT_ROWS: Self =
        Self::new("summary.csv", &["", ",label,job,device,emulated,"]);
    pub(crate) const SIDE_BY_SIDE: [Self; 3] =
        [Self::JOINT_REPORT, Self::JOINT_SUMMARY, Self::JOINT_ROWS];

    pub(crate) const TREND_REPORT: Self =
        Self::new("trend.html", &[HTML, "<title>nvfio: History of "]);
    pub(crate) const TREND_ROWS: Self =
        Self::new("trend.csv", &["run,folder,started,label,emulated,"]);

    /// The pages of format versions 1 and 2 lack this, and their joint summary has no signature.
    const RECENT_PAGE: Self = Self::new("report.html", &[HTML, "<meta name=\"generator\""]);

    const fn new(name: &'static str, signature: &'static [&'static str]) -> Self {
        Self { name, signature }
    }

    /// Whether `folder` has this file, as nvfio wrote it.
    fn is_in(self, folder: &Path) -> bool {
        self.is_at(&folder.join(self.name))
    }

    fn is_at(self, path: &Path) -> bool {
        let mut head = Vec::new();
        let is_read = path.symlink_metadata().is_ok_and(|file| file.is_file())
            && File::open(path).and_then(|it| it.take(HEAD_BYTES).read_to_end(&mut head)).is_ok();
        let head = String::from_utf8_lossy(&head);
        is_read
            && head.starts_with(self.signature[0])
            && self.signature.iter().all(|part| head.contains(part))
    }

    /// Fails if `folder` has a file of this name that is not nvfio's own.
    pub(crate) fn check_replaceable(self, folder: &Path) -> Result<()> {
        let is_unsigned = self.signature == Self::JOINT_SUMMARY.signature
            && Self::JOINT_REPORT.is_in(folder)
            && !Self::RECENT_PAGE.is_in(folder);
        if is_unsigned || self.is_in(folder) { Ok(()) } else { check_absent(folder, self.name) }
    }
}

pub(super) fn check_absent(folder: &Path, name: &str) -> Result<()> {
    let path = folder.join(name);
    ensure!(
        path.symlink_metadata().is_err(),
        "{} is not of these results, and nvfio will not replace it. Move it away, or choose \
         another --out",
        path.display()
    );
    Ok(())
}

/// Writes all of `files` into `folder`, or none if one would replace a file of the user's.
pub(crate) fn write_outputs(folder: &Path, files: &[(OutputFile, String)]) -> Result<()> {
    files.iter().try_for_each(|(file, _)| file.check_replaceable(folder))?;
    files.iter().try_for_each(|(file, text)| write_whole(&folder.join(file.name), text.as_bytes()))
}

/// Writes a JUnit file, unless that would replace any other.
pub(crate) fn write_junit(path: &Path, xml: &str) -> Result<()> {
    // A script may have made an empty one with mktemp.
    let is_free = path.symlink_metadata().map_or(true, |it| it.is_file() && it.len() == 0);
    ensure!(
        is_free || OutputFile::JUNIT.is_at(path),
        "--junit {}: nvfio did not write that file, and will not replace it. Name another",
        path.display()
    );
    let path = std::path::absolute(path)?;
    path.parent().map_or(Ok(()), create_folder)?;
    write_whole(&path, xml.as_bytes())
}
