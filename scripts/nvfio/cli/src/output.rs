//! Standard output.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

/// Like `println!`, but a reader that has seen enough, such as `head`, changes no exit status.
pub(crate) fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
