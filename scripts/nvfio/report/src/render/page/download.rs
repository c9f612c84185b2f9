//! A chart and its data as files that the page itself holds, for its links to save.

use anyhow::Result;
use minijinja::{HtmlEscape, Value};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::plot::{self, Kind, Plot, WIDTH};
use crate::format::run::Origin;
use crate::render::tidy;
use crate::statistics::Estimate;
use crate::text::spreadsheet;

/// What would end a link, or the attribute that holds it.
const SPECIAL: &AsciiSet =
    &CONTROLS.add(b'%').add(b'#').add(b'"').add(b'\'').add(b'&').add(b'<').add(b'>');
const LINE_HEIGHT: usize = 18;
/// What the page's style sheet does for a chart.
const STYLE: &str = ".dots{stroke:#0072b2;stroke-linecap:round}.mark{stroke:#5f6873;stroke-dasharray:4 4}\
    .highlight{stroke:#d55e00;stroke-width:3}";

/// A chart's markup, its size, and its points.
pub(crate) struct Drawing {
    pub(crate) caption: String,
    /// Without an `svg` element around it.
    pub(super) marks: String,
    pub(super) height: u32,
    /// A swatch and a name for each series.
    pub(super) legend: Vec<(String, String)>,
    pub(super) axes: [String; 2],
    /// Each has its series, its place and its value.
    pub(super) points: Vec<(String, String, Estimate)>,
}

#[derive(Serialize)]
pub(super) struct Figure {
    caption: String,
    svg: Value,
    legend: Vec<(Value, String)>,
    /// `None` for a chart of so many runs that a second copy would double the page.
    pub(super) downloads: Option<Downloads>,
}

#[derive(Clone, Serialize)]
pub(super) struct Downloads {
    svg: Value,
    csv: Value,
}

impl Drawing {
    pub(super) fn of(caption: String, plot: &Plot) -> Result<Self> {
        // Bars and scattered points carry their own names.
        let named = plot.series.iter().filter(|_| matches!(plot.kind, Kind::Lines | Kind::Traces));
        let legend = named.map(|series| Ok((plot::swatch(&series.style)?, series.name.clone())));
        let is_bars = plot.kind == Kind::Bars;
        let points = plot.series.iter().flat_map(|series| {
            series.points.iter().map(|point| {
                let (x, y) = if is_bars {
                    (String::new(), point.x)
                } else {
                    (plot.x.name_of(point.x.value), point.y)
                };
                (series.name.clone(), x, y)
            })
        });
        let (marks, height) = plot.draw()?;
        let axes = if is_bars { [&plot.y, &plot.x] } else { [&plot.x, &plot.y] }
            .map(|it| it.title.clone());
        Ok(Self {
            caption,
            marks,
            height,
            legend: legend.collect::<Result<_>>()?,
            axes,
            points: points.collect(),
        })
    }

    /// Each file says where its figures are from, since it may be seen without the page.
    pub(super) fn into_figure(self, origin: Origin) -> Result<Figure> {
        let Self { caption, marks, height, legend, axes: [x_title, y_title], points } = self;
        let lines = [caption.as_str()].into_iter().chain(origin.warning()).map(|line| ("", line));
        let lines = legend.iter().map(|(swatch, name)| (&**swatch, &**name)).chain(lines);
        let (mut bottom, mut below) = (height as usize, String::new());
        for (swatch, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let (indent, line) =
                (if swatch.is_empty() { 0 } else { 50 }, crate::text::printable(line));
            let line = HtmlEscape(&line);
            below += &format!(
                r#"<g transform="translate(24 {bottom})">{swatch}<text x="{indent}" y="11">{line}</text></g>"#
            );
            bottom += LINE_HEIGHT;
        }
        let file = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom}" font-family="sans-serif" font-size="12"><style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>{marks}{below}</svg>"#
        );
        let rows = points.iter().map(|(series, x, y)| {
            let texts = [&caption, series, &x_title, x, &y_title].map(|text| spreadsheet(text));
            (origin != Origin::Hardware, texts, y.value, y.interval.unzip())
        });
        let csv = tidy::csv("emulated chart series x_title x y_title y y_low y_high", rows)?;
        let link = |kind, text| {
            Value::from_safe_string(format!("data:{kind},{}", utf8_percent_encode(text, SPECIAL)))
        };
        Ok(Figure {
            downloads: (!points.is_empty()).then(|| Downloads {
                svg: link("image/svg+xml", &file),
                csv: link("text/csv;charset=utf-8", &csv),
            }),
            svg: Value::from_safe_string(format!(
                r#"<svg viewBox="0 0 {WIDTH} {height}" role="img">{marks}</svg>"#
            )),
            legend: legend
                .into_iter()
                .map(|(swatch, name)| (Value::from_safe_string(swatch), name))
                .collect(),
            caption,
        })
    }
}
