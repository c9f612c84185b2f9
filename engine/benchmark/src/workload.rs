//! The one workload, and the engines that run it.

use nvfio_testkit::{Fio, FioRun, bind, engine, number, release, shell};

pub(crate) const BATCHED: &str = "iodepth_batch_submit=16 iodepth_batch_complete_max=32";
pub(crate) const DRIVE: &str = "filename=0000.01.00.0";
const WORKLOAD: &str =
    "rw=randread bs=4k gtod_reduce=1 norandommap scramble_buffers=0 iodepth=32 thread=1 time_based";

/// This engine, by its name in the report and its options.
pub(crate) const OWN_ENGINES: [(&str, &str); 3] = [
    ("nvfio", ""),
    ("nvfio, shadow doorbells", "nvme_shadow_doorbells=1"),
    ("nvfio, no shadow doorbells", "nvme_shadow_doorbells=0"),
];

pub(crate) struct KernelEngine {
    pub(crate) name: &'static str,
    ioengine: &'static str,
    options: &'static str,
}

/// Polling goes with the other options that make io_uring fastest.
pub(crate) const KERNEL_ENGINES: [KernelEngine; 3] = [
    KernelEngine { name: "io_uring", ioengine: "io_uring", options: "direct=1" },
    KernelEngine {
        name: "polled io_uring",
        ioengine: "io_uring",
        options: "direct=1 hipri fixedbufs registerfiles",
    },
    KernelEngine { name: "io_uring_cmd", ioengine: "io_uring_cmd", options: "cmd_type=nvme" },
];

/// Runs `sections` one after another, each with its options.
fn sections(common: &str, sections: &[&str]) -> String {
    let each = sections.iter().map(|options| format!(" [a] stonewall {options}"));
    format!("{WORKLOAD} {common} {}", each.collect::<String>())
}

pub(crate) fn on_nvfio(common: &str, each: &[&str]) -> FioRun {
    Fio::new(&sections(&format!("dma_rebind=1 dma_page_size=2m dma_mode=iommufd {common}"), each))
        .passes()
}

/// The floor and fio's `null`, which need no drive.
pub(crate) fn on_nothing(name: &str, common: &str, each: &[&str]) -> FioRun {
    let floor = engine().with_file_name("floor.so");
    let ioengine = if name == "floor" { &floor.to_string_lossy() } else { name };
    Fio::with_engine(ioengine, &sections(&format!("size=1g {common}"), each)).passes()
}

pub(crate) fn on_kernel(engine: &KernelEngine, common: &str, each: &[&str]) -> FioRun {
    let KernelEngine { ioengine, options, .. } = *engine;
    let kind = if ioengine == "io_uring_cmd" { "ng" } else { "nvme" };
    let find = "basename /sys/bus/pci/devices/0000:01:00.0/nvme/*/ng*";
    let node = shell(&format!(
        "for _ in $(seq 500); do [ -c /dev/$({find}) ] && break; sleep 0.02; done; {find}"
    ));
    let filename = format!("filename=/dev/{}", node.replace("ng", kind));
    Fio::with_engine(ioengine, &sections(&format!("{filename} {options} {common}"), each)).passes()
}

/// Runs `body` with the first drive on the kernel's driver in an identity domain, its best case.
pub(crate) fn with_kernel_driver<T>(body: impl FnOnce() -> T) -> T {
    release(1);
    shell(
        "cd /sys/bus/pci; echo 0000:01:00.0 > drivers/nvme/unbind
         echo identity > devices/0000:01:00.0/iommu_group/type; echo 0000:01:00.0 > drivers/nvme/bind",
    );
    let result = body();
    bind(1, "vfio");
    result
}

/// Each section's IOPS.
pub(crate) fn iops(run: &FioRun) -> Vec<f64> {
    run.jobs()
        .iter()
        .map(|job| number(&job["read"]["iops"]) + number(&job["write"]["iops"]))
        .collect()
}
