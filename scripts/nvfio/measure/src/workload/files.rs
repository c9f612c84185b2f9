//! Which threads fio would give the same file.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Result, ensure};
use nvfio_driver::DeviceName;

use super::io::{Quantity, SectionIo};
use crate::job::{IMAGE_OPTIONS, Section, succession, takes_only_devices};

/// No file can have these names.
const THE_DRIVE: &str = "\0drive";
const REPLAYED: &str = "\0replayed";

/// Files that some thread uses together, and that therefore lie side by side.
#[derive(Debug)]
pub(super) struct FileSet {
    pub(super) kind: FileKind,
    /// How many files it has.
    pub(super) count: u64,
    /// The size of its first file, if that is a plain one that exists.
    pub(super) existing_size: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileKind {
    /// It is as large as the jobs make it.
    Regular,
    /// It has a size of its own.
    Device,
    /// It stands for the drive, in a section that has neither a file nor a size.
    WholeDrive,
    /// A log's offsets cannot be moved.
    Replayed,
}

/// A thread's files: `count` of a set, from the `first` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileRun {
    pub(super) set: usize,
    pub(super) first: u64,
    pub(super) count: u64,
    /// They lie in the order in which the thread names them, with none between.
    pub(super) is_in_order: bool,
}

/// The files of some sections.
#[derive(Debug, Default)]
pub(super) struct Files {
    pub(super) sets: Vec<FileSet>,
    /// By section and thread. A section that uses no drive has none.
    pub(super) threads: Vec<Vec<FileRun>>,
    /// A file's set, and its place there.
    places: HashMap<String, (usize, u64)>,
}

impl Files {
    pub(super) fn of(jobs: &[(&Section, &SectionIo)]) -> Result<Self> {
        let mut files = Self::default();
        for (section, replay) in jobs.iter().filter_map(|job| Some((job.0, job.1.replay.as_ref()?)))
        {
            let set = files.add(&[REPLAYED.into()], 1, FileKind::Replayed).set;
            let redirected = section.original.get("replay_redirect").map(String::from);
            let names = redirected.into_iter().chain(replay.files.iter().cloned());
            files.places.extend(names.map(|name| (name, (set, 0))));
        }
        let order = succession(jobs.iter().map(|job| job.0));
        for (index, &(section, workload)) in jobs.iter().enumerate() {
            let earlier = (0..index).filter(|&other| order.precedes(other, index));
            let threads = match files.written_for(index, earlier, jobs) {
                _ if !section.uses_drive() => Vec::new(),
                Some(writer) => {
                    let theirs = files.threads[writer].iter().copied();
                    theirs.cycle().take(workload.numjobs as usize).collect()
                }
                None => files.of_threads(section, workload)?,
            };
            files.threads.push(threads);
        }
        Ok(files)
    }

    /// Whether two sections have a file in common.
    pub(super) fn are_shared(&self, one: usize, other: usize) -> bool {
        let meet = |a: &FileRun, b: &FileRun| {
            a.set == b.set && a.first < b.first + b.count && b.first < a.first + a.count
        };
        self.threads[one].iter().any(|a| self.threads[other].iter().any(|b| meet(a, b)))
    }

    /// fio fills a file before a job reads it. So a section that names no file and only reads gets
    /// the files of an earlier one that names none and writes, as with `--filename` for both.
    fn written_for(
        &self,
        reader: usize,
        earlier: impl Iterator<Item = usize>,
        jobs: &[(&Section, &SectionIo)],
    ) -> Option<usize> {
        let (section, workload) = jobs[reader];
        if names_files(section) || !(section.verifies_others() || section.is_read_only()) {
            return None;
        }
        let suits = |&writer: &usize| {
            let (theirs, written) = jobs[writer];
            theirs.uses_drive()
                && !names_files(theirs)
                && written.write_share > 0.0
                && (section.verifies() || covers(written, workload))
                && (written.numjobs == 1 || written.numjobs >= workload.numjobs)
                && theirs.original.get("nrfiles") == section.original.get("nrfiles")
        };
        earlier.filter(suits).max_by_key(|&writer| {
            let (theirs, written) = jobs[writer];
            let same = |name| theirs.get(name) == section.get(name);
            let is_taken = (writer + 1..reader).any(|other| self.are_shared(writer, other));
            let checks =
                [same("verify"), same("verify_pattern"), written.offset == workload.offset];
            let sizes =
                [written.size == workload.size, written.all_sizes() == workload.all_sizes()];
            (checks, sizes, !is_taken, std::cmp::Reverse(writer))
        })
    }

    fn of_threads(&mut self, section: &Section, workload: &SectionIo) -> Result<Vec<FileRun>> {
        let (original, threads) = (&section.original, workload.numjobs as usize);
        let image: Vec<_> = IMAGE_OPTIONS.iter().filter_map(|name| original.get(name)).collect();
        let has_size =
            matches!(workload.size, Some(Quantity::Bytes(_))) || workload.file_size.is_some();
        let is_placed = [workload.offset, workload.offset_increment] != [Quantity::Bytes(0); 2];
        let needs_own_data = section.verifies() && section.may_write() && !is_placed;
        let shared = if workload.replay.is_some() {
            self.add(&[REPLAYED.into()], 1, FileKind::Replayed)
        } else if !image.is_empty() {
            self.add(&[image.join("\0")], 1, FileKind::Device)
        } else if let Some(first) = original.files.first() {
            let mut names = original.files.clone();
            names.dedup();
            // fio takes a share, or all, only of what has a size already.
            let is_device = original.get("ioengine").is_some_and(takes_only_devices)
                || is_device(first)
                || !has_size && !Path::new(first).is_file();
            let kind = if is_device { FileKind::Device } else { FileKind::Regular };
            self.add(&names, names.len() as u64, kind)
        } else if let Some(folder) = original.get("opendir") {
            ensure!(
                matches!(workload.size, Some(Quantity::Bytes(_))),
                "[{}] opendir: a sweep does not look at those files. Give their size with size=",
                section.name
            );
            self.add(&[folder.into()], 1, FileKind::Regular)
        } else if is_device(&original.header) {
            self.add(std::slice::from_ref(&original.header), 1, FileKind::Device)
        } else if !has_size && !names_files(section) && !needs_own_data {
            self.add(&[THE_DRIVE.into()], 1, FileKind::WholeDrive)
        } else {
            return (0..threads).map(|thread| self.generated(section, workload, thread)).collect();
        };
        Ok(vec![shared; threads])
    }

    /// The files that fio names itself. They are known by the first.
    fn generated(
        &mut self,
        section: &Section,
        workload: &SectionIo,
        thread: usize,
    ) -> Result<FileRun> {
        let original = &section.original;
        let count = section.integer_in("nrfiles", original.get("nrfiles").unwrap_or("1"))?.max(1);
        // Threads whose ranges lie apart already need no files of their own.
        let are_apart = match (workload.offset_increment, workload.size) {
            (Quantity::Bytes(step), Some(Quantity::Bytes(size)))
            | (Quantity::Percent(step), Some(Quantity::Percent(size))) => step >= size,
            _ => false,
        };
        let format = original.get("filename_format");
        let thread = if are_apart && format.is_none() && count == 1 { 0 } else { thread };
        let name = format.unwrap_or("$jobname.$jobnum.$filenum");
        let name = name.replace("$jobnum", &thread.to_string()).replace("$filenum", "0");
        let path = section.path_of(&name.replace("$jobname", &original.header), thread);
        // A name such as a.0.0 only looks like a PCI address.
        let kind = if is_node(&path) { FileKind::Device } else { FileKind::Regular };
        Ok(self.add(std::slice::from_ref(&path), count, kind))
    }

    /// `count` files, the first of which have these names.
    fn add(&mut self, names: &[String], count: u64, kind: FileKind) -> FileRun {
        let known = names.iter().find_map(|name| self.places.get(name));
        let set = known.map_or(self.sets.len(), |(set, _)| *set);
        if set == self.sets.len() {
            let file = fs::metadata(&names[0]).ok().filter(fs::Metadata::is_file);
            self.sets.push(FileSet { kind, count: 0, existing_size: file.map(|file| file.len()) });
        }
        let (files, mut first) = (&mut self.sets[set].count, u64::MAX);
        for name in names {
            let place = *self.places.entry(name.clone()).or_insert((set, *files));
            if place.0 == set {
                (first, *files) = (first.min(place.1), (*files).max(place.1 + 1));
            }
        }
        *files = (*files).max(first.saturating_add(count));
        let is_in_order = (first..).zip(names).all(|(at, name)| self.places[name] == (set, at));
        FileRun { set, first, count, is_in_order }
    }
}

/// Whether the `reader` has a size, and stays within the range that is `written`.
fn covers(written: &SectionIo, reader: &SectionIo) -> bool {
    let start =
        |workload: &SectionIo| (workload.offset, workload.offset_increment, workload.file_size);
    start(written) == start(reader)
        && match (written.size, reader.size) {
            (Some(Quantity::Bytes(theirs)), Some(Quantity::Bytes(ours))) => ours <= theirs,
            (theirs, ours) => theirs == ours && (ours.is_some() || reader.file_size.is_some()),
        }
}

fn names_files(section: &Section) -> bool {
    let mut options = IMAGE_OPTIONS.into_iter().chain(["filename", "filename_format", "opendir"]);
    options.any(|name| section.original.get(name).is_some())
        || section.get("read_iolog").is_some()
        || is_device(&section.original.header)
}

fn is_node(name: &str) -> bool {
    name.starts_with("/dev/") && !name.starts_with("/dev/shm/")
}

fn is_device(name: &str) -> bool {
    let is_special = |kind: fs::FileType| kind.is_block_device() || kind.is_char_device();
    is_node(name)
        || name.contains("trtype=")
        || name.parse::<DeviceName>().is_ok()
        || fs::metadata(name).is_ok_and(|file| is_special(file.file_type()))
}
