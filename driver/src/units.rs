//! Sizes and times as people write them.
//!
//! fio's own parser reads `2MiB` as two million and `30sec` as 30 µs, and accepts `2mb2`. These
//! accept the whole text or none of it.

use std::fmt;
use std::time::Duration;

/// Text that is not what it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("\"{text}\" is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(crate) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Parses `4096`, `4k`, `2M`, `2MiB` or `1.5g`. Every unit is a power of two.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    let unit = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(1 << 10),
        "m" | "mb" | "mi" | "mib" => Some(1 << 20),
        "g" | "gb" | "gi" | "gib" => Some(1 << 30),
        "t" | "tb" | "ti" | "tib" => Some(1 << 40),
        _ => None,
    };
    scale(text, unit).ok_or_else(|| ParseError::new(text, "a size such as 4096, 4k, 2m or 1g"))
}

/// Parses `250ns`, `10ms`, `1.5s`, `30sec` or `2m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    const SECOND: u64 = 1_000_000_000;
    let unit = |unit: &str| match unit {
        "ns" | "nsec" => Some(1),
        "us" | "µs" | "usec" => Some(1_000),
        "ms" | "msec" => Some(1_000_000),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60 * SECOND),
        "h" | "hour" | "hours" => Some(3600 * SECOND),
        _ => None,
    };
    scale(text, unit)
        .map(Duration::from_nanos)
        .ok_or_else(|| ParseError::new(text, "a time such as 250ns, 10ms, 30s or 2m"))
}

/// A decimal number times its unit, if that is a whole number that fits.
fn scale(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let numerator: u128 = format!("{whole}{fraction}").parse().ok()?;
    let denominator = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let scaled = numerator.checked_mul(unit(suffix.trim_start())?.into())?;
    (scaled % denominator == 0).then(|| (scaled / denominator).try_into().ok())?
}

/// Shows a byte count as [`parse_size`] reads it, in the largest unit that keeps it exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |&(shift, _): &(u32, &str)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let units = [(40, "t"), (30, "g"), (20, "m"), (10, "k")];
        let (shift, unit) = units.into_iter().find(exact).unwrap_or((0, ""));
        f.pad(&format!("{}{unit}", self.0 >> shift))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_of_two_mebibytes() {
        for text in ["2m", "2M", "2MiB", "2mb", "2048k", "2097152", " 2 MiB "] {
            assert_eq!(parse_size(text), Ok(2 << 20), "{text}");
        }
        assert_eq!(parse_size("1.5g"), Ok(3 << 29));
    }

    #[test]
    fn near_misses_are_no_sizes() {
        for text in ["", "m", ".", "2mb2", "-1", "+1", "0.3k", "1.2.3", "0x10", "99999999999t"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times() {
        for text in ["30", "30s", "30sec", "30000ms", "0.5m"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(30)), "{text}");
        }
        assert_eq!(parse_duration("250ns"), Ok(Duration::from_nanos(250)));
        assert!(parse_duration("30secx").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn shown_sizes_read_back(value: u32, shift in 0..32u32) {
            let bytes = u64::from(value) << shift;
            prop_assert_eq!(parse_size(&Size(bytes).to_string()), Ok(bytes));
        }

        #[test]
        fn a_trailing_digit_is_never_ignored(text in "[0-9.]{0,40}[a-zµİ]{1,4}[0-9]") {
            prop_assert!(parse_size(&text).is_err() && parse_duration(&text).is_err());
        }
    }
}
