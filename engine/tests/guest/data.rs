//! Data crosses between the engine and the kernel's driver unharmed, in every cell.

use nvfio_testkit::{Fio, bind, in_guest, release, shell};

use crate::{FIRST, SECOND};

const CELLS: [(&str, u64); 8] = [
    ("phys", 2 << 20),
    ("phys", 1 << 30),
    ("vfio", 4 << 10),
    ("vfio", 2 << 20),
    ("vfio", 1 << 30),
    ("iommufd", 4 << 10),
    ("iommufd", 2 << 20),
    ("iommufd", 1 << 30),
];
const DRIVES: [(&str, &str, u64); 2] = [(FIRST, "nvfio1", 512), (SECOND, "nvfio2", 4096)];
/// The bytes that one cell moves each way. The kernel's come first on the drive, then the engine's.
const AREA: u64 = 5 << 20;
const HALF: u64 = AREA * CELLS.len() as u64;

/// Block size, total and buffer shift: one block; a PRP list; just above MDTS; 4 MiB.
fn shapes(block: u64) -> [(u64, u64, u64); 4] {
    let (above_mdts, listed) = ((512 << 10) + block, 12 << 10);
    [
        (block, 32 << 10, 0),
        (listed, 8 * listed, 2052),
        (above_mdts, above_mdts, 4),
        (4 << 20, 4 << 20, 512),
    ]
}

/// Every block carries its offset and a checksum.
fn through_kernel(direction: &str, offset: u64) {
    let verifies = u8::from(direction == "read");
    let mut job =
        format!("direct=1 thread=1 verify=crc32c verify_state_save=0 do_verify={verifies}");
    for (_, serial, block) in DRIVES {
        let node = shell(&format!("grep -l {serial} /sys/block/*/device/serial | cut -d/ -f4"));
        let len: u64 = shapes(block).iter().map(|shape| shape.1).sum();
        job += &format!(
            " [{serial}] filename=/dev/{node} verify_interval={block} bs={len} rw={direction}:{}
              offset={offset} size={HALF} number_ios={}",
            AREA - len,
            CELLS.len(),
        );
    }
    let run = Fio::with_engine("psync", &job).passes();
    assert!(run.jobs().iter().all(|job| job[direction]["total_ios"] == CELLS.len()), "{}", *run);
}

fn cross_verify(shadow_doorbells: bool) {
    through_kernel("write", 0);
    (1..=2).for_each(|drive| bind(drive, "phys"));

    let mut job = format!(
        "dma_rebind=1 nvme_shadow_doorbells={shadow_doorbells} verify=crc32c verify_state_save=0"
    );
    for (cell, (mode, page_size)) in (0..).zip(CELLS) {
        let mut barrier = "stonewall";
        for (drive, _, block) in DRIVES {
            let mut offset = cell * AREA;
            for (bs, size, shift) in shapes(block) {
                for (direction, half) in [("read", 0), ("write do_verify=0", HALF)] {
                    job += &format!(
                        " [{mode}-{page_size}] {barrier} filename={drive} dma_mode={mode}
                          dma_page_size={page_size} verify_interval={block} rw={direction} bs={bs}
                          size={size} offset={} iomem_align={shift} iodepth={}",
                        half + offset,
                        (size / bs).min(8),
                    );
                    barrier = "";
                }
                offset += size;
            }
        }
    }
    let run = Fio::new(&job).passes();
    let statistics = run.statistics();
    assert_eq!(statistics.len(), CELLS.len() * 16);
    for line in statistics {
        assert_eq!(
            line["job"],
            format!("{}-{}", line["mode"].as_str().unwrap(), line["page_size"])
        );
        assert!(
            line["shadow_doorbells"] == shadow_doorbells
                && line["emulated"] == true
                && line["ios"] != 0
        );
    }

    (1..=2).for_each(release);
    through_kernel("read", HALF);
}

#[test]
fn with_shadow_doorbells() {
    in_guest(&[], || cross_verify(true));
}

#[test]
fn without_shadow_doorbells_on_a_narrow_iommu() {
    in_guest(&["--address-width", "39"], || cross_verify(false));
}
