//! The sweep keeps what a job means, or refuses it.

use nvfio_testkit::Finished;
use serde_json::Value;

use crate::workspace::Workspace;

const MIB: u64 = 1 << 20;

/// Sweeps `job` once on the simulator.
pub(crate) fn sweep(job: &str, flags: &str) -> (Workspace, Finished) {
    let here = Workspace::with_job(job);
    let finished = sweep_in(&here, flags);
    (here, finished)
}

pub(crate) fn sweep_in(here: &Workspace, flags: &str) -> Finished {
    here.nvfio(&format!("sweep job.fio --device sim --page-sizes 4k --repeat 1 --out out {flags}"))
}

/// The `jobs` of fio's JSON.
pub(crate) fn jobs(here: &Workspace) -> Value {
    here.json("out/runs/001-1.fio.json")["jobs"].clone()
}

/// The values that a dry run gives these options, section by section.
#[track_caller]
pub(crate) fn planned(job: &str, flags: &str, options: &str) -> Vec<String> {
    let (_, dry_run) = sweep(job, &format!("--dry-run {flags}"));
    let of_section = |section: &str| {
        let value = |name| section.lines().find_map(|line| line.strip_prefix(&format!("{name}=")));
        options.split(' ').map(|name| value(name).unwrap_or("-")).collect::<Vec<_>>().join(" ")
    };
    dry_run.succeeded().stdout.split("\n[").skip(1).map(of_section).collect()
}

#[test]
fn separate_files_get_separate_ranges_and_a_shared_file_one() {
    let job = "[a] rw=write size=8m verify=crc32c [b] rw=write bs=16k size=8m verify=md5";
    let (here, finished) = sweep(job, "");
    finished.succeeded();
    assert!([0, 1].iter().all(|&job| jobs(&here)[job]["read"]["io_bytes"] == 8 * MIB));

    let ranges = |job| planned(job, "", "offset offset_increment size");
    assert_eq!(ranges(job), ["- - 8m", "8388608 - 8388608"]);
    assert_eq!(ranges("[a] rw=write size=1m numjobs=3"), ["0 1048576 1048576"]);
    assert_eq!(ranges("[global] filename=f size=1m numjobs=3 [a] [b]"), ["- - 1m"; 2]);
    assert_eq!(ranges("[a] size=256m offset_increment=256m numjobs=4"), ["- 256m 256m"]);
    assert_eq!(
        ranges("[a] filename=f size=1m [b] filename=g size=2m [c] stonewall filename=./g"),
        ["- - 1m", "1048576 - 2097152", "1048576 - 2097152"]
    );
    let halves = ["0 - 536870912", "536870912 - 536870912"];
    assert_eq!(ranges("[global] rw=write [a] filename=/dev/x [b] filename=/dev/y"), halves);

    sweep("[a] rw=write size=768m numjobs=2", "").1.failed_with(&["take 1536 MiB", "has 1024 MiB"]);
    sweep("[a] size=768m numjobs=2", "--dry-run").1.succeeded().said(&["only read overlap"]);
}

#[test]
fn a_section_for_something_else_never_becomes_drive_io() {
    let hog = "[r] rw=randread time_based runtime=300ms
               [hog] ioengine=cpuio cpuload=20 time_based runtime=300ms";
    let (here, finished) = sweep(hog, "--iodepths 2");
    finished.succeeded().said(&["Section hog keeps ioengine=cpuio"]);
    assert_eq!(here.summary("out", "job iodepth"), ["r 2"]);
    let hog = &jobs(&here)[1];
    assert!(hog["job options"]["ioengine"] == "cpuio" && hog["job_runtime"].as_u64() >= Some(300));

    assert_eq!(
        planned("[a] size=1m [b] ioengine=null rw=write size=1m", "", "filename"),
        ["sim", "-"]
    );
    for (engine, words) in
        [("net", "the network"), ("exec", "--allow program"), ("libaoi", "not know")]
    {
        sweep(&format!("[a] size=1m [b] ioengine={engine}"), "").1.failed_with(&["[b]", words]);
    }
}

#[test]
fn a_write_limit_lowers_only_what_it_must() {
    let written = |job, limit| {
        let (here, finished) = sweep(job, &format!("--write-limit {limit}"));
        finished.succeeded();
        let jobs = jobs(&here);
        jobs.as_array()
            .unwrap()
            .iter()
            .map(|job| job["write"]["io_bytes"].as_u64().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(written("[a] rw=write size=1%", "100m"), [(1 << 30) / 100 / 4096 * 4096]);
    let three = "[global] rw=write bs=64k [a] size=1m loops=2 [b] size=64m [c] rw=trim size=64m";
    assert_eq!(written(three, "10m"), [2 * MIB, 8 * MIB, 0]);
    let mixed = written("[a] rw=randrw rwmixwrite=25 time_based runtime=1h", "8m")[0];
    assert!((7 * MIB..=8 * MIB).contains(&mixed), "{mixed}");

    let checked = "[w] rw=write size=8m verify=md5 do_verify=0 [r] stonewall size=8m verify=md5";
    sweep(checked, "--write-limit 4m").1.failed_with(&["[w]", "cannot be cut short"]);
}

#[test]
fn an_option_that_changes_the_io_is_obeyed_skipped_or_refused() {
    let job = "[a] rw=randwrite size=4m sync=1 prio=3";
    sweep(job, "").1.failed_with(&["can obey prio=3"]);
    assert_eq!(
        planned("[a] rw=write size=1m sync=1 fdp=0 randseed=5", "", "sync fdp allrandrepeat"),
        ["1 - -"]
    );
    assert_eq!(planned("[a] ioengine=psync iodepth=32 [b] iodepth=32", "", "iodepth"), ["-", "32"]);
    sweep("[a] rw=write sync_file_range=write:8", "")
        .1
        .failed_with(&["cannot obey sync_file_range"]);

    let here = Workspace::with_job("[a] rw=write size=1m sync=1");
    here.nvfio("sweep job.fio --vm --modes io_uring,io_uring_cmd --dry-run")
        .succeeded()
        .said(&["\nsync=1\n", "io_uring_cmd identity\n# Skipped: io_uring_cmd would not make"]);
}

#[test]
fn each_mode_gets_the_options_for_commands_that_it_has_and_is_skipped_for_the_others() {
    let modes =
        "--vm --modes phys,vfio,io_uring,io_uring-poll,io_uring_cmd --page-sizes 2m --dry-run";
    // By mode: the lines that fio gets for the option, or `None` if the cell is skipped.
    for (option, expected) in [
        ("pi_act=0", [Some("pi_act=0"), Some("pi_act=0"), None, None, Some("pi_act=0")]),
        ("pi_act=1", [Some(""); 5]),
        ("plids=0", [Some("fdp_pli=0"), Some("fdp_pli=0"), None, None, Some("fdp_pli=0")]),
        ("writefua=1", ["writefua=1", "writefua=1", "sync=1", "sync=1", "writefua=1"].map(Some)),
        ("enable_sgl=1", [Some("enable_sgl=1"), Some("enable_sgl=1"), None, None, None]),
        ("enable_interrupts=1", [None, Some("enable_interrupts=1"), Some(""), None, Some("")]),
    ] {
        let here = Workspace::with_job(&format!("[a] rw=write size=1m {option}"));
        let plan = here.nvfio(&format!("sweep job.fio {modes}"));
        let names = ["pi_act=", "fdp_pli=", "writefua=", "sync=", "enable_"];
        let given = |cell: &'_ str| {
            let lines = cell.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
            (!cell.contains("# Skipped: only")).then(|| lines.collect::<String>())
        };
        let cells: Vec<_> = plan.succeeded().stdout.split("# Cell ").skip(1).map(given).collect();
        assert_eq!(cells, expected.map(|lines| lines.map(String::from)), "{option}: {plan}");
    }
}

#[test]
fn a_sweep_records_the_format_and_the_options_that_shaped_its_commands() {
    let job = "[a] rw=write size=1m sim_format=metadata=8+pi=1 pi_chk=GUARD";
    let (here, finished) = sweep(job, "--set pi_act=1,0");
    finished.succeeded().said(&["The job has pi_chk=GUARD."]);
    let line = |cell| here.json(&format!("out/runs/00{cell}-1.nvfio.json"))["engine"][0].clone();
    assert_eq!(line(1)["format"], "512+8 B separate, PI type 1, 16-bit guard");
    assert_eq!([&line(1)["features"][0], &line(2)["features"][0]], ["pi_act=1", "pi_act=0"]);
}

#[test]
fn an_unknown_name_is_an_error_under_every_engine() {
    sweep("[a] ioengine=spdk rw=randrw rwmixraed=70 size=4m", "")
        .1
        .failed_with(&["rwmixraed is no option"]);
    let known = "[a] ioengine=spdk mem_size_mb=512 shm_id=1 [b] ioengine=rbd pool=p rbdname=i";
    sweep(known, "--dry-run").1.succeeded().said(&["mem_size_mb, shm_id, pool, rbdname: belongs"]);
}

#[test]
fn a_run_that_did_not_verify_all_says_so_and_fails() {
    // At this rate, time is up long before the writes are done.
    let (here, finished) = sweep("[a] rw=write size=1g verify=crc32c rate_iops=1000", "--quick");
    finished.failed_with(&["1 of 1 cells were not fully verified"]).said(&["longer --runtime"]);
    assert!(here.summary("out", "remarks")[0].contains("not fully verified"));
    let (_, whole) = sweep("[a] rw=write size=1m verify=crc32c", "--runtime 1h");
    assert!(!whole.succeeded().stdout.contains("not fully verified"), "{whole}");
    whole.said(&["The data verified"]);
    assert!(!finished.stdout.contains("The data verified"), "{finished}");
    let as_it_goes = "[a] rw=write size=1g verify=crc32c verify_backlog=16 rate_iops=1000";
    sweep(as_it_goes, "--quick").1.succeeded();
}

#[test]
fn a_section_that_prepares_for_another_is_not_cut() {
    let job = "[fill] rw=write size=4m verify=crc32c do_verify=0 rate_iops=4000
               [check] stonewall rw=read size=4m verify=crc32c";
    let (here, finished) = sweep(job, "--runtime 100ms");
    finished.succeeded().said(&["Later sections rely on fill"]);
    assert_eq!(jobs(&here)[0]["write"]["io_bytes"], 4 * MIB);
    assert!(jobs(&here)[1]["read"]["total_ios"].as_u64() > Some(0));
    let timed = "[global] filename=f size=1m [w] rw=write runtime=60 [r] stonewall";
    assert_eq!(planned(timed, "--runtime 1s", "runtime"), ["1000ms"; 2]);
}

#[test]
fn exitall_ends_the_jobs_that_it_ends_under_plain_fio() {
    // `short` ends its group, in which `late` has yet to start. `apart` is in another.
    let job = "[global] exitall size=64k rate_iops=200
               [short] [long] time_based runtime=1h numjobs=2 [late] startdelay=1h
               [apart] new_group size=512k";
    let (here, finished) = sweep(job, "");
    finished.succeeded().said(&["did no I/O"]);
    assert_eq!(here.summary("out", "job numjobs"), ["apart 1", "late 1", "long 2", "short 1"]);
    let ios = |entry: usize| jobs(&here)[entry]["read"]["total_ios"].as_u64().unwrap();
    assert_eq!([ios(0), ios(3), ios(4)], [16, 0, 128]);
    let rows = here.rows("out/summary.csv");
    assert!(rows[1]["iops"].is_empty() && rows[1]["remarks"].contains("did no I/O"), "{rows:?}");
}

#[test]
fn sections_can_be_chosen() {
    let job = "[global] size=64k [a] [b] wait_for=a [c] ioengine=net [d] rw=write";
    let (here, finished) = sweep(job, "--section a --section d");
    finished.succeeded();
    assert_eq!(here.summary("out", "job"), ["a", "d"]);
    sweep(job, "--section e").1.failed_with(&["sections are a, b, c, d"]);
    sweep(job, "--section b").1.failed_with(&["wait_for=a", "--section"]);
}

#[test]
fn a_name_that_is_a_whole_device_is_the_whole_drive() {
    for target in ["ioengine=spdk_bdev filename=Nvme0n1", "ioengine=rbd filename=a", "filename=a"] {
        let job = format!(
            "[global] {target} rw=write bs=1m verify=crc32c [low] size=50% [high] offset=50%"
        );
        assert_eq!(planned(&job, "", "offset size"), ["- 50%", "50% -"], "{target}");
    }
    let job = "[global] ioengine=spdk_bdev filename=Nvme0n1 [start] size=1m [rest] offset=50%";
    assert_eq!(planned(job, "", "offset size"), ["- 1m", "50% -"]);
}

#[test]
fn a_trim_that_a_later_section_relies_on_is_not_cut() {
    let job = "[global] filename=/dev/nvme0n1 ioengine=libaio size=32m bs=1m
               [fill] rw=write buffer_pattern=0x5a [discard] stonewall rw=trim rate_iops=40
               [zeroes] stonewall rw=read verify=pattern verify_pattern=0";
    let (here, finished) = sweep(job, "--quick");
    finished.succeeded().said(&["rely on fill, discard"]);
    assert_eq!(jobs(&here)[1]["trim"]["io_bytes"], 32 * MIB);
}

#[test]
fn sections_that_overlap_or_follow_each_other_still_do_under_another_runtime() {
    let job = |first: &str, second: &str| format!("[global] size=1m [a] {first} [b] {second}");
    let delays = |first, second, flags| planned(&job(first, second), flags, "startdelay");
    let ten = "time_based runtime=10";
    assert_eq!(delays(ten, "runtime=10 startdelay=3", "--runtime 2s"), ["-", "600ms"]);
    assert_eq!(delays(ten, "runtime=10 startdelay=3", "--quick"), ["-", "-"]);
    assert_eq!(delays(ten, "runtime=10 startdelay=10", "--quick"), ["-", "500ms"]);
    assert_eq!(
        delays(ten, "runtime=10 startdelay=10-20", "--runtime 1m"),
        ["-", "60000ms-120000ms"]
    );
    assert_eq!(delays("", "startdelay=3", "--runtime 1m"), ["-", "3"]);
    assert_eq!(delays("runtime=5", "runtime=60 startdelay=6", "--runtime 2s"), ["-", "6"]);
    let both = "runtime=60 startdelay=3 [c] runtime=60 startdelay=6";
    for (first, second) in [("", "startdelay=3"), ("runtime=5", both)] {
        sweep(&job(first, second), "--runtime 2s").1.failed_with(&["[a]", "the startdelay of"]);
    }
}

#[test]
fn a_skew_among_files_or_within_each_is_refused() {
    for skew in
        ["file_service_type=zipf:1.5", "file_service_type=normal", "random_distribution=pareto:0.9"]
    {
        let job = |files| format!("[a] rw=randread size=8m nrfiles={files} {skew}");
        sweep(&job(16), "--dry-run").1.failed_with(&["[a]", skew, "one file"]);
        sweep(&job(1), "--dry-run").1.succeeded();
    }
    sweep("[a] size=8m nrfiles=16 file_service_type=random:4", "--dry-run").1.succeeded();
}

#[test]
fn what_fio_takes_is_taken() {
    for option in ["bs=4k-64k", "bssplit=4k/50:16k-32k/50", "ioengine=aio", "ioengine=linuxaio"] {
        let (here, finished) = sweep(&format!("[a] rw=randread size=4m {option}"), "");
        finished.succeeded();
        assert!(jobs(&here)[0]["read"]["io_bytes"].as_u64() >= Some(4 * MIB), "{option}");
    }
    let logs = "[a] size=1m write_lat_log=l log_avg_msec=10 log_max_value=1";
    sweep(logs, "--keep-logs").1.succeeded();
    sweep("[Global] rw=write [a] size=1m", "").1.failed_with(&["[Global]", "[global]"]);
}

#[test]
fn a_jobs_own_pauses_are_no_stall() {
    for pause in ["rate_iops=2", "rate=8k", "thinktime=500ms"] {
        let (here, finished) = sweep(&format!("[a] rw=randread {pause} time_based runtime=2"), "");
        finished.succeeded();
        assert_eq!(here.summary("out", "remarks longest_stall_ns"), [""], "{pause}");
    }
}

#[test]
fn an_axis_does_not_make_a_verifying_job_overwrite_itself() {
    let job = "[a] filename=/dev/x rw=randwrite size=1m verify=crc32c";
    let (here, finished) = sweep(job, "--numjobs 1,2");
    finished.succeeded().said(&["Skipped", "the threads of [a] would overwrite"]);
    assert_eq!(here.summary("out", "numjobs direction"), ["1 read", "1 write"]);
    sweep(&format!("{job} offset_increment=1m"), "--numjobs 2 --require-all").1.succeeded();
    let job = format!("{job} norandommap");
    assert_eq!(planned(&job, "--iodepths 1,8", "serialize_overlap"), ["-", "1"]);
}

#[test]
fn buffers_on_a_single_page_give_no_verdict_on_page_sizes() {
    let here = Workspace::with_job("[a] rw=randread time_based runtime=100ms");
    for (span, has_verdict) in [("4k", false), ("8m", true)] {
        let grid = format!("--page-sizes 4k,2m --spans {span} --repeat 2 --out {span}");
        let finished = here.nvfio(&format!("sweep job.fio --device sim {grid}"));
        for words in ["vs 2m", "sim 4k compared with sim 2m"] {
            assert_eq!(finished.succeeded().stdout.contains(words), has_verdict, "{finished}");
        }
    }
}

#[test]
fn no_flag_leaves_a_section_to_verify_what_was_never_written() {
    let job = |writer: &str, reader: &str| {
        format!(
            "[global] filename=/dev/x size=2m [w] rw=write buffer_pattern=0x11 {writer}
             [r] rw=read verify=pattern verify_pattern=0x11 {reader}"
        )
    };
    sweep(&job("rate=2m runtime=3", "startdelay=3"), "--quick").1.succeeded();
    sweep(&job("rate=2m", "stonewall"), "--set runtime=300ms").1.succeeded();
    let counted = job("bs=64k number_ios=32", "stonewall");
    sweep(&counted, "").1.succeeded();
    sweep(&counted, "--bs 4k").1.failed_with(&["number_ios", "io_size"]);
    let delayed = "[global] time_based runtime=10 [a] [b] startdelay=3";
    sweep(delayed, "--set runtime=2").1.failed_with(&["the startdelay of [b]"]);
}
