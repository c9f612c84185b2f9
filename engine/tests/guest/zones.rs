//! Zones cross between the engine and the kernel's driver.

use nvfio_testkit::{Fio, bind, in_guest, release, shell};

use crate::FIRST;
use crate::common::assert_refused;
use crate::kernel::{node, through_kernel};

const MIB: u64 = 1 << 20;
const ZONE: u64 = MIB;
const CAPACITY: u64 = 768 << 10;

/// The bytes written in each zone, as the kernel reports them.
fn written(drive: u32) -> Vec<u64> {
    let sectors = |line: &str| {
        let pointer = line.split_once("wptr 0x").unwrap().1.split(' ').next().unwrap();
        if line.contains("(fu)") {
            CAPACITY / 512
        } else {
            u64::from_str_radix(pointer, 16).unwrap()
        }
    };
    shell(&format!("/usr/sbin/blkzone report {}", node(drive)))
        .lines()
        .map(|it| 512 * sectors(it))
        .collect()
}

#[test]
fn zones_are_written_appended_to_and_reset_as_the_kernel_then_finds_them() {
    let format =
        "size=16m,mdts=3,queue-pairs=3,zone-size=1m,zone-capacity=768k,max-open=3,max-active=4";
    let with_tuples = "size=16m,mdts=3,zone-size=1m,zone-capacity=768k,metadata=8,pi=1";
    in_guest(&["--drive", format, "--drive", with_tuples], || {
        let common = "zonemode=zbd verify=crc32c verify_interval=4k verify_state_save=0";
        let on_kernel = |drive, job: &str| {
            through_kernel(&format!("{common} filename={} bs=64k [a] {job}", node(drive)))
        };
        on_kernel(1, "rw=write do_verify=0 size=3z io_size=2304k");
        on_kernel(2, "rw=write do_verify=0 offset=9z size=1z io_size=64k");
        (1..=2).for_each(|drive| bind(drive, "phys"));

        // Writes of 128k and 256k are split, and several are in flight in one zone.
        let run = Fio::new(&format!(
            "{common} dma_rebind=1 filename={FIRST} iodepth=4 do_verify=0
             [read] dma_mode=phys rw=read bs=256k size=3z io_size=2304k do_verify=1
             [split] stonewall dma_mode=phys rw=write bs=128k offset=3z size=2z io_size=1536k
             [append] stonewall dma_mode=vfio dma_policy=strict rw=write bs=256k offset=5z size=1z
                      io_size=768k zone_append=1
             [small] stonewall dma_mode=iommufd rw=write bs=4k offset=6z size=1z io_size=100k enable_sgl=1
             [limits] stonewall dma_mode=iommufd rw=randwrite bs=64k offset=8z size=8z io_size=8m
             [trim] stonewall dma_mode=iommufd rw=trim bs=1m offset=1z size=1z verify=0"
        ))
        .passes();
        let statistics = run.statistics();
        assert!(statistics[1]["commands"] == 48 && statistics[1]["zone_size"] == ZONE);
        assert_eq!(statistics[2]["features"], serde_json::json!(["zonemode=zbd", "zone_append=1"]));
        assert_eq!(statistics[5]["traffic"]["trim"]["bytes"], ZONE);

        let job =
            "dma_rebind=1 filename=0000.02.00.0 rw=write bs=128k size=2z io_size=1m do_verify=0";
        Fio::new(&format!("{common} {job} [a] initial_zone_reset=1 zone_append=1 pi_chk=GUARD"))
            .passes();
        let writer = format!("filename={FIRST} rw=randwrite bs=4k");
        Fio::new(&format!("{writer} [a] offset=512k size=64k"))
            .run()
            .failed_with(&["Zone Is Full", "zonemode=zbd"]);
        let too_many = Fio::new(&format!("{writer} [a] zonemode=zbd numjobs=3"));
        assert_refused(too_many, &["2 queue pairs beside the one that manages its zones"]);

        (1..=2).for_each(release);
        assert_eq!(
            written(1)[..8],
            [CAPACITY, 0, CAPACITY, CAPACITY, CAPACITY, CAPACITY, 100 << 10, 0]
        );
        assert!(written(1)[8..].iter().sum::<u64>() > 2 * MIB);
        assert_eq!(written(2)[..10], [CAPACITY, 256 << 10, 0, 0, 0, 0, 0, 0, 0, 0]);
        for (drive, range, bytes) in
            [(1, "offset=3z size=3z", 3 * CAPACITY), (2, "size=1z", CAPACITY)]
        {
            let run = on_kernel(drive, &format!("rw=read {range} io_size={bytes}"));
            assert_eq!(run.jobs()[0]["read"]["io_bytes"], bytes);
        }
    });
}
