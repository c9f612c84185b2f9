//! Pages, before any device can reach them.

pub(super) mod limits;
pub(crate) mod pages;
pub(super) mod physical_pages;
pub(super) mod ranges;
pub(crate) mod retained;
pub(super) mod shared_page;
