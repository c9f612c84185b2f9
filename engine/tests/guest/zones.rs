//! Zones cross between the engine and the kernel's driver.

use nvfio_testkit::{Fio, bind, in_guest, release, shell};

use crate::FIRST;
use crate::common::assert_refused;
use crate::kernel::{address, node, through_kernel};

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

/// Each run leaves four zones active, which is all that the drive allows.
fn a_job_with_limited_zones_passes_run_after_run(drive: u32) {
    let job = "zonemode=zbd rw=randwrite bs=64k max_open_zones=4 randrepeat=0";
    for _ in 0..3 {
        through_kernel(&format!("filename={} {job} [a] io_size=1m", node(drive)));
    }
    let before: u64 = written(drive).iter().sum();
    bind(drive, "vfio");
    let shapes =
        ["io_size=1m", "io_size=1m iodepth=4", "io_size=256k numjobs=4 job_max_open_zones=1"];
    for shape in shapes.iter().flat_map(|shape| [shape; 2]) {
        Fio::new(&format!("filename={} {job} [a] {shape}", address(drive))).passes();
    }
    release(drive);
    // fio resets a full zone when it happens to draw one.
    assert!(written(drive).iter().sum::<u64>() > before);
}

fn a_run_that_writes_nothing_erases_nothing(drive: u32) {
    let data = "zonemode=zbd bs=64k size=2z io_size=1m verify=crc32c verify_state_save=0";
    shell(&format!("/usr/sbin/blkzone reset {}", node(drive)));
    through_kernel(&format!("filename={} {data} [a] rw=write", node(drive)));
    let before = written(drive);
    let log = tempfile::NamedTempFile::new().unwrap();
    let name = address(drive);
    let reads = format!("fio version 2 iolog\n{name} add\n{name} open\n{name} read 0 65536\n");
    std::fs::write(&log, reads).unwrap();
    let fio = |job: &str| Fio::new(&format!("filename={name} {data} initial_zone_reset=1 {job}"));

    bind(drive, "vfio");
    let run = fio("[a] rw=read").passes();
    run.said(&["initial_zone_reset erases nothing"]);
    assert_eq!(run.jobs()[0]["read"]["io_bytes"], MIB);
    assert_eq!(run.statistics()[0]["features"], serde_json::json!(["zonemode=zbd"]));
    for job in [
        "[a] rw=read verify_only=1",
        "[a] rw=write verify_only=1",
        "[a] rw=write create_only=1",
        "[a] rw=randrw rwmixread=100 verify=0",
        "[a] rw=write write_mode=verify verify=0 zonemode=none size=64k io_size=64k",
        &format!("[a] rw=write verify=0 zonemode=none size=1m read_iolog={}", log.path().display()),
    ] {
        fio(job).run().succeeded();
    }
    // fio refuses this one itself, once it has seen the zones.
    fio("[a] rw=write zonesize=2m").run().failed_with(&["does not match"]);
    release(drive);
    assert_eq!(written(drive), before);
}

#[test]
fn zones_are_written_appended_to_and_reset_as_the_kernel_then_finds_them() {
    let format =
        "size=16m,mdts=3,queue-pairs=3,zone-size=1m,zone-capacity=768k,max-open=3,max-active=4";
    let with_tuples = "size=16m,mdts=3,zone-size=1m,zone-capacity=768k,metadata=8,pi=1";
    let limited = "size=16m,zone-size=1m,zone-capacity=768k,max-open=4,max-active=4";
    in_guest(&["--drive", format, "--drive", with_tuples, "--drive", limited], || {
        a_job_with_limited_zones_passes_run_after_run(3);
        a_run_that_writes_nothing_erases_nothing(3);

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
