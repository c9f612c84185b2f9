//! `nvfio report` and `nvfio compare`, on folders of known figures and on real ones.

mod browser;
mod compare;
mod damage;
mod real;
mod report;
mod study;
mod synthetic;
mod witnesses;
