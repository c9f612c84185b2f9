//! The ways in which Linux lets something hold a drive, beyond the mounts and holders of `bind.rs`.

use std::fs::File;
use std::process::Command;

use nvfio_testkit::{eventually, in_guest, nvfio, run, shell};

use crate::support::{FIRST, command, options};

/// The first drive must be refused for `reason` between the two scripts.
#[track_caller]
fn refuses(start: &str, reason: &str, end: &str) {
    shell(start);
    command(&format!("bind {FIRST} --mode vfio")).failed_with(&["is in use", reason]);
    shell(end);
}

#[test]
fn a_drive_is_in_use_by_whatever_path_and_for_whatever_purpose() {
    in_guest(&options("--udev --drive size=400m --drive size=400m"), || {
        for (kind, class, name) in [("b", "block", "nvme0n1"), ("c", "nvme-generic", "ng0n1")] {
            shell(&format!("mknod /run/{name} {kind} $(tr : ' ' </sys/class/{class}/{name}/dev)"));
            let _node = File::open(format!("/run/{name}")).unwrap();
            refuses("", &format!("/dev/{name} is open in"), "");
        }
        refuses("modprobe loop; losetup /dev/loop0 /run/nvme0n1", "is held by loop0", "");
        refuses("rm /run/nvme0n1", "is open in the kernel", "losetup -d /dev/loop0");

        // From a container, which sees neither this process nor the kernel's configuration.
        let outside = File::open("/dev/nvme0n1").unwrap();
        for arguments in [&["bind", FIRST, "--mode", "vfio"][..], &["doctor", FIRST]] {
            let mut container = Command::new("unshare");
            container.args(["--pid", "--fork", "--mount-proc"]).arg(nvfio().get_program());
            run(container.args(arguments)).failed_with(&["a process that is not visible"]);
        }
        drop(outside);

        let nvmet = "cd /run/config/nvmet/subsystems/shelf";
        let export =
            |folder, node| format!("{nvmet}/{folder}; printf {node} >device_path; echo 1 >enable");
        shell("modprobe nvmet; mkdir /run/config; mount -t configfs x /run/config");
        shell(&format!("mkdir /run/config/nvmet/subsystems/shelf; {nvmet}; mkdir namespaces/1"));
        let through_nvmet = "is exported through nvmet (shelf)";
        let end = format!("{nvmet}; rmdir namespaces/1");
        refuses(&export("namespaces/1", "/dev/nvme0n1"), through_nvmet, &end);
        refuses(&export("passthru", "/dev/nvme0"), through_nvmet, "umount /run/config");
        let end = format!("mount -t configfs x /run/config; {nvmet}; echo 0 >passthru/enable");
        refuses("", "nvmet may export it", &end);

        for (kind, control, reason) in [
            ("iblock_0", "udev_path=/dev/nvme0n1", "is exported through LIO (disk)"),
            ("fileio_0", "fd_dev_name=/dev/nvme0n1", "is open in the kernel"),
        ] {
            let store = format!("/run/config/target/core/{kind}/disk");
            let name = if kind == "iblock_0" { "printf /dev/nvme0n1 >udev_path" } else { "" };
            let start = format!(
                "modprobe target_core_mod; mkdir -p {store}; cd {store}; printf {control} >control
                 {name}
                 echo 1 >enable"
            );
            refuses(&start, reason, &format!("rmdir {store}"));
        }

        // In these, the other drive is the mount's source.
        let end = "umount /mnt; wipefs -aq /dev/nvme?n1; udevadm settle";
        for start in [
            "modprobe btrfs; mkfs.btrfs -qK /dev/nvme1n1 /dev/nvme0n1; mount /dev/nvme1n1 /mnt",
            "mkfs.xfs -qK -l logdev=/dev/nvme0n1,size=64m /dev/nvme1n1
             mount -o logdev=/dev/nvme0n1 /dev/nvme1n1 /mnt",
        ] {
            refuses(start, "/dev/nvme0n1 is open exclusively", end);
        }
        refuses(
            "modprobe bcache; make-bcache -B /dev/nvme0n1; udevadm settle
             [ -e /sys/block/nvme0n1/bcache ] || echo /dev/nvme0n1 >/sys/fs/bcache/register",
            "is held by bcache0",
            "echo 1 >/sys/block/nvme0n1/bcache/stop",
        );

        // Nothing of all that is left, so it was what they were refused for.
        eventually(|| command(&format!("bind {FIRST} --mode vfio")).status.success().then_some(()));
    });
}

#[test]
fn virtual_functions_and_the_other_drives_behind_vmd_are_left_alone() {
    let physical_function = "--drive null \
        --qemu-arg=-device --qemu-arg=pcie-root-port,id=sriov,chassis=99,addr=0x18 \
        --qemu-arg=-device --qemu-arg=nvme-subsys,id=shared \
        --qemu-arg=-device --qemu-arg=nvme,serial=pf,bus=sriov,subsys=shared,sriov_max_vfs=1,\
        sriov_vq_flexible=2,sriov_vi_flexible=1";
    in_guest(&options(physical_function), || {
        let function = "/sys/bus/pci/devices/0000:02:00.0";
        shell(&format!("cd {function}; echo 0 >sriov_drivers_autoprobe; echo 1 >sriov_numvfs"));
        command("bind 02:00.0 --mode phys").failed_with(&["is in use", "virtual functions (1)"]);
        assert_eq!(shell(&format!("cat {function}/sriov_numvfs")), "1");
        shell(&format!("echo 0 >{function}/sriov_numvfs"));
        command("bind 02:00.0 --mode phys").succeeded();

        // QEMU has no VMD, so its trace in the drive's IOMMU group is made up.
        shell(&format!(
            "members=$(realpath /sys/bus/pci/devices/{FIRST}/iommu_group)/devices
             mount -t tmpfs x $members; mkdir $members/0000:00:0e.0
             ln -s /sys/bus/pci/drivers/vmd $members/0000:00:0e.0/driver"
        ));
        for arguments in [format!("doctor {FIRST}"), format!("bind {FIRST} --mode vfio")] {
            let refusal = command(&arguments);
            refusal.failed_with(&["0000:00:0e.0 (vmd)", "a port that VMD does not manage"]);
            assert!(!refusal.to_string().to_lowercase().contains("unbind"), "{refusal}");
        }
    });
}
