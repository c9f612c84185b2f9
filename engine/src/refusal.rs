//! What stops a run or a job.

use std::fmt;

use nvfio_driver::{Error, IoError, dma, pci};

/// The driver's name for a option, and the option that stands for it in a job file.
const OPTION_NAMES: [(&str, &str); 15] = [
    ("`mode`", "dma_mode"),
    ("`page_size`", "dma_page_size"),
    ("`policy`", "dma_policy"),
    ("`count`", "dma_policy_count"),
    ("`quota`", "dma_quota"),
    ("`sidecore`", "dma_sidecore"),
    ("`timeout`", "nvme_timeout"),
    ("`queue_size`", "nvme_queue_size"),
    ("`depth`", "iodepth"),
    ("`pi`", "pi_chk"),
    ("`metadata_size`", "md_per_io_size"),
    ("`sgl`", "enable_sgl"),
    ("`element_size`", "sge_size"),
    ("`trim_ranges`", "num_range"),
    ("`interrupts`", "enable_interrupts"),
];

/// The cause and the remedy, in a job file's terms. It is only ever shown.
#[derive(Debug, Clone)]
pub(crate) struct Refusal(String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Refusal {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

macro_rules! from_driver {
    ($($error:ty),+) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                let rename = |text: String, (field, option)| text.replace(field, option);
                Self(OPTION_NAMES.into_iter().fold(error.to_string(), rename))
            }
        }
    )+};
}

from_driver!(Error, IoError, dma::Error, pci::Error);
