//! Other machines than Intel's with one NUMA node: AMD, several nodes, Arm, and an older kernel.

use std::ffi::OsStr;
use std::process::Command;
use std::{fs, ptr};

use nvfio_testkit::{Fio, bind, guest_part, in_guest, nvfio, repository, run, shell};

use crate::{FIRST, IOMMU_MODES, MODES, free_2m_pages, start};

const VERIFIED: &str = "rw=randwrite bssplit=4k/60:20k/30:640k/10 size=4m iodepth=8 verify=crc32c";
const TRACING: &str = "/sys/kernel/tracing";

/// Frees the hugepages in a random order, or in that of their addresses, which leaves them contiguous.
fn reorder_pool(random: Option<&mut fastrand::Rng>) {
    let count = free_2m_pages();
    let (flags, len) =
        (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB | libc::MAP_POPULATE, 2 << 20);
    // SAFETY: the mappings are new, and are never used.
    let map = |_| unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_WRITE, flags, -1, 0) };
    let mut pages: Vec<_> = (0..count).map(map).collect();
    let pagemap = fs::File::open("/proc/self/pagemap").unwrap();
    pages.sort_by_cached_key(|page| {
        let mut entry = [0; 8];
        std::os::unix::fs::FileExt::read_exact_at(&pagemap, &mut entry, page.addr() as u64 / 512)
            .unwrap();
        std::cmp::Reverse(u64::from_ne_bytes(entry))
    });
    random.into_iter().for_each(|random| random.shuffle(&mut pages));
    // SAFETY: as above.
    pages.into_iter().for_each(|page| assert_eq!(unsafe { libc::munmap(page, len) }, 0));
}

/// The size of each contiguous piece that the kernel maps during `work`.
fn mapped_pieces(work: impl FnOnce()) -> Vec<u64> {
    shell(&format!("cd {TRACING}; echo >trace; echo 1 >events/iommu/map/enable"));
    work();
    let trace = shell(&format!("cd {TRACING}; echo 0 >events/iommu/map/enable; cat trace"));
    trace.lines().filter_map(|line| line.split_once(" size=")?.1.parse().ok()).collect()
}

#[test]
fn behind_amds_iommu_data_verifies_and_no_pages_are_merged() {
    const RUNS: usize = 8;
    in_guest(&["--iommu-model", "amd", "--hugepages-2m", "16"], || {
        let job =
            |options: &str| Fio::new(&format!("filename={FIRST} verify_state_save=0 {options}"));
        bind(1, "phys");
        job(&format!("{VERIFIED} [a]")).passes();
        bind(1, "vfio");
        let mut random = fastrand::Rng::with_seed(1);
        for mode in IOMMU_MODES {
            let sizes = "[a] dma_page_size=4k [b] stonewall dma_page_size=2m [c] stonewall dma_page_size=1g";
            job(&format!("{VERIFIED} dma_mode={mode} {sizes}")).passes();

            let policies =
                ["static", "strict", "shared", "deferred", "async", "optimistic", "tracked"];
            let each =
                policies.map(|policy| format!("[a] stonewall dma_policy={policy}")).join(" ");
            let huge = format!("dma_mode={mode} dma_page_size=2m dma_span=16m bs=8m size=16m");
            for run in 0..RUNS {
                reorder_pool((run > 0).then_some(&mut random));
                let sections = if run == 0 { &each } else { "[a]" };
                let pieces = mapped_pieces(|| drop(job(&format!("{huge} {sections}")).passes()));
                assert_eq!(pieces.iter().max(), Some(&(2 << 20)), "{mode}, run {run}");
            }
            // Rings and lists may be merged, and have less than 64 KiB.
            let small = format!("dma_mode={mode} dma_page_size=4k bs=512k size=1m {each}");
            let pieces = mapped_pieces(|| drop(job(&small).passes()));
            let single = pieces.iter().filter(|&&size| size == 4096).count();
            assert!(
                single >= 128 * policies.len() && pieces.iter().all(|&size| size <= 16 << 10),
                "{pieces:?}"
            );
        }

        let limit = "/sys/module/vfio_iommu_type1/parameters/dma_entry_limit";
        shell(&format!("echo 1000 >{limit}; printf '[a]\\nsize=64k\\n' >/run/job.fio"));
        job("[a] dma_mode=vfio dma_page_size=4k dma_span=8m")
            .run()
            .failed_with(&["no more IOMMU mappings", limit]);
        let sweep = "sweep /run/job.fio --device 01:00.0 --modes vfio --page-sizes 4k --spans 8m --repeat 1 --out /run/out";
        run(nvfio().args(sweep.split(' '))).succeeded();
        assert_eq!(shell(&format!("cat {limit}")), "1000");
    });
}

/// The positive control of the test above: where one call may map them, the trace shows it.
#[test]
fn the_kernels_trace_shows_contiguous_pages_as_one_piece() {
    in_guest(&["--hugepages-2m", "16", "--hugepages-1g", "0", "--memory", "1g"], || {
        bind(1, "vfio");
        reorder_pool(None);
        let job = Fio::new(&format!("[a] filename={FIRST} dma_page_size=2m dma_span=16m size=4k"));
        assert!(mapped_pieces(|| drop(job.passes())).iter().any(|&size| size >= 4 << 20));
    });
}

#[test]
fn memory_comes_from_the_drives_node_or_from_the_nearest_that_has_any() {
    let numa = "-object memory-backend-ram,id=a,size=512M -object memory-backend-ram,id=b,size=512M \
                -numa node,nodeid=0,cpus=0,memdev=a -numa node,nodeid=1,memdev=b -numa node,nodeid=2,cpus=1 \
                -numa dist,src=0,dst=1,val=20 -numa dist,src=0,dst=2,val=30 -numa dist,src=1,dst=2,val=20";
    let numa: Vec<_> = numa.split_whitespace().map(|word| format!("--qemu-arg={word}")).collect();
    let mut options =
        vec!["--cpus", "2", "--memory", "1g", "--hugepages-2m", "16", "--hugepages-1g", "0"];
    options.extend(numa.iter().map(String::as_str));
    in_guest(&options, || {
        let free = || {
            shell("cat /sys/devices/system/node/node[01]/hugepages/*2048kB/free_hugepages | xargs")
        };
        for (mode, (node, memory)) in MODES.into_iter().zip([(1, 1), (2, 1), (0, 0)]) {
            shell(&format!("echo {node} >/sys/bus/pci/devices/0000:01:00.0/numa_node"));
            bind(1, mode);
            let mut fio = Fio::new(&format!(
                "[a] filename={FIRST} dma_mode={mode} dma_page_size=2m time_based runtime=600"
            ));
            let mut child = start(&mut fio);
            let during = nvfio_testkit::eventually(|| Some(free()).filter(|free| free != "8 8"));
            assert_eq!(
                during.split(' ').position(|free| free != "8"),
                Some(memory),
                "{node}: {during}"
            );
            crate::signal(&child, "INT");
            child.wait().unwrap();
        }
        shell(
            "echo 2 >/sys/bus/pci/devices/0000:01:00.0/numa_node; printf '[a]\\nsize=64k\\n' >/run/job.fio",
        );
        let sweep = "sweep /run/job.fio --device 01:00.0 --modes vfio --page-sizes 4k,2m --spans 32m --repeat 1 --require-all --out /run/out";
        run(nvfio().args(sweep.split(' '))).succeeded();
    });
}

/// Sweeps a verified job over the default grid in a guest, runs the self-test, and returns what they said.
fn sweep_in(options: &[&OsStr], program: &std::path::Path) -> nvfio_testkit::Finished {
    let job = VERIFIED.replace(' ', "\\n");
    let script = format!(
        "printf '[a]\\n{job}\\n' >/run/job.fio; uname -m -r; \"$0\" doctor 01:00.0
         \"$0\" sweep /run/job.fio --device 01:00.0 --destroy-data --repeat 1 --out /run/out
         cut -d, -f1-8 /run/out/summary.csv
         \"$0\" selftest --device 01:00.0 --destroy-data --out /run/self
         grep -A6 offers /run/self/selftest.json"
    );
    let mut vm = nvfio();
    vm.args(["vm", "--cpus", "1", "--drive", "size=64m"]).args(options);
    let guest = run(vm.args(["--", "sh", "-ec", &script]).arg(program));
    println!("{guest}");
    guest
}

fn image(part: &str) -> std::path::PathBuf {
    run(Command::new("sh").args(["-c", "echo \"$0\"/boot/vmlinuz-*"]).arg(guest_part(part)))
        .stdout
        .trim()
        .into()
}

fn archive(arch: &str) -> String {
    format!("'{}'/target/nvfio-{}-{arch}.tar.gz", repository().display(), env!("CARGO_PKG_VERSION"))
}

fn on_arm(kernel: &str, options: &[&str], rows: &[&str]) {
    let (kernel, root) = (image(kernel), guest_part("root-arm64"));
    let mut all =
        vec!["--kernel".as_ref(), kernel.as_os_str(), "--root".as_ref(), root.as_os_str()];
    all.extend(options.iter().map(OsStr::new));
    let unpacked = tempfile::tempdir().unwrap();
    shell(&format!(
        "tar -C {} --strip-components=1 -xf {}",
        unpacked.path().display(),
        archive("aarch64")
    ));
    let guest = sweep_in(&all, &unpacked.path().join("bin/nvfio"));
    guest.succeeded().said(&["aarch64", "Arm SMMU"]).said(rows);
    assert!(!guest.stdout.contains("Skipped"));
}

#[test]
#[ignore = "needs a build for Arm: scripts/test-platforms runs it"]
fn other_platform_arm() {
    on_arm(
        "kernel-arm64",
        &[],
        &["phys 2m", "phys 1g", "vfio 4k", "vfio 1g", "iommufd 4k", "iommufd 2m"],
    );
}

#[test]
#[ignore = "needs a build for Arm: scripts/test-platforms runs it"]
fn other_platform_arm_with_16k_pages() {
    on_arm(
        "kernel-arm64-16k",
        &["--hugepages-1g", "0"],
        &["phys 32m", "vfio 16k", "vfio 32m", "iommufd 16k", "iommufd 32m"],
    );
}

#[test]
#[ignore = "fetches another kernel: scripts/test-platforms runs it"]
fn other_platform_debians_default_kernel_with_udev() {
    let kernel = image("kernel-default");
    let guest = sweep_in(
        &["--udev".as_ref(), "--kernel".as_ref(), kernel.as_os_str()],
        nvfio().get_program().as_ref(),
    );
    guest.succeeded().said(&[
        "phys 2m",
        "vfio 4k",
        "io_uring-poll",
        "no IOMMUFD",
        "scripts/build-iommufd",
    ]);
}

const ALL_ROWS: &[&str] =
    &["phys 2m", "vfio 4k", "vfio 2m", "iommufd 4k", "iommufd 2m", "io_uring"];

#[test]
#[ignore = "takes a minute: scripts/test-platforms runs it"]
fn other_platform_scalable_mode_with_each_kind_of_table() {
    let sweep_behind = |model: &str| {
        let trace = tempfile::NamedTempFile::new().unwrap();
        let file = trace.path().to_str().unwrap();
        let options =
            ["--iommu-model", model, "--trace", "vtd_reg_dmar_root", "--trace-file", file];
        let guest = sweep_in(&options.map(OsStr::new), nvfio().get_program().as_ref());
        assert!(fs::read_to_string(&trace).unwrap().contains("scalable 1"));
        assert!(!guest.stdout.contains("Skipped"));
        guest
    };
    sweep_behind("intel-scalable")
        .succeeded()
        .said(ALL_ROWS)
        .said(&["scalable mode", "second-stage"]);
    // Linux 6.12 gives IOMMUFD only second-stage tables. The newest kernel's test has the self-test.
    sweep_behind("intel-first-stage").failed_with(&[
        "Failed iommufd 1g; iommufd 2m; iommufd 4k: ",
        "only first-stage tables",
        "3 of 10 cells failed",
    ]);
}

#[test]
#[ignore = "fetches another kernel: scripts/test-platforms runs it"]
fn other_platform_debians_newest_kernel() {
    let kernel = image("kernel-newest");
    for model in ["intel", "intel-first-stage", "amd"] {
        let options =
            ["--kernel".as_ref(), kernel.as_os_str(), "--iommu-model".as_ref(), model.as_ref()];
        sweep_in(&options, nvfio().get_program().as_ref())
            .succeeded()
            .said(&["phys 2m", "vfio 4k"]);
    }
}

#[test]
#[ignore = "needs the archive and the rpm: scripts/test-platforms runs it"]
fn other_platform_an_old_distribution_with_nothing_installed() {
    let (root, archive) = (guest_part("root-old"), archive("x86_64"));
    if nvfio_testkit::on_host() {
        let unpacked = tempfile::tempdir().unwrap();
        let newest = shell(&format!(
            "cd {}; tar -xf {archive}; objdump -T */bin/nvfio */lib/*.so */libexec/nvfio/fio |
             grep -o 'GLIBC_[0-9.]*' | sort -uV | tail -n 1",
            unpacked.path().display()
        ));
        assert_eq!(newest, "GLIBC_2.28");
    }
    in_guest(&["--drive", "size=256m"], || {
        let rpm = format!("'{}'/target/nvfio-*.x86_64.rpm", repository().display());
        let inside = r#"export PATH=/usr/bin:/usr/sbin; ! command -v fio || exit 1
            mkdir '/tmp/my tools'; cd '/tmp/my tools'; tar -xf /tmp/*.tar.gz; cd nvfio-*
            bin/fio --enghelp; bin/nvfio --version
            bin/nvfio sweep --suite verify --quick --device 01:00.0 --destroy-data --require-all
            bin/nvfio selftest --device 01:00.0 --protection
            rpm --initdb; find /usr | sort >/tmp/before
            rpm --install /tmp/*.rpm; nvfio doctor sim; nvfio fio-path
            rpm --erase nvfio; find /usr | sort | diff /tmp/before -"#;
        let enter = format!(
            "cd \"$0\"; mkdir -p tmp; cp {archive} {rpm} tmp
             for name in dev proc run sys; do mkdir -p $name; mount --rbind /$name $name; done
             exec chroot . /usr/bin/env -i /bin/sh -ec \"$1\""
        );
        let guest = run(Command::new("sh").args(["-ec", &enter]).arg(root).arg(inside));
        println!("{guest}");
        guest.succeeded().said(&[
            "libaio",
            "io_uring",
            "(commit ",
            "iommufd 1g",
            "self-test passed",
            "/usr/libexec/nvfio/fio",
        ]);
    });
}
