//! `nvfio report`, `compare` and `trend`, on folders of known figures and on real ones.

mod browser;
mod compare;
mod damage;
mod many;
mod overwriting;
mod real;
mod report;
mod study;
mod synthetic;
mod witnesses;
