//! Standard error.

use std::fmt::Display;
use std::io::{Write, stderr};

/// Like `eprintln!`, which panics if the reader has gone away. That must not end a run.
pub fn tell(text: impl Display) {
    let _ = stderr().write_all(format!("{text}\n").as_bytes());
}
