//! What nvfio's tests share: the guest, fio and the programs that `scripts/build` makes.

mod fio;
mod guest;
mod process;
mod trace;

pub use fio::{Fio, FioRun, fio_program, number};
pub use guest::{bind, in_guest, on_host, release, run_in_guest};
pub use process::{
    Finished, engine, eventually, guest_kernel, guest_part, nvfio, read_json, repository, run,
    shell, status_bytes,
};
pub use trace::{Trace, in_traced_guest};
