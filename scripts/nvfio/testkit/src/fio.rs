//! Runs the real fio, and reads its JSON and the engine's statistics.

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Instant;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Finished, engine, run};

/// The fio under test: the one that `FIO` names, or the one on PATH.
pub fn fio_program() -> OsString {
    std::env::var_os("FIO").unwrap_or("fio".into())
}

/// A figure of fio's JSON, or of the engine's statistics.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// One run of fio, in a scratch folder of its own.
pub struct Fio {
    command: Command,
    folder: TempDir,
}

impl Fio {
    /// Runs `job` through the engine. `job` is a job file in which spaces separate lines too, such
    /// as `"filename=sim [a] rw=read"`; what precedes the first section is global.
    pub fn new(job: &str) -> Self {
        let engine = engine();
        Self::with_engine(&engine.to_string_lossy(), &format!("nvfio_stats=stats.jsonl {job}"))
    }

    /// The same under another ioengine.
    pub fn with_engine(ioengine: &str, job: &str) -> Self {
        let folder = TempDir::new().expect("a scratch folder");
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).expect("chmod");
        let lines = job.split_whitespace().collect::<Vec<_>>().join("\n");
        let text = format!("[global]\nioengine={ioengine}\n{lines}\n");
        fs::write(folder.path().join("job.fio"), text).expect("a job file");
        let mut command = Command::new(fio_program());
        command.current_dir(folder.path());
        command.args(["--output-format=json", "--output=fio.json", "job.fio"]);
        Self { command, folder }
    }

    /// Runs as this user and group.
    pub fn as_user(mut self, id: u32) -> Self {
        // A fio that was built in our cache may lie where that user cannot go.
        if let Ok(program) = fs::canonicalize(self.command.get_program()) {
            let mut command = Command::new(self.folder.path().join("fio"));
            // By another process: a descriptor of ours could leak into a fork, and keep it busy.
            run(Command::new("cp").arg(program).arg(command.get_program())).succeeded();
            command.args(self.command.get_args()).current_dir(self.folder.path());
            self.command = command;
        }
        self.command.uid(id).gid(id);
        self
    }

    /// Runs fio under another program, such as `["prlimit", "--memlock=65536"]`.
    pub fn under(mut self, wrapper: &[&str]) -> Self {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg(self.command.get_program()).args(self.command.get_args());
        command.current_dir(self.folder.path());
        self.command = command;
        self
    }

    /// The command, for a test that starts and signals fio itself.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Runs fio to its end.
    #[track_caller]
    pub fn run(mut self) -> FioRun {
        let finished = run(&mut self.command);
        self.collect(finished)
    }

    /// Waits for a fio that was started from [`command`](Self::command).
    #[track_caller]
    pub fn wait_for(self, child: Child) -> FioRun {
        let finished = Finished::new(&self.command, Instant::now(), child.wait_with_output());
        self.collect(finished)
    }

    fn collect(self, mut finished: Finished) -> FioRun {
        // fio puts its messages in front of the JSON.
        let output = fs::read_to_string(self.folder.path().join("fio.json")).unwrap_or_default();
        let (messages, json) = output.split_at(output.find("{\n").unwrap_or(output.len()));
        finished.stdout.push_str(messages);
        let report = serde_json::from_str(json).unwrap_or(Value::Null);
        FioRun { finished, report, folder: self.folder }
    }

    /// Runs fio, which must succeed in every job.
    #[track_caller]
    pub fn passes(self) -> FioRun {
        let run = self.run();
        run.succeeded();
        assert!(!run.jobs().is_empty(), "no job ran: {}", run.finished);
        assert!(run.jobs().iter().all(|job| job["error"] == 0), "a job failed: {}", run.finished);
        run
    }
}

/// What a run of fio left behind.
pub struct FioRun {
    finished: Finished,
    report: Value,
    folder: TempDir,
}

impl FioRun {
    /// The `jobs` of fio's JSON.
    pub fn jobs(&self) -> &[Value] {
        self.report["jobs"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The engine's statistics lines, in the order written.
    #[track_caller]
    pub fn statistics(&self) -> Vec<Value> {
        let parse = |line: &str| serde_json::from_str(line).expect("a line of JSON");
        self.file("stats.jsonl").lines().map(parse).collect()
    }

    /// A file that fio wrote.
    #[track_caller]
    pub fn file(&self, name: &str) -> String {
        match fs::read_to_string(self.folder.path().join(name)) {
            Ok(text) => text,
            Err(error) => panic!("{name}: {error}: {}", self.finished),
        }
    }
}

impl Deref for FioRun {
    type Target = Finished;

    fn deref(&self) -> &Finished {
        &self.finished
    }
}
