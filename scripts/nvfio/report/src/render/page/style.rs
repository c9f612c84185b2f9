//! How a variant looks, the same in every chart of a report.
//!
//! The mode has a colour and also a shape, and variants of one mode differ in their dashes and
//! fill, so nothing rests on colour alone.

use std::collections::BTreeSet;

use plotters::style::RGBColor;

use crate::analysis::labels::Variant;
use crate::format::cell::Mode;

const SQUARE: &[(i32, i32)] = &[(-4, -4), (4, -4), (4, 4), (-4, 4)];
const DASHES: [&str; 8] = ["none", "7 4", "2 3", "10 3 2 3", "14 5", "2 7", "10 3 2 3 2 3", "5 9"];

#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) colour: RGBColor,
    /// The marker's corners, in pixels from its middle.
    pub(super) outline: &'static [(i32, i32)],
    pub(super) hollow: bool,
    /// As SVG's `stroke-dasharray`.
    pub(super) dashes: &'static str,
}

impl Style {
    /// For a chart's only line, where that is of no variant.
    pub(super) const PLAIN: Self =
        Self { colour: RGBColor(60, 66, 74), outline: SQUARE, hollow: false, dashes: DASHES[0] };
}

pub(super) struct Palette(BTreeSet<Variant>);

impl Palette {
    pub(super) fn new(variants: impl Iterator<Item = Variant>) -> Self {
        Self(variants.collect())
    }

    pub(super) fn style(&self, variant: &Variant) -> Style {
        // 2 MiB pages come first, since most modes have them: their lines are solid.
        let order = |variant: &'_ Variant| (variant.page_size != Some(2 << 20), variant.clone());
        let earlier = self
            .0
            .iter()
            .filter(|other| other.mode == variant.mode && order(other) < order(variant));
        let rank = earlier.count();
        let (colour, outline) = look(variant.mode);
        Style { colour, outline, hollow: rank % 2 == 1, dashes: DASHES[rank % DASHES.len()] }
    }
}

/// The colours are from Okabe and Ito's palette for colour-blind readers.
fn look(mode: Mode) -> (RGBColor, &'static [(i32, i32)]) {
    const ROUND: &[(i32, i32)] =
        &[(-2, -4), (2, -4), (4, -2), (4, 2), (2, 4), (-2, 4), (-4, 2), (-4, -2)];
    const DIAMOND: &[(i32, i32)] = &[(0, -5), (5, 0), (0, 5), (-5, 0)];
    const UP: &[(i32, i32)] = &[(0, -5), (5, 4), (-5, 4)];
    const DOWN: &[(i32, i32)] = &[(0, 5), (5, -4), (-5, -4)];
    const RIGHT: &[(i32, i32)] = &[(5, 0), (-4, 5), (-4, -5)];
    const LEFT: &[(i32, i32)] = &[(-5, 0), (4, 5), (4, -5)];
    match mode {
        Mode::Phys => (RGBColor(0, 0, 0), SQUARE),
        Mode::Vfio => (RGBColor(0, 114, 178), ROUND),
        Mode::Iommufd => (RGBColor(213, 94, 0), DIAMOND),
        Mode::Sim => (RGBColor(86, 180, 233), LEFT),
        Mode::IoUring => (RGBColor(0, 158, 115), UP),
        Mode::IoUringPoll => (RGBColor(204, 121, 167), DOWN),
        Mode::IoUringCmd => (RGBColor(230, 159, 0), RIGHT),
        Mode::Libaio => (RGBColor(120, 94, 240), LEFT),
    }
}
