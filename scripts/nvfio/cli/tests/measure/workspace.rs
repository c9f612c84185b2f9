//! A scratch folder to run the command in, and to read its results from.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use nvfio_testkit::{Finished, nvfio, read_json, repository, run};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) type Row = BTreeMap<String, String>;

pub(crate) struct Workspace(TempDir);

impl Workspace {
    /// Holds `job.fio`, in whose text spaces separate lines too.
    pub(crate) fn with_job(job: &str) -> Self {
        let workspace = Self(TempDir::new().unwrap());
        workspace.write("job.fio", &job.split_whitespace().collect::<Vec<_>>().join("\n"));
        workspace
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn script(&self, name: &str, body: &str) -> PathBuf {
        self.write(name, &format!("#!/bin/sh -e\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = nvfio();
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub(crate) fn nvfio(&self, arguments: &str) -> Finished {
        run(&mut self.command(arguments))
    }

    /// Runs a bash script here, which must succeed. `$root` is the checkout.
    #[track_caller]
    pub(crate) fn bash(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.current_dir(&self.0).env("root", repository()).args(["-ec", script]);
        run(&mut bash).succeeded().stdout.trim().to_owned()
    }

    /// The configured source of the fio in use.
    pub(crate) fn fio_source(&self) -> PathBuf {
        self.bash(r#"for part in common packages fio; do . "$root/scripts/lib/$part.sh"; done; fio_source"#).into()
    }

    #[track_caller]
    pub(crate) fn json(&self, name: &str) -> Value {
        self.json_so_far(name).unwrap_or_else(|| panic!("{name} is no JSON: {}", self.read(name)))
    }

    /// Of a file that a running command has perhaps not written yet.
    pub(crate) fn json_so_far(&self, name: &str) -> Option<Value> {
        read_json(&self.path(name))
    }

    #[track_caller]
    pub(crate) fn rows(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    /// These columns of each row of a result folder's summary, with spaces between them.
    #[track_caller]
    pub(crate) fn summary(&self, folder: &str, columns: &str) -> Vec<String> {
        let pick = |row: &Row| {
            let values = columns.split(' ').map(|column| &*row[column]);
            values.filter(|value| !value.is_empty()).collect::<Vec<_>>().join(" ")
        };
        let mut rows: Vec<_> =
            self.rows(&format!("{folder}/summary.csv")).iter().map(pick).collect();
        rows.sort();
        rows
    }
}

#[track_caller]
pub(crate) fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap_or_else(|_| panic!("no number under {column}: {row:?}"))
}
