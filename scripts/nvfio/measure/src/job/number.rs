//! Sizes, counts and times, read as fio reads them.
//!
//! Those rules are not nvfio's own: `1MiB` is a million bytes, `1.5s` is one second and `30sec` is
//! 30 µs. A sweep must know what fio will do, so here they are followed.

use std::time::Duration;

use nix::unistd::{SysconfVar, sysconf};

/// `kb_base`, unless a section says otherwise.
pub(super) const DEFAULT_KILO: u64 = 1024;

/// A size or count such as `4k`, `0x1000` or `2*$mb_memory`.
pub(super) fn integer(text: &str, kilo: u64) -> Option<u64> {
    if is_arithmetic(text) {
        return evaluate(text, &|factor| integer(factor, kilo));
    }
    let (number, unit) = split(text)?;
    if !unit.chars().all(|letter| letter.is_ascii_alphabetic()) {
        return None;
    }
    let power = unit.get(..1).and_then(|prefix| "kmgtp".find(prefix)).map_or(0, |index| index + 1);
    let kilo = match (unit.get(1..3), kilo) {
        (Some("ib"), 1024) => 1000,
        (Some("ib"), _) => 1024,
        _ => kilo,
    };
    number.checked_mul(kilo.checked_pow(power.try_into().ok()?)?)
}

/// A time whose bare number is seconds.
pub(super) fn time(text: &str) -> Option<Duration> {
    const SECOND: u64 = 1_000_000;
    if is_arithmetic(text) {
        return evaluate(text, &|factor| factor.parse().ok()).map(Duration::from_secs);
    }
    let (number, unit) = split(text)?;
    let microseconds = match &*unit {
        "m" => 60 * SECOND,
        "h" => 3600 * SECOND,
        "d" => 24 * 3600 * SECOND,
        _ if unit.starts_with("ms") => 1000,
        _ if unit == "s" || !unit.starts_with(|letter: char| letter.is_ascii_alphabetic()) => {
            SECOND
        }
        _ => 1,
    };
    number.checked_mul(microseconds).map(Duration::from_micros)
}

/// The number that `text` starts with, and the rest in small letters.
fn split(text: &str) -> Option<(u64, String)> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, radix) = text.strip_prefix("0x").map_or((&*text, 10), |digits| (digits, 16));
    let end = digits.find(|letter: char| !letter.is_digit(radix)).unwrap_or(digits.len());
    let unit = if radix == 16 { "" } else { &digits[end..] };
    Some((u64::from_str_radix(&digits[..end], radix).ok()?, unit.to_owned()))
}

/// fio calculates only in parentheses, or beside one of its keywords.
fn is_arithmetic(text: &str) -> bool {
    text.starts_with('(') || text.contains('$')
}

/// A sum of products and quotients, with at most one pair of parentheses around it all.
fn evaluate(text: &str, number: &dyn Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text);
    for operators in [['+', '-'], ['*', '/']] {
        if let Some(at) = text.rfind(operators) {
            let (left, right) =
                (evaluate(&text[..at], number)?, evaluate(&text[at + 1..], number)?);
            return match &text[at..=at] {
                "+" => left.checked_add(right),
                "-" => left.checked_sub(right),
                "*" => left.checked_mul(right),
                _ => left.checked_div(right),
            };
        }
    }
    let system = |variable| u64::try_from(sysconf(variable).ok()??).ok();
    match text.trim() {
        "$ncpus" => system(SysconfVar::_NPROCESSORS_ONLN),
        "$pagesize" => system(SysconfVar::PAGE_SIZE),
        "$mb_memory" => Some(nix::sys::sysinfo::sysinfo().ok()?.ram_total() >> 20),
        other if is_arithmetic(other) => None,
        plain => number(plain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_fio_and_its_kb_base() {
        let sizes = ["4096", "4K", "4kb", "4KiB", "0x1000", "(2*2k+4/2)", "1.5g", "2*2", "$x"];
        let expected = [4096, 4096, 4096, 4000, 4096, 4098].map(Some).into_iter().chain([None; 3]);
        assert!(sizes.map(|text| integer(text, 1024)).into_iter().eq(expected));
        assert_eq!(["4k", "4KiB"].map(|text| integer(text, 1000)), [Some(4000), Some(4096)]);
        assert_eq!(integer("2*$pagesize", 1024), integer("$pagesize", 1024).map(|page| 2 * page));
    }

    #[test]
    fn times_follow_fio() {
        let microseconds = |text| time(text).unwrap().as_micros();
        let expected = [2_000_000, 1_000_000, 120_000_000, 2000, 30];
        assert_eq!(["2", "1.5s", "2m", "2msec", "30sec"].map(microseconds), expected);
    }
}
