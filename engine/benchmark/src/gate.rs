//! Compares the exact counts with their limits, and with the baseline.

use crate::figures::Figures;
use crate::rows::{Count, CountedCase};

/// Whether `count` is no more than noise above its baseline, and within the row's limit if that was.
fn passes(row: &CountedCase, count: f64, baseline: Option<f64>) -> bool {
    let noise = match row.count {
        // The dearer an I/O, the fewer a count is taken over.
        Count::Instructions { .. } => f64::max(40.0, 0.03 * row.limit),
        Count::Doorbells => 0.01,
    };
    baseline
        .is_some_and(|before| count <= before + noise && (count <= row.limit || before > row.limit))
}

/// Prints a line for each of `rows`, and returns those that fail.
pub(crate) fn failures<'a>(
    rows: &[&'a CountedCase],
    counts: &Figures,
    baseline: &Figures,
) -> Vec<&'a CountedCase> {
    let fails = |row: &&CountedCase| {
        let (count, before) = (counts[&row.name], baseline.get(&row.name).copied());
        let has_passed = passes(row, count, before);
        println!(
            "{} {}: {count} (at most {}, baseline {})",
            if has_passed { "ok  " } else { "FAIL" },
            row.name,
            row.limit,
            before.map_or("missing".into(), |before| before.to_string())
        );
        !has_passed
    };
    rows.iter().copied().filter(fails).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(name: &str) -> CountedCase {
        crate::rows::all().into_iter().find(|row| row.name == name).unwrap()
    }

    #[test]
    fn the_gate_takes_noise_and_stops_fifty_instructions() {
        let row = row("SGL: 4k reads");
        assert!(passes(&row, 195.0, Some(180.0)));
        assert!(!passes(&row, 230.0, Some(180.0)));
        assert!(!passes(&row, 180.0, None));
    }

    #[test]
    fn one_instruction_over_a_limit_fails() {
        let row = row("bare: 128k reads");
        assert!(passes(&row, 160.0, Some(160.0)) && !passes(&row, 161.0, Some(160.0)));
    }

    #[test]
    fn a_row_that_misses_its_limit_must_not_get_worse() {
        let row = row("bare: 128k reads");
        assert!(passes(&row, 300.0, Some(300.0)) && !passes(&row, 350.0, Some(300.0)));
    }
}
