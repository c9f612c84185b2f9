//! What stops a run or a job.

use std::fmt;

use nvfio_driver::{Error, IoError, dma, pci};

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
                Self(error.to_string())
            }
        }
    )+};
}

from_driver!(Error, IoError, dma::Error, pci::Error);
