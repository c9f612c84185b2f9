//! `nvfio bind`, `nvfio release` and `nvfio list`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, Stdio};

use nix::fcntl::OFlag;
use nvfio_testkit::{Fio, eventually, in_guest, nvfio, run, shell};

use crate::support::{FIRST, NOBODY, SECOND, command, command_as_nobody, json, options, read};

/// Driver, override and domain type.
fn binding(address: &str) -> [String; 3] {
    let device = Path::new("/sys/bus/pci/devices").join(address);
    let driver = fs::read_link(device.join("driver")).unwrap_or_default();
    let driver = driver.file_name().unwrap_or_default().to_string_lossy().into_owned();
    [driver, read(device.join("driver_override")), read(device.join("iommu_group/type"))]
}

/// The block device of the nth drive, which a rebind can rename.
fn node(drive: usize) -> String {
    let listed = json(&command("list --json"));
    listed["drives"][drive]["namespaces"][0]["node"].as_str().unwrap().to_owned()
}

/// Gives `disk` an MBR with one partition, of 16 MiB.
fn partition(disk: &str) {
    let file = File::options().write(true).open(disk).unwrap();
    let entry = [[0, 0, 0, 0], [0x83, 0, 0, 0], 2048u32.to_le_bytes(), 32768u32.to_le_bytes()];
    file.write_all_at(entry.as_flattened(), 446).unwrap();
    file.write_all_at(&[0x55, 0xaa], 510).unwrap();
    drop(file);
    shell(&format!("blockdev --rereadpt {disk}"));
}

/// Every kind of use, on a partition of the drive's last namespace.
fn refuses_every_use(address: &str, disk: &str) {
    let refused = |reason: &str| {
        command(&format!("bind {address} --mode vfio")).failed_with(&["is in use", reason]);
        assert_eq!(binding(address)[0], "nvme");
    };
    partition(disk);
    let part = format!("{disk}p1");

    shell(&format!("mkswap {part}; swapon {part}"));
    refused(&format!("{part} is swap"));
    shell(&format!("swapoff {part}; mkfs.ext4 -qFL precious {part}; mount {part} /mnt"));
    refused(&format!("{part} is mounted on /mnt"));

    let mut container = Command::new("unshare").args(["--mount", "sleep", "1000"]).spawn().unwrap();
    eventually(|| (read(format!("/proc/{}/comm", container.id())) == "sleep").then_some(()));
    let still_open = File::open("/mnt").unwrap();
    shell("umount --lazy /mnt");
    refused(&format!("/mnt in the mount namespace of pid {}", container.id()));
    container.kill().unwrap();
    container.wait().unwrap();
    // Now it is in no mount table at all.
    refused(&format!("{disk} is open exclusively"));
    drop(still_open);

    shell(&format!("dmsetup create --noudevsync vg-home --table '0 2048 linear {part} 0'"));
    refused("is held by dm-0 (vg-home)");
    shell(&format!(
        "dmsetup remove --noudevsync vg-home
         echo md0 >/sys/module/md_mod/parameters/new_array
         echo none >/sys/block/md0/md/metadata_version
         cat /sys/class/block/{}/dev >/sys/block/md0/md/new_dev",
        part.trim_start_matches("/dev/")
    ));
    refused("is held by md0");
    shell("echo clear >/sys/block/md0/md/array_state");

    let exclusive = File::options().read(true).custom_flags(OFlag::O_EXCL.bits()).open(disk);
    refused(&format!("(pid {})", std::process::id()));
    drop(exclusive.unwrap());

    command(&format!("bind {part} --mode vfio")).failed_with(&["is a partition"]);
    command(&format!("bind {disk} --mode vfio"))
        .succeeded()
        .said(&["dos partition table, ext4 \"precious\" in partition 1"]);
}

#[test]
fn a_drive_in_use_is_never_taken() {
    in_guest(&options("--drive namespaces=2 --drive size=1g"), || {
        shell("mkfs.ext4 -q /dev/nvme1n1 4m; mount /dev/nvme1n1 /mnt");
        command(&format!("bind {FIRST} {SECOND} --mode phys")).failed_with(&[SECOND, "in use"]);
        assert_eq!(binding(FIRST)[0], "nvme", "all of the drives or none");
        let listed = json(&command("list --json"));
        assert_eq!(listed["drives"][1]["used_by"][0], "/dev/nvme1n1 is mounted on /mnt");
        shell("umount /mnt");

        refuses_every_use(FIRST, "/dev/nvme0n2");
    });
}

#[test]
fn a_multipath_drive_in_use_is_never_taken() {
    in_guest(&options("--drive multipath,namespaces=2"), || {
        assert!(Path::new("/sys/block/nvme0c0n1").exists());
        refuses_every_use(FIRST, "/dev/nvme0n2");
    });
}

#[test]
fn a_drive_in_use_through_its_other_port_is_never_taken() {
    let second_port = "--drive multipath --append nvme_core.multipath=N \
        --qemu-arg=-device --qemu-arg=nvme,serial=nvfio1,subsys=subsystem1,addr=0x18";
    in_guest(&options(second_port), || {
        let ports = "/sys/bus/pci/devices/0000:00:18.0/nvme/*";
        let other = eventually(|| {
            let found = shell(&format!("ls {ports} | grep 'nvme.n1' || true"));
            Some(format!("/dev/{found}"))
                .filter(|node| !found.is_empty() && fs::exists(node).unwrap())
        });
        shell(&format!("mkswap {other} 1024; swapon {other}"));
        command(&format!("bind {FIRST} --mode vfio")).failed_with(&[&format!("{other} is swap")]);
    });
}

#[test]
fn release_puts_back_what_bind_changed() {
    in_guest(&options("--iommu lazy"), || {
        shell(&format!("echo nvme >/sys/bus/pci/devices/{FIRST}/driver_override"));
        shell("ln -s /dev/nvme0n1 /run/by-id; echo data >/dev/nvme0n1");
        let (first, second) = (binding(FIRST), binding(SECOND));
        assert_eq!(first, ["nvme", "nvme", "DMA-FQ"]);

        command("bind /run/by-id /dev/ng1n1 /dev/nvme1 --mode phys").succeeded();
        assert_eq!(binding(FIRST), ["pci-stub", "pci-stub", "identity"]);
        command("bind 01.00.0 --mode iommufd").succeeded().said(&["filename=0000.01.00.0"]);
        assert_eq!(binding(FIRST)[0], "vfio-pci");
        let listed = json(&command_as_nobody("list --json"));
        assert_eq!(listed["drives"][1]["serial"], "nvfio2", "remembered from the kernel's driver");
        assert_eq!(listed["drives"][1]["namespaces"][0]["block_size"], 4096);
        assert!(listed["drives"][1]["namespaces"][0]["node"].is_null());
        command("release /dev/nvme0n1").failed_with(&["name it by the address"]);

        let group =
            shell(&format!("basename $(realpath /sys/bus/pci/devices/{FIRST}/iommu_group)"));
        let another_program = File::open(format!("/dev/vfio/{group}")).unwrap();
        command("release").failed_with(&[FIRST, "open in another process"]);
        assert_eq!(binding(SECOND), second, "the other drive is released all the same");
        drop(another_program);
        command("release").succeeded();
        assert_eq!(binding(FIRST), first);
        assert_eq!(shell(&format!("head -c 4 {}", node(0))), "data");

        // Taken by another tool.
        shell(&format!(
            "cd /sys/bus/pci; echo {SECOND} >drivers/nvme/unbind
             echo identity >devices/{SECOND}/iommu_group/type
             echo vfio-pci >devices/{SECOND}/driver_override; echo {SECOND} >drivers_probe"
        ));
        command("release").succeeded().said(&["0000:02:00.0 stays"]);
        command(&format!("release {SECOND}")).succeeded().said(&[&format!("nvme: {}", node(1))]);
        assert_eq!(binding(SECOND), second);

        // Killed as soon as it has begun.
        let disk = node(1);
        let mut bind = nvfio();
        let mut bind = bind.args(["bind", SECOND, "--mode", "phys"]).stdout(Stdio::null()).spawn();
        let bind = bind.as_mut().unwrap();
        while fs::exists(&disk).unwrap() && bind.try_wait().unwrap().is_none() {}
        bind.kill().unwrap();
        bind.wait().unwrap();
        assert_ne!(binding(SECOND), second);
        command("release").succeeded();
        assert_eq!(binding(SECOND), second);

        for (arguments, reason) in [
            ("bind 0000:00:00.0 --mode vfio", "not an NVMe controller"),
            ("bind 0000:09:00.0 --mode vfio", "no such PCI device"),
            ("bind /dev/null --mode vfio", "not a local NVMe drive"),
            ("bind sim --mode vfio", "needs no set-up"),
            ("bind 01:00.0 --mode phys --user nobody", "for root alone"),
            ("bind 01:00.0 --mode vfio --user no-such-user", "no such user"),
        ] {
            command(arguments).failed_with(&[reason]);
        }
        command_as_nobody("bind 01:00.0 --mode vfio").failed_with(&["needs root"]);
        shell("chmod o+w /run/nvfio");
        command("bind 01:00.0 --mode vfio").failed_with(&["cannot be trusted"]);
        assert_eq!(binding(FIRST), first);
    });
}

#[test]
fn a_user_is_granted_one_drive_until_its_release() {
    in_guest(&options("--hugepages-2m 0"), || {
        let shared = || shell("stat -c '%n %u %a' /dev/iommu /dev/vfio/vfio; ls /etc/security/*");
        shell("mkdir -p /etc/security/limits.d");
        let before = shared();
        let job = |drive: &str, mode: &str, pages: &str| {
            let drive = drive.replace(':', ".");
            Fio::new(&format!(
                "filename={drive} dma_mode={mode} dma_page_size={pages} [a] size=64k"
            ))
            .as_user(NOBODY)
        };

        command(&format!("bind {SECOND} --mode vfio")).succeeded();
        command(&format!("bind {FIRST} --mode vfio --user nobody")).succeeded();
        for mode in ["vfio", "iommufd"] {
            assert_eq!(job(FIRST, mode, "4k").passes().statistics()[0]["mode"], mode);
            job(SECOND, mode, "4k").run().failed_with(&["ermission"]);
        }
        assert!(read("/etc/security/limits.d/nvfio.conf").ends_with("nobody - memlock unlimited"));
        assert_eq!(json(&command("list --json"))["drives"][0]["user"], "nobody");

        // The user's shell, with a child that is root as under sudo, can then pin a 1 GiB page.
        shell("cp /usr/bin/setpriv /run/sudo; chmod u+s /run/sudo");
        let script = format!(
            "ulimit -l; /run/sudo --reuid 0 \"$0\" bind {FIRST} --mode vfio --user nobody >&2
             fio --name=a --ioengine=\"$(\"$0\" engine-path)\" --filename=0000.01.00.0 \
                 --dma_page_size=1g --size=4k >&2"
        );
        let mut login = Command::new("setpriv");
        login.args(["--reuid", "nobody", "sh", "-ec", &script]).arg(nvfio().get_program());
        assert_eq!(run(&mut login).succeeded().said(&["in this shell"]).stdout, "8192\n");

        command(&format!("bind {SECOND} --mode vfio --user daemon")).succeeded();
        job(FIRST, "iommufd", "4k").passes();
        command(&format!("release {FIRST}")).succeeded();
        assert_eq!(shell("stat -c '%U %a' /dev/iommu"), "daemon 660");
        command(&format!("bind {SECOND} --mode vfio")).succeeded();
        assert_eq!(shell("stat -c %U /dev/vfio/[0-9]* /dev/vfio/devices/*"), "root\nroot");
        assert_eq!(shared(), before);
    });
}
