//! `nvfio vm`.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nvfio_testkit::{eventually, guest_kernel, in_guest, nvfio, on_host, run, run_in_guest, shell};
use tempfile::TempDir;

use crate::support::{NOBODY, folder_with_mode, options};

#[test]
fn a_command_runs_as_it_would_outside_but_only_shared_writes_stay() {
    // The guest has a /dev/shm and a /run of its own, and removable disks are mounted under /run.
    for parent in [std::env::temp_dir(), "/dev/shm".into()] {
        run_in_a_private_folder(TempDir::new_in(parent).unwrap().path());
    }
}

fn run_in_a_private_folder(folder: &Path) {
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700)).unwrap();
    fs::create_dir(folder.join("kept, 'here'")).unwrap();
    fs::write(folder.join("input"), "from the host\n").unwrap();
    let script = r#"
        setpriv --reuid 1000 cat "$PWD/input"
        printf '%s|' "$GREETING" "$@"
        echo changed >input
        echo kept >"kept, 'here'/output"
        head -c 3000000 /dev/zero >/dev/stderr
        sleep 1000 &
        exit 42"#;

    let guest = run(nvfio()
        .current_dir(folder)
        .env("GREETING", "it's\n$HOME")
        .args(["vm", "--share", "kept, 'here'", "--", "sh", "-ec", script])
        .args(["sh", "a b", "", "`id`"]));

    assert_eq!(guest.status.code(), Some(42), "{guest}");
    assert_eq!(guest.stdout, "from the host\nit's\n$HOME|a b||`id`|");
    assert_eq!(guest.stderr.len(), 3_000_000);
    assert_eq!(fs::read_to_string(folder.join("input")).unwrap(), "from the host\n");
    assert_eq!(fs::read_to_string(folder.join("kept, 'here'/output")).unwrap(), "kept\n");
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn the_machine_and_its_drives_are_as_specified() {
    if on_host() {
        let folder = TempDir::new().unwrap();
        let (image, trace) = (folder.path().join("image"), folder.path().join("trace"));
        fs::File::create(&image).unwrap().set_len(8 << 20).unwrap();
        let machine = format!(
            "--no-kvm --share {} \
             --cpus 1 --iommu lazy --address-width 39 --memory 1g --hugepages-1g 0 \
             --hugepages-2m 7 --append marker=1 --trace pci_nvme_mmio_doorbell_* --trace-file {} \
             --drive null,size=4g,block-size=4k --drive file={},serial=mine \
             --drive namespaces=2,multipath,mdts=2 --drive metadata=8 --drive zoned \
             --drive iops=1000,fail-read=1000,fail-write=2000",
            folder.path().display(),
            trace.display(),
            image.display()
        );
        run_in_guest(&options(&machine));
        assert!(fs::read(image).unwrap().starts_with(b"written"));
        assert!(fs::read_to_string(trace).unwrap().contains("pci_nvme_mmio_doorbell_sq"));
        return;
    }
    for (file, expected) in [
        ("class/nvme/nvme0/address", "0000:01:00.0"),
        ("class/nvme/nvme5/address", "0000:06:00.0"),
        ("class/nvme/nvme1/serial", "mine"),
        ("block/nvme0n1/size", "8388608"),
        ("block/nvme0n1/queue/logical_block_size", "4096"),
        ("block/nvme0n1/queue/io_poll", "1"),
        ("block/nvme2c2n2/queue/max_hw_sectors_kb", "16"),
        ("block/nvme3n1/metadata_bytes", "8"),
        ("block/nvme4n1/queue/zoned", "host-managed"),
        ("bus/pci/devices/0000:01:00.0/iommu_group/type", "DMA-FQ"),
        ("devices/system/cpu/online", "0"),
        ("kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "7"),
        ("kernel/mm/transparent_hugepage/enabled", "[always] madvise never"),
    ] {
        assert_eq!(fs::read_to_string(Path::new("/sys").join(file)).unwrap().trim(), expected);
    }
    let capabilities = fs::read_to_string("/sys/class/iommu/dmar0/intel-iommu/cap").unwrap();
    let address_width = (u64::from_str_radix(capabilities.trim(), 16).unwrap() >> 16 & 0x3f) + 1;
    assert_eq!(address_width, 39);
    shell("grep -w marker=1 /proc/cmdline; echo written >/dev/nvme1n1");
    let outcomes = shell(
        "for sector in 1000 2000; do
             dd if=/dev/nvme5n1 of=/dev/null skip=$sector count=1 iflag=direct && echo read $sector
             dd if=/dev/zero of=/dev/nvme5n1 seek=$sector count=1 oflag=direct && echo wrote $sector
         done; true",
    );
    assert_eq!(outcomes, "wrote 1000\nread 2000");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    TcpStream::connect(server.local_addr().unwrap()).unwrap();
    assert_the_clock_keeps_the_hosts_time();
}

/// The host stamps writes to a shared folder, so its time can be bracketed by the guest's.
fn assert_the_clock_keeps_the_hosts_time() {
    shell("grep tsc_early_khz= /proc/cmdline");
    let path = shell("grep ^share0 /proc/mounts | cut -d' ' -f2") + "/clock";
    let mut file = fs::File::create(path).unwrap();
    let mut stamp = || {
        let before = Instant::now();
        file.write_all(b".").unwrap();
        (before, file.metadata().unwrap().modified().unwrap(), Instant::now())
    };
    let first = stamp();
    std::thread::sleep(Duration::from_secs(1));
    let last = stamp();
    let on_host = last.1.duration_since(first.1).unwrap();
    let slack = Duration::from_millis(25);
    let in_guest = last.0 - first.2 - slack..last.2 - first.0 + slack;
    assert!(in_guest.contains(&on_host), "{on_host:?} on the host took {in_guest:?} here");
}

#[test]
fn a_user_without_root_boots_a_kernel_of_their_own() {
    let folder = folder_with_mode(0o755);
    let program = folder.path().join("nvfio");
    // By another process: a descriptor of ours could leak into a fork, and keep the program busy.
    run(Command::new("cp").arg(nvfio().get_program()).arg(&program)).succeeded();
    let copy = format!(
        "cd '{}'; cp -r '{}' tree; ln -s tree/boot/vmlinuz-* kernel",
        folder.path().display(),
        guest_kernel().display()
    );
    shell(&copy);

    let mut guest = Command::new(program);
    if nix::unistd::geteuid().is_root() {
        guest.uid(NOBODY).gid(NOBODY).env("TMPDIR", "/tmp");
    }
    guest.args(["vm", "--no-kvm", "--kernel", "kernel", "--", "id", "-u"]);
    assert_eq!(run(guest.current_dir(&folder)).succeeded().stdout, "0\n");
}

/// Without them the drive, which runs on another thread, can miss a shadow doorbell.
#[test]
fn a_guest_with_one_cpu_keeps_its_memory_barriers() {
    let folder = TempDir::new().unwrap();
    let source = r#"__attribute__((section(".fence"))) int main(void) { asm("mfence"); }"#;
    fs::write(folder.path().join("fence.c"), source).unwrap();
    let compile = options("fence.c -o fence -no-pie -Wl,--section-start=.fence=0x12340000");
    run(Command::new("cc").args(compile).current_dir(&folder)).succeeded();

    // Logs what QEMU translates that function into.
    let logging = options("-d op -dfilter 0x12340000+64 -D log");
    let mut vm = nvfio();
    vm.args(options("vm --no-kvm --cpus 1")).current_dir(&folder);
    vm.args(logging.iter().map(|word| format!("--qemu-arg={word}")));
    run(vm.args(["--", "./fence"])).succeeded();
    assert!(fs::read_to_string(folder.path().join("log")).unwrap().contains("\n mb "));
}

/// In a guest, where a plain file stands in for /dev/kvm and a script for QEMU.
#[test]
fn kvm_is_tried_once_and_only_where_allowed() {
    in_guest(&[], || {
        let folder = TempDir::new().unwrap();
        let (qemu, log) = (folder.path().join("qemu-system-x86_64"), folder.path().join("log"));
        fs::File::create_new("/dev/kvm").unwrap();
        fs::write(&qemu, format!("#!/bin/sh\necho \"$@\" >>{}\n", log.display())).unwrap();
        fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
        let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
        fs::write(&log, "").unwrap();
        let tries_so_far = |no_kvm: &str, flags: &str, ending: &str| {
            let mut vm = nvfio();
            vm.env("PATH", &path).env("XDG_CACHE_HOME", folder.path()).env("NVFIO_NO_KVM", no_kvm);
            vm.args(options(&format!("vm {flags} --kernel {} -- true", qemu.display())));
            run(&mut vm).failed_with(&[ending]);
            fs::read_to_string(&log).unwrap().matches("-accel kvm").count()
        };
        let emulated = "ended before its command";
        assert_eq!(tries_so_far("", "", emulated), 0, "this machine is virtual");
        assert_eq!(tries_so_far("1", "--kvm", "NVFIO_NO_KVM forbids"), 0);

        let bare_metal = folder.path().join("cpuinfo");
        fs::write(&bare_metal, "flags : fpu vmx\n").unwrap();
        run(Command::new("mount").arg("--bind").arg(bare_metal).arg("/proc/cpuinfo")).succeeded();
        assert_eq!(tries_so_far("1", "", emulated), 0);
        assert_eq!(tries_so_far("", "--no-kvm", emulated), 0);
        assert_eq!(tries_so_far("", "", emulated), 1);
        assert_eq!(tries_so_far("", "", emulated), 1);
        run(Command::new("umount").arg("/proc/cpuinfo")).succeeded();
        assert_eq!(
            tries_so_far("", "--kvm", "Remove --kvm. In the trial boot: the guest ended"),
            2
        );
        let runs = fs::read_to_string(&log).unwrap();
        assert!(
            runs.lines().all(|it| it.contains("-accel kvm") != it.contains("-m 4096M")),
            "{runs}"
        );
    });
}

#[test]
fn a_guest_that_does_not_finish_is_reported() {
    run(nvfio().args(["vm", "--timeout", "1s", "--", "sleep", "1000"]))
        .failed_with(&["time limit of 1s", "--timeout"]);
    run(nvfio().args(["vm", "--qemu-arg=-nonsense", "--", "true"]))
        .failed_with(&["ended before its command did: QEMU failed", "-nonsense: invalid option"]);
}

#[test]
fn only_a_kernel_that_panics_before_any_program_is_booted_again() {
    let small = ["vm", "--cpus=1", "--memory=256m", "--hugepages-1g=0", "--hugepages-2m=0"];
    run(nvfio().args(small).args(["--append=rdinit=/none", "--", "true"]))
        .failed_with(&["is tried once more", "did not boot"]);
    let late = run(nvfio().args(small).args(["--", "sh", "-c", "echo c >/proc/sysrq-trigger"]));
    assert!(!late.failed_with(&["its command did: it reset itself"]).stderr.contains("once more"));
}

#[test]
fn sigkill_leaves_no_process_and_no_file() {
    let scratch = TempDir::new().unwrap();
    let mut command = nvfio();
    command.args(["vm", "--no-kvm", "--", "sleep", "100"]).env("TMPDIR", scratch.path());
    let mut vm = command.stdin(Stdio::null()).spawn().unwrap();
    // A zombie has no program.
    let is_qemu = |pid: &str| {
        fs::read_link(format!("/proc/{pid}/exe"))
            .is_ok_and(|program| program.to_string_lossy().contains("qemu"))
    };
    let qemu = eventually(|| {
        let children = run(Command::new("sh")
            .arg("-c")
            .arg(format!("grep -l '^PPid:.{}$' /proc/[0-9]*/status | cut -d/ -f3", vm.id())));
        children.stdout.lines().find(|pid| is_qemu(pid)).map(str::to_owned)
    });

    vm.kill().unwrap();
    vm.wait().unwrap();

    eventually(|| (!is_qemu(&qemu)).then_some(()));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn bad_options_are_refused_with_the_reason() {
    for (given, reason) in [
        ("--drive colour=red", "colour=red: no such setting. A drive takes size="),
        ("--drive zoned=0", "zoned=0: no such setting"),
        ("--drive size=1000", "multiple of the block size, 512"),
        ("--drive block-size=520", "power of two"),
        ("--drive file=/dev/null", "/dev/null is not a regular file"),
        ("--drive null,file=x", "one of null and file="),
        ("--drive file=x,size=1g", "drop size="),
        ("--drive iops=0", "at least 1"),
        ("--memory 3g", "cannot hold 256 2 MiB and 1 1 GiB pages"),
        ("--share /absent", "--share /absent: No such file"),
        ("--share /", "below the root"),
        ("--kernel /absent", "--kernel /absent: no such file"),
        ("--count --cpus 2", "cannot be used with"),
        ("--trace vtd_*", "--trace-file"),
    ] {
        run(nvfio().arg("vm").args(options(given)).args(["--", "true"])).failed_with(&[reason]);
    }
}
