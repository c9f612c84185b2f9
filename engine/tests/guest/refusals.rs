//! What only a real kernel and controller can give reason to refuse.

use nvfio_testkit::{Fio, bind, in_guest, nvfio, run, shell};

use crate::common::assert_refused;
use crate::{FIRST, MODES, SECOND, hand_over, signal, start};

fn job(options: &str) -> Fio {
    Fio::new(&format!("size=1m [a] {options}"))
}

fn on_first(options: &str) -> Fio {
    job(&format!("filename={FIRST} {options}"))
}

#[test]
fn drives_that_cannot_do_the_job() {
    let drives = ["queue-pairs=4,block-size=4k,namespaces=2", "metadata=6"];
    in_guest(&drives.map(|drive| ["--drive", drive]).concat(), || {
        assert_refused(on_first(""), &["is bound to nvme", "nvfio bind 0000:01:00.0"]);
        assert_refused(Fio::new("[a] filename=/dev/nvme0n1"), &["nvfio bind 0000:01:00.0"]);
        assert_refused(on_first("dma_mode=vfio dma_rebind=1"), &["is bound to nvme"]);
        assert_refused(job("filename=0000.00.00.0"), &["not an NVMe controller"]);
        (1..=2).for_each(|drive| bind(drive, "vfio"));
        assert_refused(job(&format!("filename={FIRST}/7")), &["no namespace 7", "1, 2"]);
        assert_refused(on_first("bs=512"), &["4096-byte blocks", "bs has 512"]);
        assert_refused(on_first("numjobs=5"), &["4 queue pairs", "5 jobs"]);
        assert_refused(on_first("iodepth=2048"), &["2049 entries", "is 2048"]);
        assert_refused(job(&format!("filename={SECOND}")), &["6 bytes of metadata"]);
        on_first("numjobs=4 iodepth=2047 dma_page_size=4k").passes();
    });
}

#[test]
fn machines_that_cannot_do_the_job() {
    in_guest(&[], || {
        bind(1, "vfio");
        assert_refused(
            on_first("dma_page_size=2m dma_span=1g"),
            &["needs 512 free 2m pages", "has 256", "echo 512"],
        );
        assert_refused(
            on_first("dma_page_size=1g dma_span=600m numjobs=2"),
            &["needs 2 free 1g pages"],
        );
        assert_refused(on_first("dma_mode=phys"), &["bound to vfio-pci", "dma_rebind=1"]);
        assert_refused(
            on_first("dma_mode=phys dma_rebind=1 dma_page_size=4k"),
            &["may move such pages"],
        );
        assert_refused(
            on_first("dma_mode=phys dma_rebind=1 dma_policy=strict"),
            &["nothing to map"],
        );
        assert_refused(on_first("dma_mode=phys").as_user(65534), &["phys needs root"]);
        let rivals = format!("dma_mode=vfio [b] filename={FIRST} dma_mode=iommufd");
        assert_refused(on_first(&rivals), &["differ in dma_mode", "stonewall"]);
        for mode in ["vfio", "iommufd"] {
            assert_refused(
                on_first(&format!("dma_mode={mode}")).as_user(65534),
                &["no permission", "--user"],
            );
        }

        run(nvfio().args(["bind", "0000:01:00.0", "--mode", "vfio", "--user", "nobody"]))
            .succeeded();
        let limited = |kib: u64| {
            let limit = format!("--memlock={}", kib << 10);
            on_first("dma_span=16m numjobs=2").under(&[
                "prlimit",
                &limit,
                "setpriv",
                "--reuid=65534",
            ])
        };
        assert_refused(limited(8192), &["memlock limit is 8192 KiB", "ulimit -l 99328"]);
        limited(99328).passes();

        shell("mv /dev/iommu /dev/iommu.away");
        assert_refused(on_first("dma_mode=iommufd"), &["no IOMMUFD", "dma_mode=vfio"]);
        assert_eq!(on_first("").passes().statistics()[0]["mode"], "vfio");
        shell("mv /dev/iommu.away /dev/iommu");

        hand_over("0000:02:00.0", "pci-stub");
        assert_refused(
            job(&format!("filename={SECOND}")),
            &["domain (DMA) translates", "--mode phys"],
        );

        for mode in MODES {
            let options =
                format!("dma_mode={mode} dma_rebind=1 time_based runtime=600 rate_iops=10");
            let mut holder = on_first(&options);
            let mut child = start(&mut holder);
            assert_refused(
                on_first(&options),
                &["open in another process", &format!("pid {}", child.id())],
            );
            signal(&child, "INT");
            child.wait().unwrap();
        }
    });
}

#[test]
fn a_group_is_refused_while_the_kernel_has_a_part_of_it_and_shared_after() {
    let twin = |n| {
        let device =
            format!("nvme,serial=twin{n},drive=twin{n},bus=pcie.0,addr=1c.{n},multifunction=on");
        ["-blockdev".into(), format!("null-co,node-name=twin{n}"), "-device".into(), device]
    };
    let options: Vec<_> = (0..2).flat_map(twin).map(|word| format!("--qemu-arg={word}")).collect();
    in_guest(&options.iter().map(String::as_str).collect::<Vec<_>>(), || {
        hand_over("0000:00:1c.0", "vfio-pci");
        assert_refused(job("filename=00.1c.0"), &["with 0000:00:1c.1, which is bound to nvme"]);
        hand_over("0000:00:1c.1", "vfio-pci");
        for mode in ["vfio", "iommufd"] {
            job(&format!("filename=00.1c.0 dma_mode={mode} [b] filename=00.1c.1")).passes();
        }
    });
}
