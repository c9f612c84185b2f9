//! `nvfio study`. What it finds depends on the clock, so these tests go by what it asks.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nvfio_testkit::{Finished, in_guest, on_host, read_json, run, shell};
use serde_json::Value;

use crate::workspace::Workspace;

const NOBODY: u32 = 65534;

/// A study in `out`, of this user.
struct Study<'a> {
    here: &'a Workspace,
    arguments: &'a str,
    user: Option<u32>,
}

impl Study<'_> {
    fn command(&self, flags: &str) -> Command {
        let mut command = self.here.command(&format!("study {} --out out {flags}", self.arguments));
        self.user.map(|user| command.uid(user).gid(user));
        command
    }

    /// Presses Ctrl-C once `run.json` is far enough, unless the study has ended by then. It never
    /// runs for longer than its `--time`.
    fn run_until(&self, flags: &str, is_far_enough: impl Fn(&Value) -> bool) -> Option<i32> {
        let mut study = self.command(flags);
        let mut study = study.process_group(0).stdout(Stdio::null()).spawn().unwrap();
        while study.try_wait().unwrap().is_none() {
            if self.here.json_so_far("out/run.json").is_some_and(|record| is_far_enough(&record)) {
                killpg(Pid::from_raw(study.id().cast_signed()), Signal::SIGINT).unwrap();
                break;
            }
            // In the guest, reading it takes the study's only CPU.
            sleep(Duration::from_millis(if on_host() { 200 } else { 2000 }));
        }
        study.wait().unwrap().code()
    }

    /// Interrupts it, resumes it until each comparison has these `rounds`, and has it end there.
    fn answer_after(&self, rounds: u64) -> (Finished, Value) {
        assert_eq!(self.run_until("", |run| run["cells"][1]["finished"] == 1), Some(130));
        assert!(self.here.read("out/summary.md").contains("The study is unfinished"));
        let first = self.here.read("out/runs/002-1.fio.json");

        let status = self.run_until("--resume", |run| {
            let has_rounds = |index: &Value| {
                let cell = &run["cells"][usize::try_from(index.as_u64().unwrap()).unwrap()];
                cell["finished"].as_u64() >= Some(rounds) || !cell["problem"].is_null()
            };
            let contrasts = run["study"]["contrasts"].as_array().unwrap();
            let mut sides = contrasts.iter().flat_map(|pair| [&pair["cell"], &pair["base"]]);
            !contrasts.is_empty() && sides.all(has_rounds)
        });
        assert!(matches!(status, Some(0 | 130)), "{status:?}");
        let ending = run(&mut self.command("--resume --time 1s"));
        ending.succeeded();
        assert_eq!(self.here.read("out/runs/002-1.fio.json"), first);
        (ending, self.here.json("out/answer.json"))
    }
}

/// Those that have a figure, with spaces between them.
fn questions(answer: &Value) -> String {
    let measured = answer["comparisons"].as_array().unwrap().iter().filter(|it| it["rounds"] != 0);
    let names: BTreeSet<_> = measured.map(|it| it["question"].as_str().unwrap()).collect();
    Vec::from_iter(names).join(" ")
}

#[test]
fn told_nothing_about_spans_it_works_the_simulators_iotlb() {
    let here = Workspace::with_job("");
    // A miss is so dear that no load on this machine hides it.
    let arguments = "--device sim --set sim_iotlb_entries=64 --set sim_iotlb_miss_cost=100us";
    let (ending, answer) = Study { here: &here, arguments, user: None }.answer_after(6);
    ending.said(&["Which page size: ", "Simulated drive"]);
    assert_eq!(questions(&answer), "page_size policy");
    let entries = answer["iotlb"].as_array().unwrap().iter().map(|it| &it["entries"]);
    assert_eq!(
        (Vec::from_iter(entries), &answer["page_size"]),
        (vec![&Value::from(64); 3], &Value::from("2m"))
    );
    let small = &answer["comparisons"][0];
    assert_eq!([&small["subject"]["page_size"], &small["base"]["page_size"]], [4096, 2 << 20]);
    assert!(small["outcome"] == "differs" && small["high"].as_f64().unwrap() < 0.5, "{small:#}");
}

/// Runs `test` with a study's arguments, on a drive that must be as it was afterwards.
fn on_a_drive_with_data(test: fn(&Workspace, &str)) {
    in_guest(&["--drive=size=32m", "--hugepages-1g=0", "--memory=1g"], || {
        let state = || {
            shell(
                "cd /sys/bus/pci/devices/0000:01:00.0; readlink driver; cat iommu_group/type
                 dd if=/dev/nvme0n1 bs=1M iflag=direct status=none | cksum",
            )
        };
        shell("PATH=$PATH:/sbin; mkfs.ext4 -q /dev/nvme0n1");
        let found = state();
        test(&Workspace::with_job(""), "--device 0000:01:00.0 --max-span 4m");
        assert_eq!(state(), found);
    });
}

#[test]
fn a_drive_is_studied_as_root_and_not_written() {
    on_a_drive_with_data(|here, arguments| {
        let (ending, answer) = Study { here, arguments, user: None }.answer_after(1);
        ending.said(&["vfio 2m compared with phys 2m"]);
        assert!(answer["iotlb"][0]["miss_cost_high_ns"].is_f64(), "{answer:#}");
        assert!(here.summary("out", "mode").contains(&"libaio".into()));
        assert_eq!(questions(&answer), "api copy domain iommu kernel page_size policy");
        assert_eq!(answer["emulated"], true);
    });
}

#[test]
fn a_drive_is_studied_as_a_user_and_not_written() {
    on_a_drive_with_data(|here, arguments| {
        here.bash("chown nobody .");
        here.nvfio("bind 0000:01:00.0 --mode vfio --user nobody").succeeded();
        let (ending, answer) = Study { here, arguments, user: Some(NOBODY) }.answer_after(1);
        ending.said(&["What the IOMMU costs: The study could not tell, since phys 2m cannot run"]);
        assert_eq!(questions(&answer), "api copy page_size policy");
        here.nvfio("release").succeeded();
    });
}

#[test]
fn a_study_of_writes_ends_at_its_limit_and_goes_on_under_a_higher_one() {
    let here = Workspace::with_job("[a] rw=randwrite bs=16k size=16m");
    let study = "study job.fio --device sim --destroy-data --max-span 4m";
    let planned = here.nvfio(&format!("{study} --dry-run"));
    planned.succeeded().said(&[&format!("io_size={}", 1 << 30)]);

    let written = || -> u64 {
        let files = fs::read_dir(here.path("out/runs")).unwrap().map(|file| file.unwrap().path());
        let fios = files.filter(|path| path.to_str().unwrap().ends_with(".fio.json"));
        let bytes = |path: std::path::PathBuf| {
            let fio = read_json(&path).unwrap();
            fio["jobs"][0]["write"]["io_bytes"].as_u64().unwrap()
        };
        let probes = here.json("out/run.json")["probes"].as_array().unwrap().clone();
        fios.map(bytes).chain(probes.iter().map(|it| it["written_bytes"].as_u64().unwrap())).sum()
    };
    let study = format!("{study} --out out --set rate_iops=4000");
    here.nvfio(&format!("{study} --write-limit 8g --time 4s")).succeeded();
    let first = written();
    let ended = here.nvfio(&format!("{study} --resume --write-limit {first}"));
    ended.succeeded().said(&["stopped at its limit of", "a higher --write-limit"]);
    assert_eq!(written(), first);

    let limit = first + first / 4;
    here.nvfio(&format!("{study} --resume --write-limit {limit}")).succeeded();
    assert!((first + 1..=limit).contains(&written()), "{first} and then {}", written());
}

#[test]
fn a_jobs_own_span_order_and_rate_are_kept_and_each_run_is_warmed_up() {
    let here = Workspace::with_job(
        "[oltp] rw=randread rate_iops=4000 iodepth=2 dma_span=128m dma_span_order=random",
    );
    let arguments =
        "job.fio --device sim --set sim_iotlb_entries=16 --set sim_iotlb_miss_cost=40us";
    let (ending, answer) = Study { here: &here, arguments, user: None }.answer_after(6);
    ending.said(&["Use 1 GiB pages", "median latency is"]);
    assert_eq!((&answer["page_size"], &answer["full_depth"]), (&Value::from("1g"), &Value::Null));
    assert_eq!(answer["comparisons"][0]["metric"], "p50");
    let options = &here.json("out/runs/002-2.fio.json")["jobs"][0]["job options"];
    let names = ["dma_span", "dma_span_order", "iodepth", "ramp_time"];
    assert_eq!(names.map(|name| &options[name]), ["128m", "random", "2", "20ms"]);
}

#[test]
fn the_probe_writes_only_if_it_may_and_within_the_limit() {
    for (flags, most) in [
        ("", 0),
        ("--destroy-data --write-limit 1g", 0),
        ("--destroy-data --write-limit 8g", 128 << 20),
    ] {
        let here = Workspace::with_job("");
        let arguments = &format!("--device sim {flags}");
        Study { here: &here, arguments, user: None }
            .run_until("", |run| !run["probes"][0].is_null());
        let written = here.json("out/run.json")["probes"][0]["written_bytes"].as_u64().unwrap();
        assert!(written <= most && (written > 0) == (most > 0), "{flags}: {written}");
    }
}

#[test]
fn what_a_study_cannot_do_is_refused_before_it_starts() {
    let here = Workspace::with_job("[a] rw=randwrite [b] rw=trim");
    here.write("disk", "precious");
    for (arguments, words) in [
        ("job.fio --vm --drive file=disk", "--destroy-data"),
        ("--vm --drive file=disk --prepare fill", "--destroy-data"),
        ("job.fio --section b --device sim", "only trims"),
        ("--device sim --section a", "needs a job file"),
        ("--device sim --set iodepth=4", "chooses that itself"),
        ("--device sim --set bs=4k,8k", "takes one value"),
        ("--device sim --max-span 1k", "Raise --max-span"),
        ("--device sim --precision 0", "--precision"),
        ("--device sim --time 0", "--time"),
    ] {
        here.nvfio(&format!("study {arguments}")).failed_with(&[words]);
    }
    assert_eq!((&*here.bash("ls -A"), &*here.read("disk")), ("disk\njob.fio", "precious"));
}
