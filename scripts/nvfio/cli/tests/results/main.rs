//! `nvfio report`, `compare` and `trend`, on folders of known figures and on real ones.

mod browser;
mod compare;
mod damage;
mod many;
mod metrics;
mod overwriting;
mod real;
mod recommendation;
mod report;
mod study;
mod synthetic;
mod witnesses;
