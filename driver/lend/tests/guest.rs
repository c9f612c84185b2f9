//! `nvfio lend` on the guest's drive and IOMMU. The test stands in for QEMU and its guest, so it can
//! aim the drive where no engine would.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::process::Child;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvfio_driver::lending::Mmap;
use nvfio_driver::lending::channel::{
    BAR, Mailbox, PinRequest, Reply, operation, register, status,
};
use nvfio_testkit::{eventually, in_guest, nvfio, run, shell, status_bytes};
use vfio_user::Client;

const SOCKET: &str = "/run/drive.sock";
const MEMORY: u64 = 64 << 20;
const PAGE: u64 = 4096;
/// Pages of the guest's memory. Each is mapped as far from the first IOVA.
const COMMANDS: u64 = PAGE;
const COMPLETIONS: u64 = 2 * PAGE;
const DATA: u64 = 3 * PAGE;
const CONFIG_REGION: u32 = 7;

struct Machine {
    client: Client,
    file: File,
    memory: Mmap,
    registers: Mmap,
    first_iova: u64,
    commands: u32,
}

fn lend(flags: &str) -> Child {
    let mut command = nvfio();
    let server =
        command.args(["lend", "01:00.0", "--socket", SOCKET]).args(flags.split(' ')).spawn();
    server.unwrap()
}

fn pinned(server: &Child) -> u64 {
    status_bytes(server.id(), "VmLck") + status_bytes(server.id(), "VmPin")
}

fn driver() -> String {
    shell("basename $(readlink /sys/bus/pci/devices/0000:01:00.0/driver)")
}

impl Machine {
    /// Starts the controller on pinned admin queues.
    fn boot() -> Self {
        let mut client = eventually(|| Client::new(Path::new(SOCKET)).ok());
        let file = File::from(memfd_create("guest", MFdFlags::empty()).unwrap());
        file.set_len(MEMORY).unwrap();
        client.dma_map(0, 0, MEMORY, file.as_raw_fd()).unwrap();
        let bar = client.region(0).unwrap().file_offset.as_ref().unwrap();
        let registers = Mmap::file(bar.file(), bar.start(), 8192).unwrap();
        let memory = Mmap::file(&file, 0, 4096).unwrap();
        let mut machine = Self { client, file, memory, registers, first_iova: 0, commands: 0 };
        machine.first_iova = machine.ask(operation::OPEN, 0, 0).iova;
        assert_eq!(machine.ask(operation::MAP, COMMANDS, 2 * PAGE).status, status::DONE);
        machine.client.region_write(CONFIG_REGION, 4, &[0b110, 0]).unwrap();
        let (first, set) = (machine.first_iova, |at, value| machine.set(at, value));
        set(0x24, 0x000f_000f);
        for (at, iova) in [(0x28, first + COMMANDS), (0x30, first + COMPLETIONS)] {
            set(at, (iova & 0xffff_ffff) as u32);
            set(at + 4, (iova >> 32) as u32);
        }
        set(0x14, 0x0046_0001);
        eventually(|| machine.is_ready().then_some(()));
        machine
    }

    fn set(&self, offset: usize, value: u32) {
        // SAFETY: it is one of the mapped registers.
        unsafe { self.registers.start().add(offset).cast::<u32>().write_volatile(value) };
    }

    fn is_ready(&self) -> bool {
        // SAFETY: as in `set`.
        unsafe { self.registers.start().add(0x1c).cast::<u32>().read_volatile() == 1 }
    }

    fn ask(&mut self, operation: u64, address: u64, len: u64) -> Reply {
        // SAFETY: the first page is mapped, and holds nothing else.
        let mailbox = unsafe { self.memory.start().cast::<Mailbox>().as_ref() };
        let iova = self.first_iova + address;
        mailbox.post(PinRequest {
            operation,
            iova,
            len,
            address,
            page_size: PAGE,
            access: 3,
            ..PinRequest::default()
        });
        self.client.region_read(BAR, register::SERVE as u64, &mut [0; 4]).unwrap();
        mailbox.reply().unwrap()
    }

    /// Whether the drive's answer to Identify reaches the data page.
    fn dma_lands(&mut self) -> bool {
        let slot = u64::from(self.commands);
        let command =
            [0x06, 0, 0, self.first_iova + DATA, 0, 1, 0, 0].map(u64::to_le_bytes).concat();
        self.file.write_all_at(&[0; 8], DATA).unwrap();
        self.file.write_all_at(&command, COMMANDS + 64 * slot).unwrap();
        self.commands += 1;
        self.set(0x1000, self.commands);
        let word = |at| {
            let mut bytes = [0; 8];
            self.file.read_exact_at(&mut bytes, at).unwrap();
            u64::from_le_bytes(bytes)
        };
        eventually(|| (word(COMPLETIONS + 16 * slot + 8) != 0).then_some(()));
        word(DATA) != 0
    }
}

fn the_drive_reaches_only_what_is_pinned(mode: &str) {
    let mut server = lend(&format!("--mode {mode} --quota 4m"));
    let mut machine = Machine::boot();
    assert_eq!(fs::metadata(SOCKET).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!((pinned(&server), machine.dma_lands()), (2 * PAGE, false));
    machine.ask(operation::MAP, DATA, PAGE);
    assert_eq!((pinned(&server), machine.dma_lands()), (3 * PAGE, true));
    machine.ask(operation::UNMAP, DATA, PAGE);
    assert_eq!((pinned(&server), machine.dma_lands()), (2 * PAGE, false));

    let mut status = |address| machine.ask(operation::MAP, address, 2 << 20).status;
    assert_eq!(
        [2 << 20, 4 << 20, MEMORY].map(&mut status),
        [status::DONE, status::FULL, status::INVALID]
    );
    drop(machine);
    assert!(server.wait().unwrap().success());
    assert!(driver() == "nvme" && !Path::new(SOCKET).exists());
}

fn end_the_server_under_a_guest(signal: Signal) {
    let mut server = lend("--mode vfio");
    let mut machine = Machine::boot();
    machine.ask(operation::MAP, DATA, PAGE);
    kill(Pid::from_raw(server.id().cast_signed()), signal).unwrap();
    assert!(!server.wait().unwrap().success());
    if signal == Signal::SIGKILL {
        // Nothing has stopped the drive, so the kernel keeps its pages for as long as we have it.
        assert!(machine.dma_lands());
    } else {
        assert!(!machine.is_ready());
    }
    drop(machine);
    run(nvfio().arg("release")).succeeded();
    assert_eq!(driver(), "nvme");
}

#[test]
fn a_lent_drive_reaches_only_pinned_pages_and_comes_back_however_the_loan_ends() {
    in_guest(&["--drive=size=8m", "--hugepages-1g=0", "--hugepages-2m=0", "--memory=512m"], || {
        fs::write("/run/precious", "text").unwrap();
        for (arguments, words) in [
            ("sim --socket /run/s", "simulator"),
            ("01:00.0/1 --socket /run/s", "all its namespaces"),
            ("01:00.0 --socket /run/s --mode phys", "needs an IOMMU"),
            ("01:00.0 --socket /run/s --quota 1m", "at least 4m"),
            ("01:00.0 --socket /run/s --sidecore 9", "cannot run there"),
            ("01:00.0 --socket /run/precious", "Name another"),
        ] {
            run(nvfio().arg("lend").args(arguments.split(' '))).failed_with(&[words]);
        }
        assert_eq!((driver(), shell("cat /run/precious")), ("nvme".into(), "text".into()));

        // The first leaves its socket behind, for the next to replace.
        [Signal::SIGKILL, Signal::SIGTERM].into_iter().for_each(end_the_server_under_a_guest);
        ["vfio", "iommufd"].into_iter().for_each(the_drive_reaches_only_what_is_pinned);

        let mut unused = lend("--mode vfio");
        eventually(|| {
            Path::new("/sys/bus/pci/drivers/vfio-pci/0000:01:00.0").exists().then_some(())
        });
        kill(Pid::from_raw(unused.id().cast_signed()), Signal::SIGINT).unwrap();
        assert_eq!((unused.wait().unwrap().code(), driver()), (Some(130), "nvme".into()));
        let unreleased = "awk '/nr_foll_pin_acquired/ {n += $2} /nr_foll_pin_released/ {n -= $2} END {print n}' /proc/vmstat";
        assert_eq!(shell(unreleased), "0");
    });
}
