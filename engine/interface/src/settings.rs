//! What the driver's messages are to call its settings.

use nvfio_driver::setting::{self, Setting};

/// The option that stands for each of the driver's settings in a job file.
pub const SETTING_NAMES: &[(Setting, &str)] = &[
    (setting::MODE, "dma_mode"),
    (setting::PAGE_SIZE, "dma_page_size"),
    (setting::POLICY, "dma_policy"),
    (setting::COUNT, "dma_policy_count"),
    (setting::QUOTA, "dma_quota"),
    (setting::SIDECORE, "dma_sidecore"),
    (setting::TIMEOUT, "nvme_timeout"),
    (setting::QUEUE_SIZE, "nvme_queue_size"),
    (setting::DEPTH, "iodepth"),
    (setting::PI, "pi_chk"),
    (setting::METADATA_SIZE, "md_per_io_size"),
    (setting::SGL, "enable_sgl"),
    (setting::ELEMENT_SIZE, "sge_size"),
    (setting::TRIM_RANGES, "num_range"),
    (setting::INTERRUPTS, "enable_interrupts"),
];
