//! Drawing a chart as SVG.
//!
//! Each series is a layer of its own, which gives it a tooltip and lets SVG do its dashes.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;
use super::label::{self, FONT};
use super::style::Style;
use crate::statistics::Estimate;

pub(super) const WIDTH: u32 = 540;
pub(super) const HEIGHT: u32 = 320;
/// Anything less is printed as zero.
const LEAST_DRAWN: f64 = 0.005;
const ROW_HEIGHT: usize = 22;
pub(super) const INK: RGBColor = RGBColor(60, 66, 74);
pub(super) const GRID: RGBColor = RGBColor(228, 231, 235);

type Pixel = (i32, i32);
pub(super) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) struct Point {
    pub(super) x: Estimate,
    pub(super) y: Estimate,
    /// Written beside it.
    pub(super) label: Option<String>,
}

pub(super) struct Series {
    pub(super) name: String,
    pub(super) style: Style,
    pub(super) points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Lines,
    /// Lines of many points, of which few get a marker.
    Traces,
    Scatter,
    /// A row for each series, with a bar from zero.
    Bars,
}

pub(super) struct Plot {
    pub(super) kind: Kind,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) series: Vec<Series>,
}

impl Plot {
    /// Its markup, and its height.
    pub(super) fn draw(&self) -> Result<(String, u32)> {
        let height = match self.kind {
            Kind::Bars => u32::try_from(ROW_HEIGHT * self.series.len() + 62)?,
            _ => HEIGHT,
        };
        let size = (WIDTH, height);

        let mut layers = String::new();
        let axes = layer(size, |canvas| {
            let mut chart = ChartBuilder::on(canvas)
                .margin(8)
                .margin_right(24)
                .x_label_area_size(44)
                .y_label_area_size(self.y.width())
                .build_cartesian_2d(self.x.clone(), self.y.clone())?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(&self.x.title)
                .y_desc(&self.y.title)
                .label_style(FONT.into_font().color(&INK));
            if self.kind == Kind::Bars {
                mesh.disable_y_mesh();
            }
            mesh.bold_line_style(GRID).axis_style(INK.mix(0.5)).set_all_tick_mark_size(4).draw()?;

            let place = |x: f64, y: f64| chart.backend_coord(&(x, y));
            // Lines are set a little apart, so that one's whiskers do not hide another's.
            let whiskers =
                self.series.iter().flat_map(|s| &s.points).any(|p| p.y.interval.is_some());
            let apart = if self.kind == Kind::Lines && whiskers { 3 } else { 0 };
            for (rank, series) in (-i32::try_from(self.series.len() / 2)?..).zip(&self.series) {
                let shifted = |x, y| (place(x, y).0 + rank * apart, place(x, y).1);
                layers += &self.series_layer(series, size, &shifted)?;
            }
            self.draw_labels(canvas, &place)
        })?;
        Ok((axes + &layers, height))
    }

    /// Whether any of its values is other than zero.
    pub(super) fn shows_anything(&self) -> bool {
        let value =
            |point: &Point| if self.kind == Kind::Bars { point.x.value } else { point.y.value };
        self.series
            .iter()
            .flat_map(|series| &series.points)
            .any(|point| value(point).abs() >= LEAST_DRAWN)
    }

    fn series_layer(
        &self,
        series: &Series,
        size: (u32, u32),
        place: &dyn Fn(f64, f64) -> Pixel,
    ) -> Result<String> {
        let Series { name, style, points } = series;
        let pixels: Vec<_> =
            points.iter().map(|point| place(point.x.value, point.y.value)).collect();
        let line = match self.kind {
            Kind::Lines | Kind::Traces => dashed_line(size, style, &pixels)?,
            Kind::Scatter | Kind::Bars => String::new(),
        };
        let marks = layer(size, |canvas| {
            let every = if self.kind == Kind::Traces { points.len().div_ceil(6) } else { 1 };
            for (Point { x, y, .. }, &pixel) in points.iter().zip(&pixels).step_by(every.max(1)) {
                if self.kind == Kind::Bars {
                    let corners = [(place(0.0, y.value).0, pixel.1 - 7), (pixel.0, pixel.1 + 7)];
                    canvas.draw(&Rectangle::new(corners, style.colour.mix(0.25).filled()))?;
                }
                let across =
                    x.interval.map(|(low, high)| [place(low, y.value), place(high, y.value)]);
                let upright =
                    y.interval.map(|(low, high)| [place(x.value, low), place(x.value, high)]);
                for whisker in across.into_iter().chain(upright) {
                    canvas.draw(&PathElement::new(whisker, style.colour.mix(0.7)))?;
                }
                draw_marker(canvas, style, pixel)?;
            }
            Ok(())
        })?;
        let name = minijinja::HtmlEscape(name);
        Ok(format!(r#"<g class="series"><title>{name}</title>{line}{marks}</g>"#))
    }

    /// Each label goes beside its point, at the nearest place that is clear of other points and labels.
    fn draw_labels(&self, canvas: &Canvas, place: &dyn Fn(f64, f64) -> Pixel) -> Result<()> {
        let points = self.series.iter().flat_map(|series| &series.points);
        let mut labels: Vec<_> = points
            .filter_map(|point| Some((place(point.x.value, point.y.value), point.label.as_ref()?)))
            .collect();
        labels.sort_by_key(|((_, y), _)| *y);
        let mut taken: Vec<_> = labels.iter().map(|((x, y), _)| (x - 5..x + 5, *y)).collect();
        for ((x, y), label) in labels {
            let width = label::width(label);
            let right = (x + 9..x + 9 + width, HPos::Left);
            let left = (x - 9 - width..x - 9, HPos::Right);
            let inside = place(f64::MIN, 0.0).0..i32::try_from(WIDTH)?;
            let sides = [right, left]
                .into_iter()
                .filter(|(span, _)| inside.start <= span.start && span.end <= inside.end);
            let places = [0, -1, 1, -2, 2, -3, 3].into_iter().flat_map(|line| {
                sides.clone().map(move |(span, anchor)| (span, anchor, y + line * label::HEIGHT))
            });
            let is_clear = |(span, _, y): &(std::ops::Range<i32>, HPos, i32)| {
                !taken.iter().any(|(other, at)| {
                    (y - at).abs() < label::HEIGHT - 2
                        && span.start < other.end
                        && other.start < span.end
                })
            };
            let Some((span, anchor, at)) = places.clone().find(is_clear).or(places.clone().next())
            else {
                continue;
            };
            let start = if matches!(anchor, HPos::Left) { span.start } else { span.end };
            let font = FONT.into_font().color(&INK).pos(Pos::new(anchor, VPos::Center));
            canvas.draw_text(label, &font, (start, at))?;
            if at != y {
                canvas.draw(&PathElement::new([(x, y), (start, at)], INK.mix(0.4)))?;
            }
            taken.push((span, at));
        }
        Ok(())
    }
}

/// A sample of a series, for the legend.
pub(super) fn swatch(style: &Style) -> Result<String> {
    let size = (44, 14);
    let line = dashed_line(size, style, &[(0, 7), (43, 7)])?;
    let marker = layer(size, |canvas| draw_marker(canvas, style, (22, 7)))?;
    Ok(format!(r#"<svg width="44" height="14" aria-hidden="true">{line}{marker}</svg>"#))
}

pub(super) fn layer(size: (u32, u32), draw: impl FnOnce(&Canvas) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    draw(&SVGBackend::with_string(&mut svg, size).into_drawing_area())?;
    Ok(svg)
}

fn dashed_line(size: (u32, u32), style: &Style, pixels: &[Pixel]) -> Result<String> {
    let path = PathElement::new(pixels, style.colour.stroke_width(2));
    let line = layer(size, |canvas| Ok(canvas.draw(&path)?))?;
    Ok(format!(r#"<g stroke-dasharray="{}">{line}</g>"#, style.dashes))
}

fn draw_marker(canvas: &Canvas, style: &Style, (x, y): Pixel) -> Result<()> {
    let mut corners: Vec<_> = style.outline.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
    canvas.draw(&Polygon::new(corners.clone(), if style.hollow { WHITE } else { style.colour }))?;
    if style.hollow {
        corners.extend_from_within(..2);
        canvas.draw(&PathElement::new(corners, style.colour.stroke_width(2)))?;
    }
    Ok(())
}
