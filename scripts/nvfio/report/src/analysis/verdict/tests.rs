//! The verdict's error rates, on synthetic grids from fixed seeds. `docs/ci.md` has their table.

use fastrand::Rng;

use super::*;
use crate::analysis::judgement::Thresholds;
use crate::statistics::tests::noisy;

const CELLS: usize = 24;
const GRIDS: usize = 1000;
const RULES: Rules = Rules { threshold: 0.05, figures: 2 * CELLS };

/// Log-normal noise, which is three times as wide in the tail latency as in the IOPS. A wild
/// repeat loses up to half of its IOPS, or has up to five times the latency.
#[derive(Clone, Copy)]
struct Noise {
    name: &'static str,
    spread: f64,
    wild_share: f64,
    /// Of the repeats that find the machine at a second speed, a fifth lower.
    slow_share: f64,
}

const QUIET: Noise = Noise { name: "quiet", spread: 0.005, wild_share: 0.0, slow_share: 0.0 };
const USUAL: Noise = Noise { name: "usual", spread: 0.02, wild_share: 1.0 / 30.0, slow_share: 0.0 };
const ROUGH: Noise = Noise { name: "rough", spread: 0.06, wild_share: 0.1, slow_share: 0.0 };
const TWO_SPEEDS: Noise = Noise { name: "two speeds", slow_share: 1.0 / 3.0, ..USUAL };

/// How many times worse one repeat is than the base.
type Loss = fn(&mut Rng) -> f64;
const NONE: Loss = |_| 1.0;

impl Noise {
    fn draw(self, random: &mut Rng, metric: Metric, repeats: usize, loss: Loss) -> Reading {
        let (spread, wildest) =
            if metric == Metric::Iops { (self.spread, 2f64) } else { (3.0 * self.spread, 5.0) };
        let mut repeat = || {
            let wild =
                if random.f64() < self.wild_share { wildest.powf(random.f64()) } else { 1.0 };
            let slow = if random.f64() < self.slow_share { 1.25 } else { 1.0 };
            let factor = (noisy(random, 1.0, spread) - 1.0).exp() * wild * slow * loss(random);
            1e5 * factor.powf(metric.sign())
        };
        Reading::Sampled((0..repeats).map(|_| repeat()).collect())
    }

    fn judge(self, random: &mut Rng, metric: Metric, repeats: [usize; 2], loss: Loss) -> Change {
        let base = self.draw(random, metric, repeats[0], NONE);
        RULES.judge(metric, Some(&base), Some(&self.draw(random, metric, repeats[1], loss)))
    }

    /// The percentages of figures that are not worse, undecided and worse.
    fn verdicts(self, metric: Metric, repeats: usize, loss: Loss) -> [f64; 3] {
        let (mut random, mut shares) = (Rng::with_seed(2), [0.0; 3]);
        for _ in 0..1000 {
            shares[self.judge(&mut random, metric, [repeats; 2], loss).verdict as usize] += 1.0;
        }
        shares.map(|count| count / 10.0)
    }
}

fn judge(metric: Metric, base: &[f64], new: &[f64]) -> Change {
    let [base, new] = [base, new].map(|it| Reading::Sampled(it.iter().copied().collect()));
    RULES.judge(metric, Some(&base), Some(&new))
}

#[test]
fn at_most_one_unchanged_grid_in_twenty_raises_an_alarm() {
    for noise in [QUIET, USUAL, ROUGH, TWO_SPEEDS] {
        for repeats in [[3, 3], [5, 5], [10, 10], [3, 12], [12, 3]] {
            let mut random = Rng::with_seed(1);
            let mut raises_alarm = |metric| {
                let [base, new] = repeats
                    .map(|repeats| noise.draw(&mut random, metric, repeats, NONE))
                    .map(|reading| match reading {
                        Reading::Sampled(sample) => Logs::of(&sample, metric.sign()),
                        _ => unreachable!(),
                    });
                // The same as a verdict of worse, without the slow search for the repeats needed.
                RULES.tests_show_loss(RULES.limit(metric), &base, &new)
                    || RULES.every_repeat_shows_loss(metric, &base, &new)
            };
            let figures = [Metric::Iops, Metric::TAIL].repeat(CELLS);
            let alarms = (0..GRIDS).filter(|_| figures.iter().any(|&it| raises_alarm(it))).count();
            let percent = 100.0 * alarms as f64 / GRIDS as f64;
            println!("{} noise, {repeats:?} repeats: {percent:.1}% false alarms", noise.name);
            // Three repeats are all at one speed too often for any test to allow for.
            assert!(percent <= 5.0 || noise.slow_share > 0.0 && repeats == [3, 3]);
        }
    }
}

#[test]
fn with_the_default_metrics_and_usual_noise_nine_unchanged_grids_in_ten_pass() {
    let metrics =
        ["iops", "p50", "p99", "p99.9", "cpu"].map(|name| name.parse::<Metric>().unwrap());
    let figures = [&metrics[..], &[Metric::TotalCpu]].concat().repeat(CELLS);
    let mut random = Rng::with_seed(5);
    let mut passes = |&metric: &Metric| {
        let threshold = Thresholds { all: None, latency: None }.of(metric, false, false);
        let [base, new] = [(); 2].map(|()| USUAL.draw(&mut random, metric, 5, NONE));
        let [from, to] = estimates(Some(&base), Some(&new)).map(Option::unwrap);
        let loss = (to / from - 1.0) * metric.sign();
        // Only these can fail, and the search for the repeats needed is slow.
        let rules = Rules { threshold, figures: figures.len() };
        let is_suspect = loss > threshold / 2.0;
        !is_suspect
            || match rules.judge(metric, Some(&base), Some(&new)).verdict {
                Verdict::NotWorse => true,
                Verdict::Undecided => loss <= threshold,
                Verdict::Worse => false,
            }
    };
    let passed = (0..GRIDS).filter(|_| figures.iter().all(&mut passes)).count();
    println!("{passed} of {GRIDS} unchanged grids pass");
    assert!(passed * 10 >= GRIDS * 9, "{passed}");
}

#[test]
fn a_loss_is_seldom_passed_and_a_large_one_never() {
    let cases: [(_, _, Loss); 6] = [
        ("no change", Metric::Iops, NONE),
        ("no change", Metric::TAIL, NONE),
        ("loses 6%", Metric::Iops, |_| 1.0 / 0.94),
        ("loses 15%", Metric::Iops, |_| 1.0 / 0.85),
        ("loses 33% to 90%", Metric::Iops, |random| 1.0 / (2.0 / 3.0 - 0.567 * random.f64())),
        ("2 to 8 times", Metric::TAIL, |random| 2.0 + 6.0 * random.f64()),
    ];
    for (case, metric, loss) in cases {
        for (noise, repeats) in [(QUIET, 5), (USUAL, 5), (ROUGH, 5), (USUAL, 20)] {
            let shares @ [passed, _, caught] = noise.verdicts(metric, repeats, loss);
            println!(
                "{}: {case}, {} noise, {repeats} repeats: {shares:?}",
                metric.name(),
                noise.name
            );
            match case {
                "no change" => assert!(noise.name != "quiet" || passed >= 99.0),
                "loses 33% to 90%" => assert!(passed == 0.0 && caught >= 99.0),
                "2 to 8 times" => assert!(passed == 0.0 && caught >= 85.0),
                _ => assert!(passed <= 5.0),
            }
        }
    }
}

#[test]
fn a_third_less_in_every_repeat_is_always_worse_whatever_the_spread_and_the_grid() {
    let mut random = Rng::with_seed(3);
    for (figures, repeats) in [(48, 5), (1, 3), (50_000, 5), (48, 9)].repeat(1000) {
        let spread = random.f64();
        let base: Sample = (0..repeats).map(|_| noisy(&mut random, 1.0, spread).exp()).collect();
        let mut lose = |level: f64| level * 2.0 / 3.0 * (1.0 - random.f64().powi(4));
        let of_each: Sample = base.values().iter().map(|&level| lose(level)).collect();
        let of_median: Sample = (0..repeats).map(|_| lose(base.median())).collect();
        for new in [of_each, of_median] {
            let [base, new] = [base.clone(), new].map(Reading::Sampled);
            let change = Rules { figures, ..RULES }.judge(Metric::Iops, Some(&base), Some(&new));
            assert_eq!(change.verdict, Verdict::Worse, "{base:?} {new:?}");
        }
    }
}

#[test]
fn the_advised_repeats_mostly_settle_it() {
    let (mut random, mut advised, mut settled) = (Rng::with_seed(4), 0, 0);
    while advised < 300 {
        let first = USUAL.judge(&mut random, Metric::TAIL, [5, 5], NONE);
        if let Some(Note::NeedsRepeats(repeats)) = first.note {
            let again = USUAL.judge(&mut random, Metric::TAIL, [repeats; 2], NONE);
            advised += 1;
            settled += usize::from(again.verdict != Verdict::Undecided);
        }
    }
    println!("the advised repeats settled {settled} of {advised}");
    assert!(settled * 2 > advised);
}

#[test]
fn the_interval_is_welchs_on_the_logarithms() {
    // The logarithms are 0, 1, 2 and 2, 3, 4: an error of √⅔, and t(4) is 2.132 at 5%.
    let exp = |logs: [f64; 3]| logs.map(f64::exp);
    let change = judge(Metric::TAIL, &exp([0.0, 1.0, 2.0]), &exp([2.0, 3.0, 4.0]));
    let (low, high) = change.ratio.unwrap().map(f64::ln).interval.unwrap();
    assert!((low - 0.259).abs() < 0.001 && (high - 3.741).abs() < 0.001, "{low} {high}");
}

#[test]
fn one_repeat_no_spread_zeros_and_a_wild_repeat_are_handled() {
    let steady = [100.0, 101.0, 99.0, 100.5, 99.5];
    for (base, new, verdict) in [
        (&[9.0][..], &[5.0, 5.0][..], Verdict::Undecided),
        (&[5.0, 5.0], &[5.0, 5.0, 5.0], Verdict::NotWorse),
        (&[6.0, 6.0], &[5.0, 5.0], Verdict::Worse),
        (&[6.0, 6.0], &[0.0, 0.0], Verdict::Worse),
        (&[0.0, 0.0], &[6.0, 6.0], Verdict::NotWorse),
        (&steady, &[100.0, 101.0, 50.0, 100.5, 99.5], Verdict::NotWorse),
        (&steady, &[100.0, 50.0, 50.0, 100.5, 99.5], Verdict::Undecided),
        (&steady, &[90.0, 20.0, 88.0, 50.0, 70.0], Verdict::Worse),
    ] {
        assert_eq!(judge(Metric::Iops, base, new).verdict, verdict, "{base:?} {new:?}");
    }
}

#[test]
fn ranks_show_a_loss_that_a_wild_repeat_hides_from_the_means() {
    let mut base: Vec<_> = (0..12).map(|repeat| 100.0 + f64::from(repeat) / 10.0).collect();
    let new: Vec<_> = base.iter().map(|iops| iops * 0.9).collect();
    base[0] = 20.0;
    let change = judge(Metric::Iops, &base, &new);
    assert_eq!((change.verdict, change.note), (Verdict::Worse, None));
}

#[test]
fn exact_figures_need_no_test_but_must_move_enough() {
    let rules = Rules { threshold: 0.02, figures: 0 };
    for (metric, base, new, verdict) in [
        (Metric::Instructions, 1700.0, 1717.0, Verdict::NotWorse),
        (Metric::Instructions, 1700.0, 1750.0, Verdict::Worse),
        (Metric::Instructions, 1750.0, 1700.0, Verdict::NotWorse),
        (Metric::IotlbMisses, 0.001, 0.004, Verdict::NotWorse),
        (Metric::IotlbMisses, 0.0, 1.0, Verdict::Worse),
        (Metric::Doorbells, 0.931, 0.952, Verdict::NotWorse),
        (Metric::Doorbells, 1.03, 2.0, Verdict::Worse),
        (Metric::Errors, 0.0, 0.001, Verdict::Worse),
        (Metric::MeanExposure, 1e6, f64::INFINITY, Verdict::Worse),
        (Metric::MeanExposure, f64::INFINITY, 1e6, Verdict::NotWorse),
    ] {
        let change = rules.judge(metric, Some(&Reading::Exact(base)), Some(&Reading::Exact(new)));
        assert_eq!(change.verdict, verdict, "{metric:?} {base} {new}");
    }
}
