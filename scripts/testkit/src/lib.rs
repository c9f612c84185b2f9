//! What nvfio's tests share: the guest, fio and the programs that `scripts/build` makes.

mod fio;
mod guest;
mod process;

pub use fio::{Fio, FioRun};
pub use guest::{bind, in_guest, on_host, release, run_in_guest};
pub use process::{Finished, engine, kernel_headers, nvfio, repository, run, shell};
