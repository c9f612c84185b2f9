//! Page sizes and spans are what they are called.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;

use nvfio_testkit::{Fio, bind, in_guest, in_traced_guest, release, shell};

use crate::{FIRST, IOMMU_MODES};

#[test]
fn iotlb_misses_follow_the_page_size_even_with_transparent_hugepages() {
    const IOS: u32 = 4096;
    in_traced_guest("vtd_iotlb_page_update", &[], |trace| {
        assert!(shell("cat /sys/kernel/mm/transparent_hugepage/enabled").contains("[always]"));
        bind(1, "vfio");
        for mode in IOMMU_MODES {
            for (page_size, expected) in [("4k", 0.9..1.2), ("2m", 0.0..0.05)] {
                let before = trace.count("");
                Fio::new(&format!(
                    "[a] filename={FIRST} dma_mode={mode} dma_page_size={page_size} dma_span=64m
                     rw=randread iodepth=8 number_ios={IOS}"
                ))
                .passes();
                let per_io = (trace.count("") - before) as f64 / f64::from(IOS);
                println!("{mode}, {page_size}: {per_io:.4} misses per I/O");
                assert!(expected.contains(&per_io));
            }
        }
    });
}

#[test]
fn writes_from_a_span_carry_the_data_that_fio_asks_for() {
    in_guest(&["--drive", "size=1g"], || {
        bind(1, "vfio");
        let kinds = ["", "buffer_pattern=0x5a", "refill_buffers=1", "zero_buffers=1"];
        let mut job =
            format!("filename={FIRST} rw=write size=1m iodepth=4 dma_span=64m scramble_buffers=0");
        for (index, kind) in [kinds; 2].concat().iter().enumerate() {
            let policy = if index < kinds.len() { "static" } else { "tracked" };
            job += &format!(" [a] stonewall offset={index}m dma_policy={policy} {kind}");
        }
        Fio::new(&job).passes();
        release(1);

        let mut drive = File::open(shell("ls /dev/nvme*n1")).unwrap();
        for kind in [kinds; 2].concat() {
            let mut data = vec![0; 1 << 20];
            drive.read_exact(&mut data).unwrap();
            let blocks: HashSet<_> = data.chunks(4096).collect();
            match kind {
                "buffer_pattern=0x5a" => assert!(blocks == HashSet::from([&[0x5a; 4096][..]])),
                "zero_buffers=1" => assert!(blocks == HashSet::from([&[0; 4096][..]])),
                _ => assert!(blocks.len() == 256 && !blocks.contains(&[0; 4096][..]), "{kind}"),
            }
        }
    });
}
