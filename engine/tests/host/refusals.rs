use nvfio_testkit::Fio;

use crate::common::assert_refused;

/// Each beside a good job, which must not run either.
fn assert_all_refused(cases: &[(&str, &[&str])]) {
    for (options, words) in cases {
        assert_refused(Fio::new(&format!("[good] filename=sim size=64k [bad] {options}")), words);
    }
}

#[test]
fn names_that_are_no_drive() {
    assert_all_refused(&[
        ("filename=0000:01:00.0", &["splits", "filename=0000.01.00.0"]),
        ("filename=/dev/nvme0n1", &["kernel's driver", "nvfio bind /dev/nvme0n1"]),
        ("filename=ffff.ff.1f.7", &["ffff:ff:1f.7: no such PCI device", "nvfio list"]),
        ("filename=sim/3", &["no namespace 3", "1, 2"]),
        ("size=1m", &["\"bad.0.0\" is not a drive", "Set filename"]),
        ("filename=sim directory=/tmp", &["/tmp/sim", "no directory"]),
    ]);
}

#[test]
fn sizes_that_the_drive_cannot_take() {
    assert_all_refused(&[
        ("filename=sim/2 bs=512", &["4096-byte blocks", "bs has 512"]),
        ("filename=sim bssplit=4k/90:1000/10", &["bssplit has 1000", "multiple of 512"]),
        ("filename=sim bsrange=1000-8k", &["has 1000"]),
        ("filename=sim offset=100", &["offset has 100"]),
        ("filename=sim numjobs=2 size=1m offset_increment=1001", &["offset has 1001"]),
        ("filename=sim rw=randread blockalign=256", &["blockalign has 256"]),
        ("filename=sim rw=read:100", &["the skip in rw has 100"]),
        ("filename=sim iomem_align=2", &["iomem_align=2", "multiple of 4"]),
        ("filename=sim offset=1000m size=100m", &["1073741824 bytes", "past the end"]),
        ("filename=sim offset=1g", &["past the end"]),
        ("filename=sim filesize=2g", &["past the end"]),
        ("filename=sim iodepth=2048", &["2049 entries", "iodepth=2047"]),
        ("filename=sim iodepth=32 nvme_queue_size=32", &["nvme_queue_size is 32"]),
        ("filename=sim nvme_queue_size=4096", &["largest queue, 2048"]),
        ("filename=sim numjobs=64", &["64 queue pairs", "65 jobs"]),
        ("filename=sim iodepth=8 dma_span=16k", &["dma_span=16k", "32k"]),
        ("filename=sim dma_stride=512", &["dma_stride=512", "at least 4k"]),
    ]);
}

#[test]
fn options_that_cannot_work() {
    assert_all_refused(&[
        ("filename=sim dma_page_size=2mb2", &["dma_page_size", "4k, 2m or 1g"]),
        ("filename=sim dma_mode=vfio", &["false label"]),
        ("filename=sim create_serialize=0", &["create_serialize=0 cannot work"]),
        ("filename=sim io_submit_mode=offload", &["io_submit_mode=offload cannot work"]),
        ("filename=sim mem=shm", &["iomem cannot work"]),
        ("filename=sim bs_unaligned=1", &["bs_unaligned cannot work"]),
        ("filename=sim uid=1", &["uid cannot work"]),
        ("filename=sim nvfio_stats=/proc/none/stats", &["nvfio_stats=/proc/none/stats"]),
        ("filename=sim nvme_shadow_doorbells=0", &["good and bad", "stonewall"]),
    ]);
    assert_refused(Fio::new("[alone] filename=sim create_serialize=0"), &["create_serialize=0"]);
}

#[test]
fn policies_that_make_no_sense() {
    assert_all_refused(&[
        ("filename=sim dma_policy=strict dma_page_size=1g", &["dma_page_size=1g", "by page"]),
        ("filename=sim dma_policy=tracked iodepth=8 dma_quota=16k", &["dma_quota=16k", "32k"]),
        ("filename=sim dma_quota=1m", &["static cannot be used with dma_quota"]),
        ("filename=sim dma_sidecore=0", &["static cannot be used with dma_sidecore"]),
        ("filename=sim dma_policy=strict dma_sidecore=9999", &["no such CPU"]),
        ("filename=sim dma_policy=deferred dma_policy_count=0", &["dma_policy_count"]),
        ("filename=sim dma_policy=strict dma_sidecore=0 cpus_allowed=0", &["no other CPU"]),
    ]);
}
