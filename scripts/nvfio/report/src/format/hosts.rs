//! The folder of a run on several machines: `hosts.json`, and a result folder for each host.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::files::{create_folder, create_inner_folder, read_text, write_record, write_whole};
use super::folder::{
    HOSTS_FILE, HOSTS_FOLDER, REPEATS_FOLDER, RUN_FILE, check_out, check_unused, holds_hosts,
    holds_run, lock, parse_run, repeat_files,
};
use super::outputs::OutputFile;

/// What `hosts.json` holds.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Hosts {
    /// As the user last typed it.
    pub(crate) command: Vec<String>,
    pub(crate) hosts: Vec<HostRecord>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct HostRecord {
    /// Also that of its folder.
    pub(crate) name: String,
    /// Why it has not finished.
    pub(crate) problem: Option<String>,
}

impl Hosts {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(HOSTS_FILE);
        let read = || -> Result<Self> {
            let all: Self = serde_json::from_str(&read_text(&file)?)?;
            ensure!(all.hosts.iter().all(|host| is_file_name(&host.name)), "a name is a path");
            Ok(all)
        };
        read().with_context(|| format!("{} is damaged (copy the folder again)", file.display()))
    }
}

fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref())
}

pub(crate) fn folder_of_host(folder: &Path, name: &str) -> PathBuf {
    folder.join(HOSTS_FOLDER).join(name)
}

/// Such a folder while it is being written.
pub struct HostsFolder {
    path: PathBuf,
    record: Hosts,
    _lock: File,
}

impl HostsFolder {
    /// Whether [`Self::open`] would take `path`. It changes nothing.
    pub fn check(path: &Path, resumes: bool) -> Result<()> {
        let path_shown = path.display();
        ensure!(
            !holds_run(path),
            "{path_shown} already holds results of one machine: choose another --out"
        );
        if !holds_hosts(path) {
            return check_unused(path, HOSTS_FOLDER, HOSTS_FILE);
        }
        ensure!(
            resumes,
            "{path_shown} already holds results: choose another --out, or go on with --resume"
        );
        let hosts = Hosts::read(path)?.hosts;
        hosts.iter().try_for_each(|host| check_out(&folder_of_host(path, &host.name), true))?;
        OutputFile::SIDE_BY_SIDE.iter().try_for_each(|file| file.check_replaceable(path))
    }

    /// Hosts that the folder has from an earlier start stay in it.
    pub fn open(path: &Path, command: Vec<String>, resumes: bool) -> Result<Self> {
        create_folder(path)?;
        let lock = lock(path)?;
        Self::check(path, resumes)?;
        let earlier = if holds_hosts(path) { Hosts::read(path)? } else { Hosts::default() };
        create_inner_folder(&path.join(HOSTS_FOLDER))?;
        Ok(Self { path: path.into(), record: Hosts { command, ..earlier }, _lock: lock })
    }

    /// The host counts as unfinished until [`Self::set_problem`] says otherwise.
    pub fn start(&mut self, name: &str) -> Result<Mirror> {
        ensure!(is_file_name(name), "{name:?} cannot be a folder's name");
        self.set_problem(name, Some("it has not finished".into()))?;
        Mirror::at(folder_of_host(&self.path, name))
    }

    pub fn set_problem(&mut self, name: &str, problem: Option<String>) -> Result<()> {
        match self.record.hosts.iter_mut().find(|host| host.name == name) {
            Some(host) => host.problem = problem,
            None => self.record.hosts.push(HostRecord { name: name.into(), problem }),
        }
        write_record(
            &self.path.join(HOSTS_FILE),
            &(serde_json::to_string_pretty(&self.record)? + "\n"),
        )
    }
}

/// One of two copies of a result folder, which are kept alike file by file.
///
/// Only the records are copied, and no report. What is stored may come from anywhere, so its name
/// cannot lead out of the folder, and a `run.json` is taken only if it is sound.
pub struct Mirror(PathBuf);

impl Mirror {
    pub fn at(path: PathBuf) -> Result<Self> {
        create_inner_folder(&path)?;
        create_inner_folder(&path.join(REPEATS_FOLDER))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The name and contents of `run.json`, if there is one. It is to be read before the files
    /// that it counts, and stored after them.
    pub fn index(&self) -> Result<Option<(&'static str, Vec<u8>)>> {
        let text = holds_run(&self.0).then(|| read_text(&self.0.join(RUN_FILE))).transpose()?;
        Ok(text.map(|text| (RUN_FILE, text.into_bytes())))
    }

    /// The names of the repeats' files and logs.
    pub fn repeats(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.0.join(REPEATS_FOLDER))? {
            names.push(format!("{REPEATS_FOLDER}/{}", entry?.file_name().display()));
        }
        names.retain(|name| is_of_repeat(name));
        Ok(names)
    }

    pub fn store(&self, name: &str, contents: &[u8]) -> Result<()> {
        let file = self.0.join(name);
        if name != RUN_FILE {
            ensure!(is_of_repeat(name), "{name:?} is no file of a result folder");
            return write_whole(&file, contents);
        }
        let text = String::from_utf8_lossy(contents);
        for (index, cell) in parse_run(&file, &text)?.cells.iter().enumerate() {
            let last = cell.finished.checked_sub(1).map(|it| repeat_files(&self.0, index, it));
            let has_files = last.iter().flatten().all(|file| file.is_file());
            ensure!(has_files, "its {RUN_FILE} counts a repeat whose files did not come");
        }
        write_record(&file, &text)
    }
}

/// Such as `runs/007-2.fio.json`.
fn is_of_repeat(name: &str) -> bool {
    let file = name.strip_prefix(REPEATS_FOLDER).and_then(|rest| rest.strip_prefix('/'));
    file.is_some_and(|file| {
        file.starts_with(|first: char| first.is_ascii_digit())
            && (file.ends_with(".json") || file.ends_with(".log"))
            && file.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    })
}
