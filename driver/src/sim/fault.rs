use std::str::FromStr;

use crate::units::ParseError;

/// Something that goes wrong. A number is the I/O command that it strikes, counting from 1.
///
/// Parsed from the name in kebab case and `:NUMBER`, such as `media-error:100` or `never-ready`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The command fails with a media error.
    MediaError(u64),
    /// The command does not complete until it is aborted.
    Stall(u64),
    /// The command never completes, and aborts are ignored.
    Hang(u64),
    /// The controller reports a fatal status and completes nothing more.
    Fatal(u64),
    /// The drive reads as all ones from then on.
    Removal(u64),
    /// The command completes with an identifier that was never sent.
    UnknownId(u64),
    /// The command completes twice.
    RepeatedId(u64),
    /// The controller never gets ready.
    NeverReady,
    /// The namespaces claim an impossible block size.
    BadIdentify,
    /// The command is interrupted, and may be retried after 100 ms.
    Interrupted(u64),
    /// This command and all that follow fail in a way that allows a retry.
    Failing(u64),
    /// The namespaces are not ready for this many milliseconds.
    NotReady(u64),
    /// The controller is found running, and only a reset of its PCI function stops it.
    StuckReset,
    /// The drive throttles for heat from this command on, says its health log.
    Hot(u64),
    /// The drive reads as all ones for this many milliseconds after it is opened.
    SlowReset(u64),
    /// The command succeeds, and moves no data.
    ShortRead(u64),
    /// The command moves its data once more as the next one arrives.
    LateWrite(u64),
}

impl Fault {
    fn parse(text: &str) -> Option<Self> {
        let Some((name, number)) = text.split_once(':') else {
            return match text {
                "never-ready" => Some(Self::NeverReady),
                "bad-identify" => Some(Self::BadIdentify),
                "stuck-reset" => Some(Self::StuckReset),
                _ => None,
            };
        };
        let fault = match name {
            "media-error" => Self::MediaError,
            "stall" => Self::Stall,
            "hang" => Self::Hang,
            "fatal" => Self::Fatal,
            "removal" => Self::Removal,
            "unknown-id" => Self::UnknownId,
            "repeated-id" => Self::RepeatedId,
            "interrupted" => Self::Interrupted,
            "failing" => Self::Failing,
            "not-ready" => Self::NotReady,
            "hot" => Self::Hot,
            "short-read" => Self::ShortRead,
            "late-write" => Self::LateWrite,
            "slow-reset" => Self::SlowReset,
            _ => return None,
        };
        number.parse().ok().map(fault)
    }
}

impl FromStr for Fault {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "a fault: never-ready, bad-identify, stuck-reset, or media-error, stall, \
                        hang, fatal, removal, unknown-id, repeated-id, interrupted, failing, \
                        not-ready, slow-reset, short-read, late-write or hot with :NUMBER";
        Self::parse(text).ok_or_else(|| ParseError::new(text, expected))
    }
}
