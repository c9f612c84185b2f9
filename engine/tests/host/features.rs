//! Formats, zones and the other commands, through real fio on the simulator.

use std::process::Command;

use nvfio_testkit::{Fio, fio_program, run};
use serde_json::json;

use crate::common::{assert_refused, compile_c_program};

fn job(options: &str) -> Fio {
    Fio::new(&format!("filename=sim size=1m verify_state_save=0 {options}"))
}

/// Whether the fio under test has an option of this name.
fn fio_has(option: &str) -> bool {
    run(Command::new(fio_program()).arg("--cmdhelp=all")).stdout.contains(&format!("{option} "))
}

#[test]
fn what_a_namespace_lacks_is_refused_by_name_before_any_io() {
    let pi = "sim_format=metadata=16,pi=3";
    let compare = "rw=write verify_mode=compare";
    for (options, words) in [
        ("pi_chk=GUARD".into(), "pi_chk needs protection information"),
        ("pi_act=0".into(), "pi_act=0 needs metadata"),
        ("zone_append=1 rw=write".into(), "zone_append needs zones"),
        ("initial_zone_reset=1".into(), "initial_zone_reset needs zones"),
        ("zone_append=1 write_mode=zeroes".into(), "Remove one"),
        (
            "enable_sgl=1 sge_size=510 disable_pcie_sgl_merge=1".into(),
            "sge_size must be a multiple of 4",
        ),
        ("sim_format=metadata=6".into(), "6 bytes of metadata"),
        ("sim_format=pi=1".into(), "pi= needs metadata=8"),
        ("sim_format=zoned [b] sim_format=plain stonewall".into(), "differ in sim_format"),
        (format!("{pi} pi_chk=REFTAG"), "Leave them out of pi_chk"),
        (format!("{pi} md_per_io_size=127"), "128 bytes of metadata, and md_per_io_size is 127"),
        (format!("{pi},extended bs=528 rw=write verify=md5"), "overwrites what verify would check"),
        (format!("{compare} verify=md5"), "Use verify=pattern"),
        (format!("{compare} {pi} verify=pattern verify_pattern=1"), "Set pi_act=0"),
    ] {
        let options: String = options;
        assert_refused(job(&format!("[a] {options}")), &[words]);
    }
    let mut resetting = job("[a] sim_format=zoned zonemode=zbd size=4m initial_zone_reset=1");
    resetting.command().arg("--readonly");
    assert_refused(resetting, &["initial_zone_reset erases the namespace", "--readonly"]);
}

#[test]
fn a_job_with_extended_blocks_may_start_anywhere_and_reaches_the_last_one() {
    let common = "filename=sim sim_format=metadata=8,extended bs=5200 verify_state_save=0";
    let last = (1 << 21) * 520 - 5200;
    let run = Fio::new(&format!(
        "{common} rw=write verify=crc32c [a] offset=1m size=52000 [b] offset={last} verify_interval=520"
    ))
    .passes();
    assert!(
        run.jobs()[0]["read"]["io_bytes"] == 52000 && run.jobs()[1]["read"]["io_bytes"] == 5200
    );
}

#[test]
fn uncorrectable_blocks_fail_reads_until_they_are_written_again() {
    let run = job("continue_on_error=read [spoil] rw=write write_mode=uncor size=64k
                   [a] stonewall [mend] stonewall rw=write write_mode=zeroes size=16k [b] stonewall")
    .run();
    let errors: Vec<_> = run.jobs().iter().map(|job| &job["total_err"]).collect();
    assert_eq!(errors, [0, 16, 0, 12], "{}", *run);
}

#[test]
fn zones_are_kept_to_their_limits_and_a_namespace_without_any_gets_fios_own() {
    let run = job("sim_format=zone-size=256k,zone-capacity=192k,max-active=2 zonemode=zbd size=8z bs=32k iodepth=4
                   [a] rw=randwrite verify=crc32c
                   [b] stonewall rw=write io_size=4m zone_append=1 offset=8z max_open_zones=2 size=1z")
    .passes();
    assert_eq!(run.jobs()[1]["write"]["io_bytes"], 4 << 20);
    assert_eq!(run.jobs()[0]["read"]["io_bytes"], run.jobs()[0]["write"]["io_bytes"]);

    let run = job("zonemode=zbd zonesize=256k [a] rw=write bs=64k [b] stonewall rw=trim bs=256k")
        .passes();
    assert_eq!(run.statistics()[1]["commands"], 4);
}

/// `scripts/test` runs this under a fio that has the two options, and under one that has not.
#[test]
fn placement_and_trims_of_several_ranges_work_where_fio_has_them() {
    let placed = "[a] rw=randwrite verify=crc32c fdp=1 sim_format=fdp=4";
    let trims = "[fill] rw=write buffer_pattern=1 [trim] stonewall rw=trim num_range=100 iodepth=2 iomem_align=4
                 [check] stonewall verify=pattern verify_pattern=0";
    for (option, options, features) in
        [("fdp", placed, "fdp=1"), ("num_range", trims, "num_range=100")]
    {
        if fio_has(option) {
            let statistics = job(options).passes().statistics();
            assert!(statistics.iter().any(|line| line["features"] == json!([features])));
        } else {
            job(options).run().failed_with(&[option]);
        }
    }
    if fio_has("num_range") {
        assert_eq!(job(trims).passes().statistics()[1]["commands"], 3);
        assert_refused(job("[a] rw=write fdp=1"), &["no flexible data placement"]);
    }
}

#[test]
fn a_c_program_sends_commands_of_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("own_commands");
    compile_c_program("own_commands.c", &program);
    run(Command::new(&program).arg("sim")).succeeded().said(&["nvfio simulator", "all is well"]);
}

#[test]
fn zone_reports_and_resets_are_retried() {
    // The report, the reset of all zones, two writes and the reset of one zone.
    for command in 1..=5 {
        job(&format!(
            "sim_format=zone-size=256k zonemode=zbd size=1z sim_fault=interrupted:{command}
             [a] initial_zone_reset=1 rw=write bs=128k [b] stonewall rw=trim bs=256k"
        ))
        .passes();
    }
}
