use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use nvfio_testkit::{Fio, FioRun, engine, fio_program, number, run};

use crate::common::{assert_refused, check_standard_features};

#[test]
fn standard_job_files_run_unchanged() {
    check_standard_features("sim");
}

#[test]
fn any_user_runs_a_verify_job_and_later_sections_find_the_data() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let plugin = folder.path().join("libnvfio.so");
    fs::copy(engine(), &plugin).unwrap();
    let job = "filename=sim/2 size=1m verify=crc32c verify_state_save=0
               [write] rw=write do_verify=0 [read] stonewall rw=read nvme_timeout=9
               [elsewhere] stonewall rw=read offset=1m";
    let fio = Fio::with_engine(plugin.to_str().unwrap(), job);
    let is_root = fs::metadata(&plugin).unwrap().uid() == 0;
    let run = if is_root { fio.as_user(65534) } else { fio }.run();
    run.said(&["emulated"]);
    let errors: Vec<_> = run.jobs().iter().map(|job| job["error"] != 0).collect();
    assert_eq!(errors, [false, false, true], "{}", *run);
}

#[test]
fn statistics_say_how_each_file_really_ran() {
    let run = Fio::new("[two] filename=sim/1:sim/2 rw=read bs=1m size=8m iodepth=2 dma_span=16m")
        .passes();
    let lines = run.statistics();
    let facts = |name: &str| lines.iter().map(|line| line[name].to_string()).collect::<Vec<_>>();
    assert_eq!(facts("block_size"), ["512", "4096"]);
    assert_eq!(facts("mode"), ["\"sim\""; 2]);
    assert_eq!(facts("emulated"), ["true"; 2]);
    assert_eq!((facts("ios"), facts("commands")), (vec!["4".into(); 2], vec!["8".into(); 2]));
    assert_eq!(facts("peak_pinned_bytes"), ["16777216"; 2]);
}

#[test]
fn an_unmap_takes_the_page_out_of_the_simulators_iotlb() {
    // A miss lasts at least its cost, and a busy machine cannot delay every one of the hits.
    let always_misses = |policy| {
        let run = Fio::new(&format!(
            "[a] filename=sim size=256k dma_policy={policy} dma_page_size=4k
             sim_iotlb_entries=64 sim_iotlb_miss_cost=10ms"
        ))
        .passes();
        number(&run.jobs()[0]["read"]["lat_ns"]["min"]) >= 10e6
    };
    assert_eq!(["static", "strict"].map(always_misses), [false, true]);
}

#[test]
fn unlink_deletes_no_file() {
    for options in ["unlink=1", "unlink_each_loop=1 loops=2", "unlink=1 create_serialize=0"] {
        let mut fio = Fio::new(&format!("[a] filename=sim size=64k {options}"));
        fs::write(fio.command().get_current_dir().unwrap().join("sim"), "precious").unwrap();
        assert_eq!(fio.run().file("sim"), "precious");
    }
}

#[test]
fn an_io_log_replays() {
    let mut fio = Fio::new("[a] filename=sim read_iolog=log iodepth=2");
    let log =
        "fio version 2 iolog\nsim add\nsim open\nsim write 0 65536\nsim read 512 1024\nsim close\n";
    fs::write(fio.command().get_current_dir().unwrap().join("log"), log).unwrap();
    let run = fio.passes();
    assert!(run.jobs()[0]["write"]["io_bytes"] == 65536 && run.jobs()[0]["read"]["total_ios"] == 1);
}

#[test]
fn a_server_runs_the_job_and_its_client_hears_of_refusals() {
    let folder = tempfile::tempdir().unwrap();
    let (socket, job) = (folder.path().join("socket"), folder.path().join("job.fio"));
    let fio = || Command::new(fio_program());
    let address = format!("sock:{}", socket.display());
    let mut server =
        fio().arg(format!("--server={address}")).stdout(Stdio::null()).spawn().unwrap();
    for _ in (0..2000).take_while(|_| !socket.exists()) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let submit = |block_size: &str| {
        let options = format!("filename=sim\nnumjobs=2\nsize=1m\nbs={block_size}");
        fs::write(&job, format!("[a]\nioengine={}\n{options}\n", engine().display())).unwrap();
        run(fio().arg(format!("--client={address}")).arg(&job))
    };
    let (good, bad) = (submit("4k"), submit("1000"));
    server.kill().unwrap();
    server.wait().unwrap();
    good.succeeded().said(&["total=256,0,0,0", "emulated"]);
    bad.said(&["bs has 1000"]);
}

/// Replays 4 KiB of writes to each of `files`.
fn replay(options: &str, files: &[&str]) -> FioRun {
    let mut fio = Fio::new(&format!("[a] read_iolog=log {options}"));
    let lines = files.iter().map(|file| format!("{file} add\n{file} open\n{file} write 0 4096\n"));
    let log = format!("fio version 2 iolog\n{}", lines.collect::<String>());
    fs::write(fio.command().get_current_dir().unwrap().join("log"), log).unwrap();
    fio.run()
}

#[test]
fn a_logs_io_goes_to_the_namespace_that_it_names_or_is_refused() {
    let ios_by_namespace = |options, files: &[&str]| {
        let run = replay(options, files);
        run.succeeded();
        let lines = run.statistics();
        lines.iter().map(|line| format!("{}:{}", line["nsid"], line["ios"])).collect::<Vec<_>>()
    };
    assert_eq!(ios_by_namespace("filename=sim/1 replay_redirect=sim/2", &["x"]), ["1:0", "2:1"]);
    assert_eq!(ios_by_namespace("replay_redirect=sim/2", &["x", "y"]), ["2:2"]);
    assert_eq!(ios_by_namespace("filename=sim/1:sim/2", &["sim/2"]), ["1:0", "2:1"]);
    assert_eq!(ios_by_namespace("filename=sim/2:sim/1", &["sim"]), ["2:0", "1:1"]);
    for stranger in ["sim/2", "/dev/absent"] {
        let run = replay("filename=sim/1", &["sim/1", stranger]);
        run.failed_with(&[stranger, "none of the job's drives", "replay_redirect"]);
        assert_eq!(run.jobs()[0]["write"]["total_ios"], 0);
    }
}

#[test]
fn fill_device_writes_to_the_end_of_the_namespace() {
    let run = Fio::new(
        "filename=sim rw=write bs=1m fill_device=1 offset=1020m
         [a] [random] rw=randwrite [beyond] size=1g [within] size=1m",
    )
    .passes();
    let written = run.jobs().iter().map(|job| &job["write"]["total_ios"]);
    assert!(written.eq([4, 4, 4, 1]), "{}", *run);
}

#[test]
fn trims_are_read_back_under_experimental_verify() {
    let job = "[a] filename=sim rw=trim size=1m verify=crc32c experimental_verify=1 \
               verify_state_save=0";
    let run = Fio::new(job).passes();
    assert!(
        ["trim", "read"].iter().all(|way| run.jobs()[0][way]["io_bytes"] == 1 << 20),
        "{}",
        *run
    );
}

#[test]
fn jobs_that_wait_for_each_other_may_differ_as_if_stonewalled() {
    let chain = "filename=sim size=64k numjobs=40 [a] [b] wait_for=a nvme_shadow_doorbells=0";
    // Together they would also need more queue pairs than there are.
    assert_eq!(Fio::new(chain).passes().statistics().len(), 80);
    assert_refused(
        Fio::new(&format!("{chain} numjobs=1 [beside] numjobs=1")),
        &["b and", "differ"],
    );
}

#[test]
fn the_engine_counts_and_times_each_direction_itself() {
    let job = "[a] filename=sim rw=write bs=8k size=256k fsync=8 verify=md5 verify_state_save=0
               thinktime=50ms thinktime_blocks=20";
    let traffic = &Fio::new(job).passes().statistics()[0]["traffic"];
    let (read, write) = (&traffic["read"], &traffic["write"]);
    for transfers in [read, write] {
        assert!(transfers["ios"] == 32 && transfers["bytes"] == 256 << 10, "{traffic}");
    }
    assert!(traffic["trim"]["ios"] == 0 && number(&traffic["flushes"]) >= 3.0, "{traffic}");
    let times = [&write["first_ns"], &write["last_ns"], &read["first_ns"], &read["last_ns"]];
    assert!(
        times.map(number).is_sorted() && number(&traffic["longest_gap_ns"]) >= 45e6,
        "{traffic}"
    );
}
