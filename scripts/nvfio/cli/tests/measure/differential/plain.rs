//! A job under plain fio, on files in a scratch folder.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use nvfio_testkit::fio_program;

use super::{Totals, totals};
use crate::workspace::Workspace;

/// All that fio gets of a job. None of it can name a device, an engine, a host or a command.
const SHAPING: &str = "rw bs blocksize bsrange bssplit blockalign size filesize io_size offset \
    offset_increment number_ios loops numjobs nrfiles nr_files rwmixread rwmixwrite norandommap \
    randseed random_distribution random_generator zonemode zonesize zoneskip verify \
    do_verify verify_backlog verify_pattern verify_interval stonewall wait_for file_append \
    filename filename_format startdelay file_service_type";

pub(super) struct PlainRun {
    pub(super) totals: Totals,
    /// The sizes of the I/Os, by section and direction.
    pub(super) sizes: BTreeMap<(String, &'static str), BTreeSet<u64>>,
}

/// Stands for a whole device, and is as large as the simulator.
pub(super) const DEVICE: &str = "Nvme0n1";

/// Every section ends with the `overrides`.
pub(super) fn run(job: &str, overrides: &str) -> Result<PlainRun, String> {
    let mut text =
        "[global]\nioengine=posixaio\nverify_state_save=0\nwrite_lat_log=log\n".to_owned();
    let mut sections = 0;
    for line in job.lines() {
        sections += usize::from(line.starts_with('[') && line != "[global]");
        if line.starts_with('[') && sections > 1 {
            text += &format!("{overrides}\n");
        }
        let (name, value) = line.split_once('=').unwrap_or((line, ""));
        assert!(!name.starts_with("filename") || !value.contains('/'), "{line} may be elsewhere");
        assert!(!line.starts_with('[') || !line.contains('/'), "{line} may be elsewhere");
        // A file cannot be trimmed, so it is not blank afterwards either.
        let expects_zeros =
            matches!(line, "verify=pattern" | "verify_pattern=0") && job.contains("rw=trim");
        if line.starts_with('[')
            || SHAPING.split(' ').any(|shaping| shaping == name) && !expects_zeros
        {
            text += &format!("{line}\n");
        }
        if name == "rw" && value.contains("trim") {
            text += "ioengine=null\n";
        }
    }
    let here = Workspace::with_job("");
    here.write("job.fio", &format!("{text}{overrides}\n"));
    std::fs::File::create(here.path(DEVICE)).unwrap().set_len(1 << 30).unwrap();
    let mut fio = Command::new(fio_program());
    fio.current_dir(here.path("")).args(["--output-format=json", "--output=out", "job.fio"]);
    let finished = nvfio_testkit::run(&mut fio);
    let output = here.read("out");
    if !finished.status.success() {
        return Err(format!("plain fio failed: {finished}{}", output.split('{').next().unwrap()));
    }
    let json: serde_json::Value =
        serde_json::from_str(&output[output.find("{\n").unwrap()..]).unwrap();
    let mut sizes = BTreeMap::<_, BTreeSet<_>>::new();
    for (thread, job) in (1..).zip(json["jobs"].as_array().unwrap()) {
        // A line has a time, a latency, a direction and a size.
        for line in here.read(&format!("log_clat.{thread}.log")).lines() {
            let fields: Vec<u64> = line.split(", ").take(4).map(|n| n.parse().unwrap()).collect();
            let direction = ["read", "write", "trim"][usize::try_from(fields[2]).unwrap()];
            let name = job["jobname"].as_str().unwrap().to_owned();
            sizes.entry((name, direction)).or_default().insert(fields[3]);
        }
    }
    Ok(PlainRun { totals: totals(&json), sizes })
}
