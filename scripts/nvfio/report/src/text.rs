//! Numbers for people, and names made harmless.

use nvfio_driver::units::Size;

use crate::statistics::Estimate;

/// A way to write a number.
pub(crate) type NumberFormat = fn(f64) -> String;

/// Three significant digits, or all before the point.
pub(crate) fn digits(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().take_while(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

/// Without zeros at the end of the fraction.
pub(crate) fn trimmed(number: &str) -> String {
    let (figure, unit) =
        number.split_at(number.rfind(|c: char| c.is_ascii_digit()).map_or(0, |n| n + 1));
    let figure = if figure.contains('.') { figure.trim_end_matches('0') } else { figure };
    format!("{}{unit}", figure.trim_end_matches('.'))
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    format!("{}{}", digits(value), units[unit])
}

pub(crate) fn count(value: f64) -> String {
    scaled(value, 1000.0, &["", "k", "M", "G"])
}

pub(crate) fn time(ns: f64) -> String {
    scaled(ns, 1000.0, &[" ns", " µs", " ms", " s"])
}

pub(crate) fn memory(bytes: f64) -> String {
    trimmed(&scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]))
}

/// A drive's size in the decimal units that drives are sold in: `3.84 TB`.
pub fn capacity(bytes: u64) -> String {
    scaled(bytes as f64, 1000.0, &[" B", " kB", " MB", " GB", " TB", " PB"])
}

pub(crate) fn exposure(ns: f64) -> String {
    match ns {
        0.0 => "none".into(),
        f64::INFINITY => "whole run".into(),
        _ => time(ns),
    }
}

pub(crate) fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, 1000.0, &[" B/s", " kB/s", " MB/s", " GB/s"])
}

/// As an option would give it: `4k`.
pub(crate) fn size(bytes: u64) -> String {
    Size(bytes).to_string()
}

pub(crate) fn share(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

/// With the digits that it has: `2.5%`.
pub(crate) fn percent(fraction: f64) -> String {
    format!("{}%", trimmed(&digits(fraction * 100.0)))
}

/// A ratio as a gain or loss: `-3.1%`.
pub(crate) fn change(ratio: f64) -> String {
    let percent = (ratio - 1.0) * 100.0;
    let decimals = usize::from(percent.abs() < 99.95);
    if percent.abs() < 0.05 { "0%".into() } else { format!("{percent:+.decimals$}%") }
}

pub(crate) fn factor(ratio: f64) -> String {
    format!("{}×", digits(ratio))
}

/// With few repeats an interval can be vast, and its digits would say nothing.
pub(crate) fn interval(estimate: Estimate, format: NumberFormat) -> Option<String> {
    let (low, high) = estimate.interval?;
    let is_vast = high > 100.0 * estimate.value;
    Some(format!("{} to {}", format(low), if is_vast { "any gain".into() } else { format(high) }))
}

/// `1 cell`, `2 cells`.
pub(crate) fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b and c`.
pub(crate) fn listed(items: impl IntoIterator<Item = String>) -> String {
    match &items.into_iter().collect::<Vec<_>>()[..] {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        one => one.concat(),
    }
}

/// On one line, with nothing that a terminal would obey.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' => " ".into(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(shown).collect()
}

/// With nothing that Markdown would take for markup, a link or a table's edge.
pub(crate) fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for c in printable(text).chars() {
        let markup = match c {
            // After a letter it cannot open an emphasis, and io_uring stays readable.
            '_' => !previous.is_alphanumeric(),
            '/' => previous == ':',
            '.' => escaped.ends_with("www"),
            _ => r"\`*[]<>|~&#$@".contains(c),
        };
        escaped.extend(markup.then_some('\\').into_iter().chain([c]));
        previous = c;
    }
    escaped
}

/// With an apostrophe in front where a spreadsheet would see a formula.
pub(crate) fn spreadsheet(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// A command that a shell would split into these words again.
pub(crate) fn shell(words: &[String]) -> String {
    // shlex quotes commas too, which would make every list of a sweep harder to read.
    let plain = |c: char| c.is_ascii_alphanumeric() || ",=-_./:".contains(c);
    let quote = |word: &String| {
        let word = printable(word);
        match shlex::try_quote(&word) {
            Ok(quoted) if word.is_empty() || !word.chars().all(plain) => quoted.into_owned(),
            _ => word,
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_units() {
        assert_eq!([999.4, 999.6, 44_321.0, 1.5e6].map(count), ["999", "1.00k", "44.3k", "1.50M"]);
        assert_eq!([250.0, 99_960.0, 2e9].map(time), ["250 ns", "100 µs", "2.00 s"]);
        assert_eq!([4096.0, 1_572_864.0, 102_400.0].map(memory), ["4 KiB", "1.5 MiB", "100 KiB"]);
        assert_eq!([0.969, 2.5].map(change), ["-3.1%", "+150%"]);
    }

    #[test]
    fn names_stay_text() {
        assert_eq!(printable("a\x1b[2J\nb"), r"a\u{1b}[2J b");
        assert_eq!(
            markdown("io_uring _a_ |<b>[x](http://y)"),
            r"io_uring \_a_ \|\<b\>\[x\](http:\//y)"
        );
        assert_eq!(spreadsheet(" =1+1"), "' =1+1");
        let words = ["nvfio", "--modes=a,b", "$(reboot) it's", ""].map(String::from);
        assert_eq!(shlex::split(&shell(&words)).unwrap(), words);
        assert!(shell(&words).starts_with("nvfio --modes=a,b "));
    }
}
