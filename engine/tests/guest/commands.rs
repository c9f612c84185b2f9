//! The other commands, SGLs and interrupts, as QEMU's trace and the kernel's driver show them.

use std::process::Command;

use nvfio_testkit::{
    Fio, bind, in_guest, in_traced_guest, number, on_host, release, repository, run, shell,
};

use crate::common::{assert_refused, compile_c_program};
use crate::kernel::{command, node, through_kernel};
use crate::{FIRST, IOMMU_MODES};

#[test]
fn zeroes_verifies_and_compares_arrive_and_do_their_work() {
    in_traced_guest("pci_nvme_io_cmd", &["--drive", "size=16m,mdts=3"], |trace| {
        let pattern = "verify=pattern verify_pattern=0x5a size=1m";
        through_kernel(&format!("filename={} [a] rw=write bs=64k {pattern} size=3m", node(1)));
        bind(1, "vfio");
        let common = format!("filename={FIRST} rw=write bs=64k iodepth=4 verify_state_save=0");
        let run = Fio::new(&format!(
            "{common} size=1m
             [zeroes] write_mode=zeroes size=512k [deallocated] write_mode=zeroes deac=1 offset=512k size=512k
             [verify] write_mode=verify offset=1m
             [compare] {pattern} verify_mode=compare offset=3m writefua=1 readfua=1"
        ))
        .passes();
        let count = |name: &str| trace.count(&format!("NVME_NVM_CMD_{name}'"));
        // A compare of 64k takes two commands.
        assert_eq!([count("WRITE_ZEROES"), count("VERIFY"), count("COMPARE")], [16, 16, 32]);
        assert_eq!(run.jobs()[3]["read"]["io_bytes"], 1 << 20);

        // The writes change nothing, so the blocks are not what fio takes them for.
        let different =
            format!("{common} [a] {pattern} write_mode=verify verify_mode=compare offset=8m");
        Fio::new(&different).run().failed_with(&["Compare Failure"]);
        let lacking = Fio::new(&format!("{common} [a] write_mode=uncor"));
        assert_refused(lacking, &["lacks the command for write_mode=uncor"]);

        release(1);
        let reads = "[zeroes] verify=pattern verify_pattern=0 size=1m";
        through_kernel(&format!(
            "filename={} bs=64k {reads} [kept] {pattern} offset=1m size=3m",
            node(1)
        ));
    });
}

#[test]
fn a_contiguous_buffer_takes_one_descriptor_and_cut_ones_keep_their_data() {
    in_traced_guest("pci_nvme_map_sgl", &["--drive", "size=32m"], |trace| {
        let common = "verify=crc32c verify_interval=4k verify_state_save=0 size=4m";
        through_kernel(&format!("{common} filename={} [a] rw=write bs=64k do_verify=0", node(1)));
        bind(1, "phys");
        let (data_block, last_segment) = ("type 0x0 ", "type 0x3 ");
        let counts = || [data_block, last_segment].map(|kind| trace.count(kind));
        // In `phys` a buffer may lie across two hugepages that are no neighbours.
        for (index, (options, descriptors)) in (1..).zip([
            ("dma_mode=phys dma_span=8m iomem_align=2052", None),
            ("dma_mode=vfio dma_page_size=4k sge_size=4096", Some([32, 0])),
            (
                "dma_mode=iommufd dma_policy=deferred sge_size=8196 disable_pcie_sgl_merge=1",
                Some([0, 32]),
            ),
        ]) {
            let before = counts();
            Fio::new(&format!(
                "{common} filename={FIRST} dma_rebind=1 enable_sgl=1 bs=256k iodepth=4 {options}
                 [r] rw=read [w] rw=write do_verify=0 offset={}m",
                4 * index
            ))
            .passes();
            let sent = [0, 1].map(|kind| counts()[kind] - before[kind]);
            assert!(sent[0] + sent[1] == 32 && descriptors.is_none_or(|it| it == sent), "{sent:?}");
        }
        release(1);
        through_kernel(&format!("{common} filename={} [a] bs=64k offset=4m size=12m", node(1)));
    });
}

#[test]
fn a_job_with_interrupts_gets_them_and_keeps_its_deadlines() {
    in_guest(&["--drive", "size=16m", "--drive", "size=16m,iops=1"], || {
        let common = "enable_interrupts=1 verify=crc32c verify_state_save=0 size=1m";
        (1..=2).for_each(|drive| bind(drive, "vfio"));
        for (index, mode) in IOMMU_MODES.into_iter().enumerate() {
            let run = Fio::new(&format!(
                "{common} filename={FIRST} dma_mode={mode} rw=randwrite offset={}m nvme_shadow_doorbells={index}
                 [one] [deep] offset={}m iodepth=16 numjobs=2 offset_increment=1m
                 [polled] offset=8m enable_interrupts=0",
                3 * index,
                3 * index + 1,
            ))
            .passes();
            for line in run.statistics() {
                let is_counted = line["job"] == "polled" || number(&line["interrupts"]) > 0.0;
                assert!(
                    is_counted && line["interrupts"].is_null() == (line["job"] == "polled"),
                    "{line}"
                );
            }
        }
        // The last of these reads would take a minute.
        let overdue = "filename=0000.02.00.0 enable_interrupts=1 [a] iodepth=64 nvme_timeout=100ms";
        let run = Fio::new(overdue).run();
        assert_eq!(run.jobs()[0]["error"], libc::ETIMEDOUT, "{}", *run);

        let physical =
            Fio::new(&format!("{common} filename={FIRST} [a] dma_mode=phys dma_rebind=1"));
        assert_refused(physical, &["enable_interrupts come through VFIO", "Use vfio or iommufd"]);
        release(1);
        through_kernel(&format!("filename={} [a] verify=crc32c size=6m", node(1)));
    });
}

#[test]
fn a_c_program_sends_commands_of_its_own_in_every_mode() {
    let program = repository().join("target/tmp/own_commands");
    if on_host() {
        compile_c_program("own_commands.c", &program);
    }
    in_guest(&["--drive", "size=16m,metadata=8"], || {
        for mode in crate::MODES {
            bind(1, mode);
            let finished = run(Command::new(&program).args([FIRST, mode]));
            finished.succeeded().said(&["QEMU NVMe Ctrl", "all is well"]);
            let is_refused = finished.stderr.contains("cannot tell how much it moves");
            assert_eq!(is_refused, mode == "phys", "{finished}");
        }
        release(1);
        assert_eq!(
            shell(&format!(
                "dd if={} bs=512 skip=3 count=24 status=none | tr -d n | wc -c",
                node(1)
            )),
            "0"
        );
    });
}

/// For each placement identifier of drive 1, the blocks that its reclaim unit can still take.
fn room_by_placement() -> Vec<u64> {
    const MANAGEMENT_RECEIVE: u8 = 0x12;
    let mut status = [0; 16 + 4 * 32];
    let dwords = [1, u32::try_from(status.len() / 4 - 1).unwrap(), 0, 0, 0, 0];
    assert_eq!(command(1, MANAGEMENT_RECEIVE, dwords, &mut status, &mut []), 0);
    status[16..].chunks(32).map(|it| u64::from_le_bytes(it[8..16].try_into().unwrap())).collect()
}

#[test]
#[ignore = "it needs fio 3.38 or later, under which scripts/test runs it"]
fn a_newer_fio_places_writes_trims_several_ranges_and_finishes_zones() {
    let placing = "--drive=size=16m,block-size=4k,mdts=3,fdp=4";
    let zoned = "--drive=size=8m,zone-size=1m,zone-capacity=768k,max-open=1,max-active=1";
    in_traced_guest("pci_nvme_dsm", &[placing, zoned], |trace| {
        let before = room_by_placement();
        (1..=2).for_each(|drive| bind(drive, "vfio"));
        let common = "verify=pattern verify_pattern=0x5a verify_state_save=0 size=1m";
        Fio::new(&format!(
            "{common} iodepth=4
             [old] filename={FIRST} rw=randwrite fdp=1 fdp_pli=1
             [new] filename={FIRST} rw=write bs=128k offset=1m dataplacement=fdp plids=0,3
                   plid_select=roundrobin
             [trim] stonewall filename={FIRST} rw=trim:4k io_size=512k num_range=64 verify=0
             [zones] filename=0000.02.00.0 zonemode=zbd rw=write bs=512k size=4z io_size=2m verify=0"
        ))
        .passes();
        assert_eq!([trace.count("pci_nvme_dsm nr "), trace.count("nr 64 ")], [2, 2]);

        (1..=2).for_each(release);
        let placed: Vec<_> =
            before.iter().zip(room_by_placement()).map(|(then, now)| then - now).collect();
        assert_eq!(placed, [128, 256, 0, 128]);
        through_kernel(&format!(
            "filename={} {common} [trimmed] rw=read:4k io_size=512k verify_pattern=0
             [between] rw=read:4k offset=4k io_size=512k [placed] offset=1m",
            node(1)
        ));
        // What is left of a zone is too small for a write, and only one can be active.
        let full = shell(&format!("/usr/sbin/blkzone report {} | grep -c '(fu)'", node(2)));
        assert!(full == "3" || full == "4", "{full}");
    });
}
