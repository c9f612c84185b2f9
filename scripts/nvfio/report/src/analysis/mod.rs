//! From repeats to figures (`rows`), and from figures to conclusions.

pub(crate) mod blank;
pub(crate) mod changes;
pub(crate) mod collection;
pub(crate) mod comparison;
pub(crate) mod finding;
pub(crate) mod host;
pub(crate) mod iotlb;
pub(crate) mod judgement;
pub(crate) mod labels;
pub(crate) mod link;
pub(crate) mod mapping;
pub(crate) mod mapping_cost;
mod measurements;
pub(crate) mod metrics;
pub(crate) mod outliers;
pub(crate) mod page_size;
pub(crate) mod precision;
mod question;
pub(crate) mod remarks;
pub(crate) mod rows;
mod segments;
pub(crate) mod steady;

pub(crate) mod study;
pub(crate) mod verdict;
pub(crate) mod witness;
