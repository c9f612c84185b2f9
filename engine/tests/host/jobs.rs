use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use nvfio_testkit::{Fio, engine, fio_program, run};

use crate::common::check_standard_features;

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
