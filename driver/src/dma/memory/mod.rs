//! Pages, before any device can reach them.

pub(crate) mod hugefile;
pub(super) mod limits;
pub(crate) mod pages;
pub(super) mod ranges;
pub(super) mod shared_page;
