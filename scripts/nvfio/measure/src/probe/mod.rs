//! The IOTLB probe, which `nvfio iotlb` and the study share.
//!
//! One page is mapped at many addresses. Of each pair of I/Os, one goes through the next of N
//! addresses and the other always through the first. They differ in nothing else, and come in a
//! random order, so drift and a busy machine drop out of their difference.

mod pairs;
mod search;

pub(crate) use search::{FEWEST_PAGES, MOST_PAGES, ProbeGoal, ProbeTurn, largest_span};
