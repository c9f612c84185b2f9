//! `--host`: through a real sshd in the guest, and through a script that stands in for ssh.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use nvfio_testkit::{Finished, eventually, fio_program, guest_part, in_guest, nvfio, run};

use crate::workspace::Workspace;

/// It runs the host's command here, in another folder, as sshd would: in a shell. A script with
/// the host's name runs first.
const STAND_IN: &str = r#"shift 3
[ ! -f "./$1.sh" ] || . "./$1.sh"
cd /
unset DEPTH
exec sh -c "$2""#;

fn with_stand_in(job: &str) -> Workspace {
    let here = Workspace::with_job(job);
    here.script("ssh", STAND_IN);
    here
}

fn through_script(here: &Workspace, arguments: &str) -> Command {
    let mut command = here.command(arguments);
    let program = format!("'{}'", nvfio().get_program().display());
    command.args(["--ssh", "./ssh", "--host-nvfio", &program]);
    command
}

#[track_caller]
fn sweep(here: &Workspace, flags: &str) -> Finished {
    run(&mut through_script(
        here,
        &format!("sweep job.fio --device sim --page-sizes 4k --out out {flags}"),
    ))
}

#[test]
fn job_files_and_arguments_reach_every_host_as_they_are() {
    let here = with_stand_in("");
    fs::create_dir(here.path("it's here")).unwrap();
    here.write("it's here/common.fio", "bs=8k\nfilename=${NO_SUCH_DRIVE}\n");
    here.write(
        "it's here/job.fio",
        "[a]\ninclude common.fio\nrw=read\nsize=1m\niodepth=${DEPTH}\n",
    );
    here.write("it's here/suite.toml", "job = 'job.fio'\noptions = '--page-sizes 4k --repeat 1'\n");
    here.write("first.fio", "[w]\nrw=write\nsize=64k\n");
    here.write("b.sh", "printf 'Welcome to b'\n");
    let label = format!("$(touch {0}); `touch {0}` '\"\n", here.path("ran").display());

    let mut sweep = through_script(&here, "sweep --host a=sim,b=sim --prepare first.fio --out out");
    sweep.arg("--suite").arg(here.path("it's here/suite.toml")).args(["--label", &label]);
    run(sweep.env("DEPTH", "7")).succeeded().said(&["a: [1/1", "b: [1/1", "Simulated drive"]);
    assert_eq!(here.summary("out", "host bs iodepth"), ["a 8192 7", "b 8192 7"]);
    let kept = here.json("out/hosts/b/run.json");
    assert!(kept["label"] == label && kept["prepared"][0]["stage"] == "first.fio", "{kept}");
    assert!(!here.path("ran").exists() && here.path("out/hosts/a/report.html").exists());

    here.nvfio("report out").succeeded().said(&["Report: out/report.html"]);
    here.nvfio("compare out out").failed_with(&["out/hosts/NAME"]);
    run(&mut sweep).failed_with(&["already holds results"]);
}

#[test]
fn a_host_that_lacks_this_build_gets_a_copy_and_keeps_none() {
    let here = with_stand_in("[a] rw=read size=64k");
    here.bash("mkdir -p tmp older same broken");
    let program = nvfio().get_program().display().to_string();
    let calls = here.path("calls").display().to_string();
    here.script("older/nvfio", &format!("echo older $1 >>{calls}; echo nvfio 0.0.1"));
    here.script("same/nvfio", &format!("echo same $1 >>{calls}; exec '{program}' \"$@\""));
    here.script("broken/fio", "exit 1");
    let fio = which::which(fio_program()).unwrap();
    for host in ["bare", "older", "same", "broken"] {
        let [folder, fio] =
            [&here.path(""), fio.parent().unwrap()].map(|it| it.display().to_string());
        let settings =
            format!("export TMPDIR={folder}/tmp PATH={folder}/{host}:{fio}:/usr/bin:/bin");
        here.write(&format!("{host}.sh"), &settings);
    }
    let sweep = "sweep job.fio --device sim --page-sizes 4k --repeat 1 --ssh ./ssh --host";
    here.nvfio(&format!("{sweep} bare,older,same --out out")).succeeded();
    assert_eq!(here.summary("out", "host repeats"), ["bare 1", "older 1", "same 1"]);
    let version = here.nvfio("--version").stdout;
    let recorded = here.json("out/hosts/older/run.json")["platform"]["nvfio"].clone();
    assert_eq!(version.trim(), format!("nvfio {}", recorded.as_str().unwrap()));
    assert!(version.contains("(commit "), "{version}");
    let calls = here.read("calls");
    assert!(!calls.contains("older agent"), "{calls}");
    assert_eq!(calls.contains("same agent"), !version.contains("dirty"), "{calls}");

    here.nvfio(&format!("{sweep} broken --out none"))
        .failed_with(&["this build does not run there"]);
    assert_eq!(here.bash("ls -A tmp"), "");
}

#[test]
fn no_host_starts_unless_all_are_ready() {
    let here = with_stand_in("[a] rw=read size=64k");
    here.write("no-fio.sh", "export FIO=/nowhere\n");
    here.write("down.sh", "echo 'ssh: Connection refused' >&2; exit 255\n");
    let finished = sweep(&here, "--host a,no-fio,down,no-drive=/dev/null");
    finished.failed_with(&[
        "3 of 4 hosts are not ready",
        "cannot find /nowhere",
        "(ssh: Connection refused)",
    ]);
    assert!(!here.path("out").exists() && !finished.stderr.contains("[1/"), "{finished}");
    sweep(&here, "--host a --modes sim,vfio --require-all")
        .failed_with(&["not ready", "has no vfio mode"]);

    sweep(&here, "--host a,b --dry-run").succeeded().said(&["# Host b", "filename=sim"]);
    here.nvfio("sweep job.fio --host a").failed_with(&["a has no drive"]);
    here.nvfio("sweep job.fio --device sim --host=-oProxyCommand").failed_with(&["write HOST"]);
    assert!(!here.path("out").exists());
}

#[test]
fn what_a_host_sends_is_not_trusted_and_stops_no_other() {
    let here = with_stand_in("[a] rw=read size=64k");
    here.nvfio("sweep job.fio --device sim --page-sizes 4k --out sound").succeeded();
    let record =
        |name: &str, body: &str| format!("[{{\"record\":\"{name}\"}},{}]\n{body}", body.len());
    let escape = here.path("escaped").display().to_string();
    let index = here.read("sound/run.json");
    let repeats = ["fio", "nvfio"].map(|from| record(&format!("runs/001-5.{from}.json"), "{}"));
    let hosts = [
        ("climbs", record("runs/../../../../escaped", "x"), "is no file of a result folder"),
        ("absolute", record(&escape, "x"), "is no file of a result folder"),
        ("page", record("report.html", "<script>"), "is no file of a result folder"),
        ("garbled", record("run.json", "{"), "is damaged"),
        ("boasts", record("run.json", &index), "whose files did not come"),
        ("forges", repeats.concat() + &record("run.json", &index), "forges is left out"),
        ("idle", String::new(), "without any results"),
    ];
    for (name, frames, _) in &hosts {
        let ready = r#"[{"ready":{"at_stake":[]}},0]"#;
        here.write(
            name,
            &format!(
                "nvfio agent protocol 1\n{ready}\n{frames}[{{\"ended\":{{\"finished\":null}}}},0]\n"
            ),
        );
        here.write(
            &format!("{name}.sh"),
            &format!("printf '\\033[2J\\n' >&2; cat {name}; exec cat >/dev/null\n"),
        );
    }
    let finished =
        sweep(&here, &format!("--host a,{}", hosts.each_ref().map(|host| host.0).join(",")));
    finished.failed_with(&hosts.each_ref().map(|host| host.2));
    assert!(!finished.stderr.contains('\x1b') && !finished.stdout.contains('\x1b'), "{finished}");
    assert!(!Path::new(&escape).exists() && !here.path("out/hosts/page/report.html").exists());
    assert_eq!(here.summary("out", "host repeats"), ["a 5"]);
}

#[test]
fn ctrl_c_stops_every_host_and_keeps_what_they_had() {
    let here = with_stand_in("[a] rw=randread time_based runtime=50ms rate_iops=1000 exitall");
    let mut sweep = through_script(
        &here,
        "sweep job.fio --host a=sim,b=sim --page-sizes 4k --repeat 1000 --out out",
    );
    let sweep =
        sweep.process_group(0).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    for host in ["a", "b"] {
        eventually(|| {
            here.path(&format!("out/hosts/{host}/runs/001-2.fio.json")).exists().then_some(())
        });
    }
    killpg(Pid::from_raw(sweep.id().cast_signed()), Signal::SIGINT).unwrap();
    let ending = sweep.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&ending.stderr);
    assert!(ending.status.code() == Some(130) && said.contains("--out out --resume"), "{said}");
    assert_eq!(here.summary("out", "host"), ["a", "b"]);
    assert_eq!(here.json("out/hosts.json")["hosts"][1]["problem"], "it was interrupted");
}

#[test]
fn a_host_whose_nvfio_is_killed_is_named_with_the_remedy() {
    let here = with_stand_in("[a] rw=read size=64k");
    fio_of(&here, "b", "kill -KILL $PPID");
    let folder = here.path("").display().to_string();
    here.write("b.sh", &format!("mkdir -p tmp; export TMPDIR={folder}/tmp FIO={folder}/fio-b\n"));
    sweep(&here, "--host a,b --set exitall=1")
        .failed_with(&["run nvfio release there", "b did not finish"]);
    assert_eq!(here.summary("out", "host repeats")[0], "a 5");
    eventually(|| here.bash("ls -A tmp").is_empty().then_some(()));
}

#[test]
fn a_study_gives_each_host_its_own_answer() {
    let here = with_stand_in("");
    run(&mut through_script(
        &here,
        "study --host a --device sim --time 3s --max-span 1m --out out",
    ))
    .succeeded()
    .said(&["Which page size: ", " on a."]);
    assert!(here.json("out/hosts/a/answer.json").get("page_size").is_some());
}

/// In the guest, whose changes to its files are thrown away. Both hosts are the guest itself.
const START_SSHD: &str = r#"
echo 'sshd:*:4001:65534::/run/sshd:/bin/false' >>/etc/passwd
echo 'tester:*:0:0::/:/bin/sh' >>/etc/passwd
mkdir -p /run/sshd
for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
echo "[127.0.0.1]:2222 $(cat host.pub)" >known
cat >sshd.conf <<END
ListenAddress 127.0.0.1:2222
HostKey $PWD/host
AuthorizedKeysFile $PWD/user.pub
PidFile $PWD/sshd.pid
StrictModes no
END
cat >ssh.conf <<END
HostName 127.0.0.1
Port 2222
User tester
IdentityFile $PWD/user
UserKnownHostsFile $PWD/known
KexAlgorithms curve25519-sha256
END
/usr/sbin/sshd -f "$PWD/sshd.conf" -E "$PWD/sshd.log"
"#;

/// It gives each host a fio of its own, and leaves its process's number behind.
const SSH: &str = r#"echo $$ >"$4.pid"
exec ssh -F ssh.conf "$1" "$2" "$3" "$4" "TMPDIR=$PWD FIO=$PWD/fio-$4 $5""#;

/// A fio that does `third` before its third run.
fn fio_of(here: &Workspace, host: &str, third: &str) {
    let folder = here.path("").display().to_string();
    let body = format!(
        "cd {folder}\nfor job; do :; done\ncase $job in *.fio)\n  echo >>{host}.runs\n  \
         [ $(wc -l <{host}.runs) != 3 ] || {third}\nesac\nexec '{}' \"$@\"",
        fio_program().display()
    );
    here.script(&format!("fio-{host}"), &body);
}

fn driver_of(drive: u32) -> Option<String> {
    let driver = fs::read_link(format!("/sys/bus/pci/devices/0000:0{drive}:00.0/driver")).ok()?;
    Some(driver.file_name()?.to_str()?.to_owned())
}

fn finished_repeats(here: &Workspace, host: &str) -> Option<u64> {
    let name = format!("out/hosts/{host}/run.json");
    here.path(&name).exists().then(|| here.json(&name)["cells"][0]["finished"].as_u64())?
}

#[test]
fn a_host_that_is_cut_off_restores_its_drive_stops_no_other_and_resumes() {
    let ssh = guest_part("ssh");
    in_guest(&["--drive", "null,serial=ONE", "--drive", "null,serial=TWO"], || {
        let here = Workspace::with_job("[a] rw=write size=64k");
        here.bash(&format!("cp -R '{}'/usr/{{bin,lib,sbin}} /usr\n{START_SSHD}", ssh.display()));
        here.script("ssh", SSH);
        fio_of(&here, "a", "until [ -e cut ]; do sleep 1; done");
        fio_of(&here, "b", r"printf 'time_based\nruntime=900\nrate_iops=5\n' >>$job");
        let sweep = |flags: &str| {
            let grid =
                "sweep job.fio --host a=01:00.0,b=02:00.0 --modes vfio --page-sizes 4k --repeat 4";
            through_script(&here, &format!("{grid} --out out {flags}"))
        };
        let refusal = ["serial TWO)", "(not named)", "--destroy-data=", "ONE,TWO"];
        run(&mut sweep("--destroy-data=ONE")).failed_with(&refusal);
        assert!(!here.path("out").exists() && !here.path("a.runs").exists());

        let mut first = sweep("--destroy-data=ONE,TWO");
        let mut first = first.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        for host in ["a", "b"] {
            eventually(|| {
                assert_eq!(first.try_wait().unwrap(), None, "the sweep ended by itself");
                (finished_repeats(&here, host) == Some(2)).then_some(())
            });
        }
        assert_eq!(driver_of(2).as_deref(), Some("vfio-pci"));
        kill(Pid::from_raw(here.read("b.pid").trim().parse().unwrap()), Signal::SIGKILL).unwrap();
        here.write("cut", "");
        let ending = first.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&ending.stderr);
        assert!(ending.status.code() == Some(2) && said.contains("b did not finish"), "{said}");
        assert_eq!(here.summary("out", "host repeats"), ["a 4", "b 2"]);
        // Its scratch folder is the last thing that a host removes.
        let is_scratch = |it: fs::DirEntry| it.path().join("in/in").exists();
        eventually(|| {
            (!fs::read_dir(here.path("")).unwrap().flatten().any(is_scratch)).then_some(())
        });
        assert_eq!([1, 2].map(driver_of), [(); 2].map(|()| Some("nvme".into())));

        let kept = here.read("out/hosts/b/runs/001-2.fio.json");
        run(&mut sweep("--destroy-data=ONE,TWO --resume")).succeeded();
        assert_eq!(
            here.summary("out", "host repeats device"),
            ["a 4 0000:01:00.0/1", "b 4 0000:02:00.0/1"]
        );
        assert_eq!(here.read("out/hosts/b/runs/001-2.fio.json"), kept);
        assert_eq!([here.read("a.runs").len(), here.read("b.runs").len()], [4, 5]);
        assert_eq!(driver_of(2).as_deref(), Some("nvme"));
    });
}
