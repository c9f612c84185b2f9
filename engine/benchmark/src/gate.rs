//! The exact counts against their targets, and against the baseline.

use crate::cases::{self, Case};
use crate::figures::{Figures, above_the_floor};
use crate::targets::Target;

/// Prints each target that is missed. True if there is none.
pub(crate) fn meets(targets: &[Target]) -> bool {
    for target in targets.iter().filter(|target| !target.is_met()) {
        println!("FAIL {}: {} (target {})", target.measure, target.value(), target.bound());
    }
    targets.iter().all(Target::is_met)
}

/// What the baseline keeps.
pub(crate) fn gated(figures: &Figures) -> Figures {
    let of_case = |case: Case| {
        (format!("instructions above the floor: {}", case.name), above_the_floor(figures, &case))
    };
    let as_they_are = ["doorbells: default", "doorbells: batched", "instructions: driver alone"]
        .map(|name| (name.to_owned(), (figures[name] * 1000.0).round() / 1000.0));
    cases::all().into_iter().map(of_case).chain(as_they_are).collect()
}

/// Prints each figure beside its baseline. False if one is missing, or more than noise above it.
pub(crate) fn holds(now: &Figures, baseline: &Figures) -> bool {
    let verdicts = baseline.iter().map(|(name, before)| {
        let allowance = match name.as_str() {
            "instructions: driver alone" => 8.0,
            name if name.starts_with("doorbells") => 0.01,
            _ => 40.0,
        };
        let value = now.get(name).copied().unwrap_or(f64::INFINITY);
        let is_good = value <= before + allowance;
        println!("{} {name}: {value} (baseline {before})", if is_good { "ok  " } else { "FAIL" });
        is_good
    });
    verdicts.filter(|is_good| !is_good).count() == 0 && baseline.len() == now.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_takes_noise_and_stops_fifty_instructions() {
        let with = |value| Figures::from([("instructions above the floor: vfio".into(), value)]);
        assert!(holds(&with(195.0), &with(180.0)));
        assert!(!holds(&with(230.0), &with(180.0)));
        assert!(!holds(&Figures::new(), &with(180.0)));
    }

    #[test]
    fn one_instruction_over_a_target_fails() {
        let mut figures = Figures::new();
        for case in cases::all() {
            figures.insert(format!("instructions: floor {}", case.job).trim_end().into(), 1600.0);
            figures.insert(format!("instructions: {}", case.name), 1760.0);
        }
        let rest = ["doorbells: default", "doorbells: batched", "instructions: driver alone"];
        figures.extend(rest.map(|name| (name.to_owned(), 0.1)));
        assert!(meets(&crate::targets::counts(&figures)));
        figures.insert("instructions: 128k reads".into(), 1821.0);
        assert!(!meets(&crate::targets::counts(&figures)));
    }
}
