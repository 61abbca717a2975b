//! Draws Towline beside its peers, as multiples of bare server-side apply.

use std::fmt::Write;

use towline_common::model::text::glob;
use towline_tests::prelude::*;

use crate::figure::Summary;

const PANELS: [(&str, &str); 3] = [
    (
        "Submit to object on the member, p50",
        "submit to object on the member, p50",
    ),
    (
        "Submit to status at the centre, p50",
        "submit to *, seen by a watcher, p50",
    ),
    (
        "A burst of one-ConfigMap Works",
        "* one-ConfigMap Works at once*",
    ),
];
/// Each with what the names of its figures start with, and its colour.
const SYSTEMS: [(&str, &str, &str); 3] = [
    ("Towline", "", "#1565c0"),
    ("Karmada", "Karmada: ", "#90a4ae"),
    ("OCM", "OCM: ", "#90a4ae"),
];
const WIDTH: u32 = 640;
const BAR_START: f64 = 90.0;
const LONGEST_BAR: f64 = 420.0;

pub(crate) fn draw(summaries: &[Summary]) -> Result<String> {
    let mut body = String::new();
    let mut y = 28;
    writeln!(
        body,
        r#"<text x="16" y="{y}" font-size="15">Time as a multiple of bare server-side apply; shorter is better</text>"#
    )?;
    for (title, pattern) in PANELS {
        let bar = |(name, prefix, colour): (&'static str, &str, &'static str)| {
            let is_it = |what: &str| {
                what.strip_prefix(prefix)
                    .is_some_and(|rest| !rest.contains(": ") && glob(pattern, rest))
            };
            let summary = summaries.iter().find(|summary| is_it(&summary.what))?;
            let amount = summary.amount(summary.measured.median);
            Some((name, colour, summary.ratio?.median, amount))
        };
        let bars: Vec<_> = SYSTEMS.into_iter().filter_map(bar).collect();
        let longest = bars
            .iter()
            .map(|(_, _, ratio, _)| *ratio)
            .fold(1.0, f64::max);
        y += 34;
        writeln!(
            body,
            r#"<text x="16" y="{y}" font-weight="600">{title}</text>"#
        )?;
        for (name, colour, ratio, amount) in bars {
            y += 24;
            let top = y - 14;
            let length = LONGEST_BAR * ratio / longest;
            writeln!(body, r#"<text x="16" y="{y}">{name}</text>"#)?;
            writeln!(
                body,
                r#"<rect x="{BAR_START}" y="{top}" width="{length:.0}" height="18" rx="2" fill="{colour}"/>"#
            )?;
            writeln!(
                body,
                r#"<text x="{:.0}" y="{y}">{ratio:.1}x ({amount})</text>"#,
                BAR_START + length + 8.0
            )?;
        }
    }
    let size = format!(r#"width="{WIDTH}" height="{}""#, y + 22);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" {size} font-family=\"sans-serif\" font-size=\"13\" fill=\"#1c2833\">\n\
         <rect {size} rx=\"6\" fill=\"#fff\"/>\n{body}</svg>\n"
    ))
}
