//! The error rates of paired comparisons, on a made-up machine that is hard on them.

use super::*;
use crate::statistics::Sample;
use crate::statistics::tests::noisy;

const TRIALS: usize = 2000;
const MOST_ROUNDS: usize = 1000;

/// It drifts, now and then turns a fifth slower for a while, and has one wild run in thirty.
struct Machine {
    random: fastrand::Rng,
    level: f64,
    is_slow: bool,
    rates: [Measurements; 2],
}

impl Machine {
    fn new(seed: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        Self { level: 1e5, is_slow: random.bool(), random, rates: Default::default() }
    }

    /// Runs a set-up that keeps `truth` of its base's rate, and that base, up to `rounds`.
    fn run_to(&mut self, rounds: usize, truth: f64) -> Ratios {
        for round in self.rates[0].by_round.len()..rounds {
            let first = self.random.usize(..2);
            for side in [first, 1 - first] {
                self.level = noisy(&mut self.random, self.level * 0.999, 0.003);
                self.is_slow ^= self.random.u32(..20) == 0;
                let speed = if self.is_slow { 0.8 } else { 1.0 };
                let wild = if self.random.u32(..30) == 0 { 0.3 } else { 1.0 };
                let rate = self.level * speed * wild * [truth, 1.0][side];
                self.rates[side].by_round.insert(round, noisy(&mut self.random, rate, 0.02));
            }
        }
        self.rates[0].over(&self.rates[1]).unwrap()
    }

    /// The effect at the first look at which it `is_enough`.
    fn until(&mut self, truth: f64, criteria: Criteria, is_enough: fn(&Effect) -> bool) -> Effect {
        let mut rounds = 0;
        loop {
            rounds = next_look(rounds);
            let effect = self.run_to(rounds, truth).effect(criteria);
            if is_enough(&effect) || rounds > MOST_ROUNDS {
                return effect;
            }
        }
    }
}

fn share(holds: impl Fn(&mut Machine) -> bool) -> f64 {
    (0..TRIALS).filter(|&seed| holds(&mut Machine::new(seed))).count() as f64 / TRIALS as f64
}

fn covers(effect: Effect, truth: f64) -> bool {
    effect.ratio.interval.is_some_and(|(low, high)| (low..=high).contains(&truth))
}

#[test]
fn intervals_cover_the_truth_after_any_number_of_rounds() {
    for rounds in [2, 3, 4, 5, 8, 10, 15, 40] {
        let criteria = Criteria::new(1, None, false);
        let covered = share(|machine| covers(machine.run_to(rounds, 0.9).effect(criteria), 0.9));
        println!("{rounds} rounds: {covered} covered");
        assert!((0.93..0.99).contains(&covered), "{rounds} rounds: {covered}");
    }
}

#[test]
fn intervals_cover_the_truth_when_the_precision_ends_the_run() {
    let criteria = Criteria::new(1, Some(0.03), true);
    let covered = share(|it| covers(it.until(0.9, criteria, |so_far| so_far.is_within(0.03)), 0.9));
    println!("with a precision of 3%: {covered} covered");
    assert!(covered >= 0.93, "{covered}");
}

#[test]
fn stopping_at_the_first_finding_makes_no_more_false_ones() {
    let false_findings = |stops_early| {
        // With no margin, any interval that leaves out the truth is a finding.
        let criteria = Criteria { margin: 0.0, ..Criteria::new(1, None, stops_early) };
        let is_over = |effect: &Effect| effect.outcome() == Outcome::Differs || effect.rounds > 200;
        share(|machine| machine.until(1.0, criteria, is_over).outcome() == Outcome::Differs)
    };
    let (corrected, uncorrected) = (false_findings(true), false_findings(false));
    println!("false findings: {corrected}, and without the correction {uncorrected}");
    assert!(corrected <= 0.05 && uncorrected > 0.1, "{corrected} {uncorrected}");
}

#[test]
fn a_small_difference_is_found_in_fewer_rounds_than_by_unpaired_means() {
    let rounds_needed = |truth, finds: fn(&Machine, Ratios) -> bool| {
        let is_enough = |&rounds: &usize| {
            let found = (0..300).map(Machine::new).map(|mut machine| {
                let ratios = machine.run_to(rounds, truth);
                usize::from(finds(&machine, ratios))
            });
            found.sum::<usize>() >= 200
        };
        let looks = std::iter::successors(Some(FIRST_LOOK), |&rounds| Some(next_look(rounds)));
        looks.take_while(|&rounds| rounds <= MOST_ROUNDS).find(is_enough)
    };
    let paired =
        rounds_needed(0.97, |_, ratios| ratios.effect(Criteria::new(1, None, false)).is_loss());
    // As release 3184f3f did it.
    let by_means = |machine: &Machine, _| {
        let sample = |rates: &Measurements| rates.by_round.values().copied().collect::<Sample>();
        let [own, base] = [0, 1].map(|cell| sample(&machine.rates[cell]).uncertain_mean());
        own.value < base.value && own.minus(base).p_value().unwrap() < RISK
    };
    let unpaired = rounds_needed(0.97, by_means);
    assert!(rounds_needed(0.8, by_means).is_some(), "the means do show a large difference");
    println!("rounds to find 3% two times in three: {paired:?} paired, {unpaired:?} unpaired");
    assert!(paired.unwrap() * 4 < unpaired.unwrap_or(MOST_ROUNDS), "{paired:?} {unpaired:?}");
}

fn effect_of(ratios: &[f64], resolution: f64) -> Effect {
    let logs = ratios.iter().map(|ratio| [ratio.ln(), 0.0]).enumerate().collect();
    Ratios { logs, resolution }.effect(Criteria::new(1, None, false))
}

#[test]
fn one_wild_run_neither_makes_nor_hides_a_difference() {
    let hidden = effect_of(&[0.9, 0.905, 9.0, 0.895, 0.9], 0.0);
    assert!(hidden.is_loss() && (hidden.ratio.value - 0.9).abs() < 0.005, "{hidden:?}");
    assert_eq!(effect_of(&[1.0, 1.002, 0.1, 0.998, 1.0], 0.0).outcome(), Outcome::Alike);
    let few = effect_of(&[1.0, 0.1, 1.01], 0.0);
    assert_eq!((few.outcome(), few.ratio.value), (Outcome::Unknown, 1.0));
    assert!(few.ratio.interval.unwrap().0 > 0.0);
}

#[test]
fn what_cannot_be_told_says_what_it_would_take() {
    let unsure = effect_of(&[0.9, 1.1, 0.95, 1.05, 1.0], 0.0);
    assert_eq!(unsure.outcome(), Outcome::Unknown);
    assert!((12..=40).contains(&unsure.rounds_needed().unwrap()), "{:?}", unsure.rounds_needed());
    let once = effect_of(&[0.5], 0.0);
    assert_eq!((once.outcome(), once.rounds_needed()), (Outcome::Unknown, Some(FIRST_LOOK)));
    let rounded = effect_of(&[1.0; 20], 0.05);
    assert_eq!((rounded.outcome(), rounded.rounds_needed()), (Outcome::Unknown, None));
}
