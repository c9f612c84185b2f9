//! Planted changes in synthetic histories, from fixed seeds. `docs/ci.md` has the rates.

use fastrand::Rng;

use super::*;
use crate::statistics::tests::noisy;

const RULES: Rules = Rules { threshold: 0.02, figures: 48 };

/// The level in a run.
type Level<'a> = &'a dyn Fn(usize) -> f64;

/// Noise of `spread`, which is skewed towards losses, and one wild run in fifty.
fn changes(random: &mut Rng, runs: usize, spread: f64, level: Level) -> Vec<Movement> {
    let mut run = |index| {
        let skewed = noisy(random, 1.0, 0.7 * spread) + 0.7 * spread * random.f64().ln();
        let wild = if random.f64() < 0.02 { 1.0 - 0.4 * random.f64() } else { 1.0 };
        (index, 1e5 * level(index) * skewed * wild)
    };
    exact_changes(&(0..runs).map(&mut run).collect::<Vec<_>>())
}

fn exact_changes(runs: &[RunValue]) -> Vec<Movement> {
    let mut findings = Course::of(runs, Metric::Iops, &RULES).unwrap().findings;
    findings.retain(|finding| finding.kind != MovementKind::LatestRun);
    findings
}

fn percent_of(tries: usize, mut holds: impl FnMut(&mut Rng) -> bool) -> f64 {
    let mut random = Rng::with_seed(1);
    100.0 * (0..tries).filter(|_| holds(&mut random)).count() as f64 / tries as f64
}

#[test]
fn flat_noise_seldom_shows_a_change() {
    for (runs, histories) in [(6, 400), (10, 400), (30, 200), (100, 20)] {
        let alarms = percent_of(histories, |random| {
            (0..RULES.figures).any(|_| !changes(random, runs, 0.03, &|_| 1.0).is_empty())
        });
        println!("{runs} flat runs of 48 figures: a change in {alarms}% of {histories} histories");
        assert!(alarms <= 5.0);
    }
    assert_eq!(percent_of(48, |random| changes(random, 1000, 0.03, &|_| 1.0).is_empty()), 100.0);
}

#[test]
fn a_machine_that_flips_between_two_speeds_seldom_shows_one() {
    for (runs, slow_share) in [(30, 0.1), (30, 0.33), (100, 0.1), (100, 0.33)] {
        let alarms = percent_of(1000, |random| {
            let is_slow: Vec<_> = (0..runs).map(|_| random.f64() < slow_share).collect();
            !changes(random, runs, 0.01, &|run| if is_slow[run] { 0.8 } else { 1.0 }).is_empty()
        });
        println!("{runs} runs, {slow_share} of them slow: a change in {alarms}% of figures");
        assert!(alarms <= 1.0);
    }
}

#[test]
fn a_step_is_found_at_its_run() {
    for (runs, at, keeps, least) in
        [(12, 6, 0.9, 85.0), (30, 20, 0.95, 85.0), (30, 27, 0.9, 85.0), (300, 100, 0.97, 85.0)]
    {
        let level = |run| if run < at { 1.0 } else { keeps };
        let found = percent_of(if runs < 100 { 400 } else { 40 }, |random| {
            matches!(changes(random, runs, 0.01, &level)[..],
                [Movement { kind: MovementKind::Step, to, .. }] if to.0.abs_diff(at) <= 1)
        });
        println!("a step to {keeps} at run {at} of {runs}: found in {found}%");
        assert!(found >= least);
    }
}

#[test]
fn a_drift_of_one_percent_a_run_is_found() {
    for (runs, from, spread, least) in
        [(12, 0, 0.01, 70.0), (20, 0, 0.01, 90.0), (30, 0, 0.03, 90.0), (60, 40, 0.01, 90.0)]
    {
        let level = |run: usize| 0.99f64.powf(run.saturating_sub(from) as f64);
        let found = percent_of(400, |random| {
            let findings = changes(random, runs, spread, &level);
            findings.iter().any(|it| it.kind == MovementKind::Drift && it.to.1 < it.from.1)
        });
        println!("1% a run from run {from} of {runs}, noise {spread}: found in {found}%");
        assert!(found >= least);
    }
}

fn kinds(runs: usize, level: Level) -> Vec<(MovementKind, usize)> {
    let runs: Vec<_> = (0..runs).map(|run| (run, level(run))).collect();
    let course = Course::of(&runs, Metric::Instructions, &RULES).unwrap();
    course.findings.iter().map(|finding| (finding.kind, finding.to.0)).collect()
}

#[test]
fn exact_figures_show_each_step_and_small_ones_add_up() {
    assert_eq!(kinds(20, &|_| 1700.0), []);
    assert_eq!(kinds(20, &|_| 0.0), []);
    assert_eq!(kinds(20, &|run| if run == 9 { 3000.0 } else { 1700.0 }), []);
    assert_eq!(kinds(20, &|run| if run < 9 { 1700.0 } else { 1717.0 }), []);
    assert_eq!(
        kinds(20, &|run| if run < 18 { 1700.0 } else { 1800.0 }),
        [(MovementKind::LatestRun, 19)]
    );
    let bump = |run| if (400..405).contains(&run) { 1800.0 } else { 1700.0 };
    assert_eq!(kinds(1000, &bump), [(MovementKind::Step, 400), (MovementKind::Step, 405)]);
    assert_eq!(kinds(40, &|run| 1700.0 + 17.0 * (run / 10) as f64), [(MovementKind::Drift, 30)]);
    assert_eq!(kinds(8, &|run| 1700.0 * 1.01f64.powf(run as f64)), [(MovementKind::Drift, 7)]);
}
