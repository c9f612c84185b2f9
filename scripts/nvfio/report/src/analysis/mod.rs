//! From repeats to figures (`rows`), and from figures to conclusions.

pub(crate) mod blank;
pub(crate) mod changes;
pub(crate) mod collection;
pub(crate) mod comparison;
pub(crate) mod host;
pub(crate) mod judgement;
pub(crate) mod labels;
pub(crate) mod link;
pub(crate) mod mapping;
pub(crate) mod metrics;
pub(crate) mod outliers;
pub(crate) mod precision;
mod question;
pub(crate) mod remarks;
pub(crate) mod rows;
mod segments;
pub(crate) mod steady;
pub(crate) mod step;
pub(crate) mod study;
pub(crate) mod verdict;
pub(crate) mod witness;
