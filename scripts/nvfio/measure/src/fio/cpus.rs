//! Which CPUs the jobs run on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// CPUs in order of preference, written like `2-5,8`.
#[derive(Clone, Debug, PartialEq)]
pub struct CpuList(pub Vec<usize>);

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last && last < CpuSet::count()).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.trim().split(',').map(range).collect();
        Ok(Self(ranges.context("write CPUs like 2-5,8")?.into_iter().flatten().collect()))
    }
}

pub(crate) fn join<'a>(cpus: impl IntoIterator<Item = &'a usize>) -> String {
    let cpus: BTreeSet<_> = cpus.into_iter().collect();
    cpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

impl CpuList {
    /// The CPUs for a drive's jobs: those `pinned` by the user, or else ours that are `local` to it.
    pub fn choose(pinned: Option<&Self>, local: Option<Self>) -> Result<Self> {
        let affinity = sched_getaffinity(Pid::from_raw(0))?;
        let is_ours = |cpu: &usize| affinity.is_set(*cpu).unwrap_or(false);
        let ours: Vec<_> = (0..CpuSet::count()).filter(is_ours).collect();
        if let Some(pinned) = pinned {
            ensure!(pinned.0.iter().all(is_ours), "--pin: the CPUs here are {}", join(&ours));
            return Ok(pinned.clone());
        }
        let near: Vec<_> = local.into_iter().flat_map(|local| local.0).filter(is_ours).collect();
        let mut cpus = if near.is_empty() { ours } else { near };
        // Whole cores come first, and the one that takes most interrupts last among them.
        cpus.sort_by_cached_key(|&cpu| {
            let core = first_thread_of_core(cpu).unwrap_or(cpu);
            (core != cpu, core == 0, cpu)
        });
        Ok(Self(cpus))
    }
}

fn first_thread_of_core(cpu: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    fs::read_to_string(path).ok()?.parse::<CpuList>().ok()?.0.first().copied()
}

/// How many threads each CPU has, among jobs that run together.
#[derive(Default)]
pub(crate) struct CpuLoad(BTreeMap<usize, u32>);

impl FromIterator<usize> for CpuLoad {
    /// From the CPU of each thread.
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut occupancy = Self::default();
        cpus.into_iter().for_each(|cpu| *occupancy.0.entry(cpu).or_default() += 1);
        occupancy
    }
}

impl CpuLoad {
    /// Puts a thread on the least busy of `cpus`, and tells whether it has that one to itself.
    pub(crate) fn take(&mut self, cpus: &CpuList) -> (usize, bool) {
        let threads = |cpu: &&usize| self.0.get(cpu).copied().unwrap_or(0);
        let cpu = *cpus.0.iter().min_by_key(threads).expect("a list has a CPU");
        let threads = self.0.entry(cpu).or_default();
        *threads += 1;
        (cpu, *threads == 1)
    }
}
