//! Job files, drives and users.

use std::path::Path;
use std::process::Command;

use nvfio_testkit::{
    Fio, bind, engine, in_guest, in_traced_guest, number, nvfio, on_host, repository, run, shell,
};

use crate::common::{assert_refused, check_standard_features, compile_c_program};
use crate::{FIRST, IOMMU_MODES, MODES, SECOND, free_2m_pages, hand_over};

#[test]
fn standard_job_files_run_unchanged_and_a_trim_takes_effect() {
    in_guest(&[], || {
        bind(2, "vfio");
        check_standard_features(SECOND);
        let job = format!(
            "filename={SECOND} size=1m bs=64k verify=pattern verify_state_save=0
             [fill] rw=write verify_pattern=0x77 [trim] stonewall rw=trim verify=0
             [zeros] stonewall rw=read verify_pattern=0x00"
        );
        Fio::new(&job).passes();
    });
}

#[test]
fn modes_fio_compares_all_three_and_puts_the_binding_back() {
    in_guest(&[], || {
        bind(1, "vfio");
        let binding = || {
            shell(
                "cd /sys/bus/pci/devices/0000:01:00.0; readlink driver; cat driver_override iommu_group/type",
            )
        };
        let (before, pages) = (binding(), free_2m_pages());
        let mut fio = Command::new("fio");
        fio.arg(format!("--ioengine={}", engine().display())).arg(format!("--filename={FIRST}"));
        let output = run(fio.arg(repository().join("fio-jobs/modes.fio")));
        output.succeeded().said(&["phys: mode phys", "vfio: mode vfio", "iommufd: mode iommufd"]);
        assert_eq!(output.stdout.matches("read: IOPS=").count(), 3);
        assert_eq!((binding(), free_2m_pages()), (before, pages));
    });
}

#[test]
fn jobs_span_drives_and_namespaces_and_honour_what_each_reports() {
    let drives = ["--drive", "namespaces=2,size=64m", "--drive", "mdts=2,block-size=4k,size=64m"];
    in_guest(&drives, || {
        (1..=2).for_each(|drive| bind(drive, "phys"));
        let mut job =
            "rw=randwrite bs=64k iodepth=4 verify=crc32c verify_state_save=0 dma_rebind=1"
                .to_owned();
        for mode in MODES {
            job += &format!(
                " [all] stonewall dma_mode={mode} filename={FIRST}/1:{FIRST}/2:{SECOND} size=3m dma_page_size=1g
                  [one] filename=02.00.0/1 offset=8m size=1m dma_page_size=1g nvme_queue_size=max
                  [small] filename={} offset=8m size=1m nvme_queue_size=5",
                r"0000\:01\:00.0/2"
            );
        }
        // The guest has one 1 GiB page, so two jobs that ran on it have shared it.
        let lines = Fio::new(&job).passes().statistics();
        assert_eq!(lines.len(), 15);
        for (line, mode) in lines.iter().zip(MODES.iter().flat_map(|mode| [mode; 5])) {
            let pieces = if line["device"] == "0000:02:00.0" { 4.0 } else { 1.0 };
            assert!(line["mode"] == *mode && line["ios"] == 32, "{line}");
            assert_eq!(number(&line["commands"]), 32.0 * pieces, "{line}");
            let entries = [("all", 256), ("one", 2048), ("small", 5)];
            assert!(
                entries
                    .iter()
                    .any(|(job, entries)| line["job"] == *job && line["queue_size"] == *entries)
            );
        }
        two_drives_share_the_one_1_gib_page_and_say_so();
        batches_do_without_shadow_doorbells_unless_asked();
        a_drive_with_the_stripe_quirk_is_split_at_its_stripes();
    });
}

fn two_drives_share_the_one_1_gib_page_and_say_so() {
    (1..=2).for_each(|drive| bind(drive, "vfio"));
    let run = |pages| {
        let job =
            format!("size=64k dma_page_size={pages} [a] filename={FIRST} [b] filename={SECOND}");
        Fio::new(&job).passes()
    };
    run("1g").said(&["the drives share 1g pages"]);
    assert!(!run("2m").stderr.contains("the drives share"));
}

fn batches_do_without_shadow_doorbells_unless_asked() {
    let job = format!(
        "filename={FIRST} size=64k iodepth=8 iodepth_batch_complete_max=8 stonewall
         [a] iodepth_batch_submit=2 [b] iodepth_batch_submit=4
         [c] iodepth_batch_submit=4 nvme_shadow_doorbells=1"
    );
    let lines = Fio::new(&job).passes().statistics();
    assert!(lines.iter().map(|line| &line["shadow_doorbells"]).eq(&[true, false, true]));
}

/// The second drive takes 16 KiB in a command. It is given the IDs of an Intel P3700.
fn a_drive_with_the_stripe_quirk_is_split_at_its_stripes() {
    let job = format!("[a] filename={SECOND} rw=write offset=4k bs=16k size=64k verify=crc32c");
    let splits = || {
        let line = &Fio::new(&format!("{job} verify_state_save=0")).passes().statistics()[0];
        number(&line["commands"]) - number(&line["ios"])
    };
    assert_eq!(splits(), 0.0);
    shell(
        "cd /sys/bus/pci/devices/0000:02:00.0; echo 0x8086 >/run/vendor; echo 0x0953 >/run/device
         for id in vendor device; do mount --bind /run/$id $id; done",
    );
    assert_eq!(splits(), 8.0);
}

#[test]
fn phys_runs_under_uio_and_without_an_iommu() {
    in_guest(&["--iommu", "none"], || {
        hand_over("0000:01:00.0", "uio_pci_generic");
        let job =
            format!("[a] filename={FIRST} rw=randwrite size=1m verify=crc32c verify_state_save=0");
        assert_eq!(Fio::new(&job).passes().statistics()[0]["mode"], "phys");
        assert_refused(
            Fio::new(&format!("{job} dma_mode=vfio")),
            &["has no IOMMU", "intel_iommu=on"],
        );
    });
}

#[test]
fn an_unprivileged_user_runs_both_iommu_modes_without_hugepages() {
    in_guest(&["--hugepages-2m", "0", "--hugepages-1g", "0"], || {
        run(nvfio().args(["bind", "0000:01:00.0", "--mode", "vfio", "--user", "nobody"]))
            .succeeded();
        for (mode, chosen) in [("vfio", "vfio"), ("iommufd", "iommufd"), ("auto", "iommufd")] {
            let job = format!(
                "[a] filename={FIRST} dma_mode={mode} rw=randwrite size=1m iodepth=32 verify=crc32c"
            );
            let run = Fio::new(&job).as_user(65534).passes();
            run.said(&[&format!("mode {chosen}, 4k pages")]);
            assert!(
                run.statistics()[0]["mode"] == chosen && run.statistics()[0]["page_size"] == 4096
            );
        }
    });
}

#[test]
fn the_steady_state_makes_no_allocation_and_no_system_call() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("without_fio");
    if on_host() {
        compile_c_program("without_fio.c", &program);
    }
    in_guest(&[], || {
        bind(1, "vfio");
        for mode in MODES {
            let options = [FIRST, "dma_mode", mode, "dma_rebind", "1", "dma_span", "4m"];
            run(Command::new(&program).args(options)).succeeded().said(&["all is well"]);
        }
    });
}

#[test]
fn the_doorbells_in_the_statistics_are_those_that_the_device_saw() {
    in_traced_guest("pci_nvme_mmio_doorbell_*", &[], |trace| {
        bind(1, "vfio");
        for (mode, shadow) in IOMMU_MODES.into_iter().zip([0, 1]) {
            let before = trace.count("qid 1 ");
            let run = Fio::new(&format!(
                "[a] filename={FIRST} dma_mode={mode} nvme_shadow_doorbells={shadow}
                 size=4m iodepth=32"
            ))
            .passes();
            assert_eq!(run.statistics()[0]["doorbells"], trace.count("qid 1 ") - before);
        }
    });
}
