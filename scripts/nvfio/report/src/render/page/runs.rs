//! The chart of one figure in many folders.

use anyhow::Result;
use minijinja::HtmlEscape;
use plotters::prelude::*;

use super::axis::Axis;
use super::download::Drawing;
use super::label::FONT;
use super::plot::{GRID, HEIGHT, INK, Kind, Plot, Point, Series, WIDTH, layer};
use super::style::Style;
use crate::analysis::changes::RunValue;
use crate::format::metric::Metric;
use crate::statistics::Estimate;

const DOTS: RGBColor = RGBColor(0, 114, 178);
const HIGHLIGHT: RGBColor = RGBColor(213, 94, 0);
/// More upright bars than this would hide the chart. The newest are kept.
const MOST_MARKS: usize = 40;

/// Beyond this the dots are smaller, and only the page's own CSV file has them.
const MANY_RUNS: usize = 200;

pub(crate) struct RunChart<'a> {
    pub(crate) metric: Metric,
    /// The title of the axis along which the folders lie.
    pub(crate) noun: &'a str,
    pub(crate) runs: usize,
    pub(crate) dots: Vec<RunValue>,
    pub(crate) lines: &'a [[RunValue; 2]],
    /// The folders to point out, each with a tooltip.
    pub(crate) highlights: Vec<(usize, String)>,
    /// The same, more faintly.
    pub(crate) marks: &'a [(usize, String)],
}

impl RunChart<'_> {
    fn values(&self) -> Vec<f64> {
        self.dots.iter().map(|(_, value)| *value).collect()
    }

    /// A dot for each folder. The axis does not start at zero, so that a small change shows.
    pub(crate) fn dots(&self, caption: String) -> Result<Drawing> {
        let mut values = self.values();
        let first = values[0];
        values.extend([first * 0.97, first * 1.03]);
        let y = Axis::linear(&self.metric.name(), first, &values, self.metric.format());
        let x = Axis::counting(self.noun, self.runs);

        let mut marks = String::new();
        let mut path = String::new();
        let mut lines = Vec::new();
        let axes = layer((WIDTH, HEIGHT), |canvas| {
            let mut chart = ChartBuilder::on(canvas)
                .margin(8)
                .margin_right(24)
                .x_label_area_size(44)
                .y_label_area_size(y.width())
                .build_cartesian_2d(x.clone(), y.clone())?;
            let mut mesh = chart.configure_mesh();
            mesh.x_desc(&x.title).y_desc(&y.title).label_style(FONT.into_font().color(&INK));
            mesh.bold_line_style(GRID).axis_style(INK.mix(0.5)).set_all_tick_mark_size(4).draw()?;

            let pixel = |(run, value): RunValue| chart.backend_coord(&(run as f64 + 1.0, value));
            for (class, list) in [("mark", self.marks), ("highlight", &self.highlights)] {
                for (run, words) in list.iter().rev().take(MOST_MARKS) {
                    let [(x, top), (_, bottom)] =
                        [f64::MAX, f64::MIN].map(|end| pixel((*run, end)));
                    let words = HtmlEscape(words);
                    marks += &format!(
                        r#"<path class="{class}" d="M{x} {top}V{bottom}"><title>{words}</title></path>"#
                    );
                }
            }
            // One path for all dots is a tenth of the size of an element for each.
            path.extend(
                self.dots.iter().map(|&dot| pixel(dot)).map(|(x, y)| format!("M{x} {y}h0")),
            );
            lines.extend(self.lines.iter().map(|ends| Vec::from_iter(curve(*ends).map(pixel))));
            Ok(())
        })?;
        let lines = layer((WIDTH, HEIGHT), |canvas| {
            let draw = |ends| canvas.draw(&PathElement::new(ends, INK.stroke_width(2)));
            Ok(lines.into_iter().try_for_each(draw)?)
        })?;
        let size = if self.runs > MANY_RUNS { 3 } else { 6 };
        let marks =
            format!(r#"{axes}{marks}<path class="dots" stroke-width="{size}" d="{path}"/>{lines}"#);
        let point = |&(run, value): &RunValue| {
            (String::new(), (run + 1).to_string(), Estimate::exact(value))
        };
        let points = self.dots.iter().filter(|_| self.runs <= MANY_RUNS).map(point).collect();
        Ok(Drawing {
            caption,
            marks,
            height: HEIGHT,
            legend: Vec::new(),
            axes: [x.title, y.title],
            points,
        })
    }

    /// A bar for each folder.
    pub(crate) fn bars<'a>(
        &self,
        caption: String,
        name: impl Fn(usize) -> &'a str,
    ) -> Result<Drawing> {
        let bar = |(place, &(run, value)): (i32, &RunValue)| {
            let is_odd = self.highlights.iter().any(|(odd, _)| *odd == run);
            let style = Style { colour: if is_odd { HIGHLIGHT } else { DOTS }, ..Style::PLAIN };
            let (x, y) = (Estimate::exact(value), Estimate::exact(place.into()));
            let label = is_odd.then(|| "!".into());
            Series { name: name(run).into(), style, points: vec![Point { x, y, label }] }
        };
        let series: Vec<_> = (0..).zip(self.dots.iter().rev()).map(bar).collect();
        let y = Axis::names("", series.iter().map(|series| &series.name));
        let x = Axis::linear(&self.metric.name(), 0.0, &self.values(), self.metric.format());
        Drawing::of(caption, &Plot { kind: Kind::Bars, x, y, series })
    }
}

/// Places between two ends, at an even rate of growth.
fn curve([(first, from), (last, to)]: [RunValue; 2]) -> impl Iterator<Item = RunValue> {
    let share = move |run: usize| (run - first) as f64 / (last - first) as f64;
    let runs = (first..last).step_by((last - first).div_ceil(8).max(1));
    runs.map(move |run| (run, from.powf(1.0 - share(run)) * to.powf(share(run))))
        .chain([(last, to)])
}
