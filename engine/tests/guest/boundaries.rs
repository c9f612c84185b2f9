//! I/O on both sides of every size at which a command is built differently.

use std::fs;

use nvfio_testkit::{Fio, bind, in_guest, number, release, shell};

use crate::{FIRST, IOMMU_MODES, SECOND};

const BLOCK: u64 = 512;
const PAGE: u64 = 4 << 10;
/// The most that one command moves. Its list names one page more if the buffer is shifted.
const HUGE: u64 = 2 << 20;
const POLICIES: [&str; 7] =
    ["strict", "shared", "deferred", "async", "optimistic", "tracked", "copy"];
/// With the second, a buffer has exactly one block in its first page.
const SHIFTS: [u64; 3] = [0, PAGE - BLOCK, 4];

/// Each drive with its serial, its largest transfer, and the sizes to try on it. On the last, the
/// pieces of a split I/O do not begin on a list's 512-byte boundary.
fn drives() -> [(&'static str, &'static str, u64, Vec<u64>); 3] {
    let around =
        |edges: &[u64]| edges.iter().flat_map(|&at| [at - BLOCK, at, at + BLOCK]).collect();
    [
        (FIRST, "nvfio1", 512 << 10, around(&[PAGE, 2 * PAGE, 512 << 10])),
        (SECOND, "nvfio2", HUGE, vec![HUGE - BLOCK, HUGE, HUGE + BLOCK, HUGE + PAGE + BLOCK]),
        ("0000.03.00.0", "nvfio3", 16 << 10, around(&[16 << 10, 36 << 10])),
    ]
}

/// Each case replays the sizes in one job, so a buffer's list serves lengths other than its own.
fn verify_and_read_back(cases: &[(String, u64)]) {
    let logs = tempfile::tempdir().unwrap();
    // fio reaps nothing once a log has ended, so each write is verified before the next.
    let mut job = "dma_rebind=1 rw=write iodepth=1 verify=crc32c verify_interval=512
                   verify_backlog=1 verify_state_save=0"
        .to_owned();
    for (index, (options, shift)) in (0..).zip(cases) {
        for (drive, serial, _, sizes) in drives() {
            let mut log = format!("fio version 2 iolog\n{drive} add\n{drive} open\n");
            let mut offset = index * sizes.iter().sum::<u64>();
            for size in sizes {
                log += &format!("{drive} write {offset} {size}\n");
                offset += size;
            }
            let path = logs.path().join(format!("{index}-{serial}"));
            fs::write(&path, log).unwrap();
            job += &format!(
                " [{serial}] stonewall filename={drive} read_iolog={} iomem_align={shift} {options}",
                path.display()
            );
        }
    }
    (1..=3).for_each(|drive| bind(drive, "vfio"));
    let run = Fio::new(&job).passes();
    let statistics = run.statistics();
    assert_eq!(statistics.len(), 3 * cases.len());
    for ((job, line), (.., largest, sizes)) in
        run.jobs().iter().zip(statistics).zip(drives().iter().cycle())
    {
        assert_eq!(job["read"]["io_bytes"], sizes.iter().sum::<u64>(), "{line}");
        let commands: u64 = sizes.iter().map(|size| size.div_ceil(*largest)).sum();
        assert_eq!(line["commands"], 2 * commands, "{line}");
    }

    (1..=3).for_each(release);
    for (_, serial, _, sizes) in drives() {
        let node = shell(&format!("grep -l {serial} /sys/block/*/device/serial | cut -d/ -f4"));
        let each = sizes.iter().sum::<u64>();
        let read = |cases: usize| {
            let size = each * cases as u64;
            let job = format!(
                "[a] filename=/dev/{node} direct=1 thread=1 rw=read bs={each} size={size}
                 verify=crc32c verify_interval=512 verify_state_save=0"
            );
            Fio::with_engine("psync", &job)
        };
        let run = read(cases.len()).passes();
        assert_eq!(number(&run.jobs()[0]["read"]["total_ios"]), cases.len() as f64);
        // What nobody wrote does not pass.
        if serial == "nvfio3" {
            read(cases.len() + 1).run().failed_with(&["bad magic"]);
        }
    }
}

fn in_guest_with_three_drives(cases: impl Iterator<Item = (String, u64)>) {
    let drives = ["--drive", "mdts=7", "--drive", "mdts=10", "--drive", "mdts=2"];
    in_guest(&drives, || verify_and_read_back(&cases.collect::<Vec<_>>()));
}

#[test]
fn in_each_mode_and_page_size() {
    let with_iommu = IOMMU_MODES.into_iter().flat_map(|mode| [(mode, "4k"), (mode, "2m")]);
    let cells = with_iommu.chain([("iommufd", "1g"), ("phys", "2m"), ("phys", "1g")]);
    in_guest_with_three_drives(cells.flat_map(|(mode, pages)| {
        // One shift is enough on a page that takes the guest a second to clear.
        let shifts = SHIFTS.into_iter().skip(if pages == "1g" { 2 } else { 0 });
        shifts.map(move |shift| (format!("dma_mode={mode} dma_page_size={pages}"), shift))
    }));
}

#[test]
fn under_each_policy() {
    let cells = IOMMU_MODES.into_iter().flat_map(|mode| POLICIES.map(|policy| (mode, policy)));
    in_guest_with_three_drives(cells.flat_map(|(mode, policy)| {
        [0, PAGE - BLOCK].map(|shift| (format!("dma_mode={mode} dma_policy={policy}"), shift))
    }));
}
