//! The C ABI. No panic crosses it: one is printed, and the call fails.
//!
//! A pointer must come from this library and not have been given back, and a string must be a
//! valid C string. Unless it says otherwise, a function returns 0 for success, and has told the
//! host what went wrong when it does not.

#![allow(clippy::missing_safety_doc, reason = "the rule above holds for every function")]

mod namespace;
mod queue;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use namespace::*;
pub use queue::*;
pub use run::*;

pub use crate::queue::Queue;
pub use crate::run::Run;
pub use crate::types::*;

#[inline(always)]
fn guard<T>(on_panic: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(on_panic)
}
