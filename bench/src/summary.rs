//! The median and the range of several runs, as a table in Markdown and as a chart.

use crate::report::{Row, folder};
use crate::{Result, chart};

/// With three significant digits.
fn round(figure: f64) -> String {
    let magnitude = if figure > 0.0 { figure.log10().floor() as i32 } else { 2 };
    let unit = 10_f64.powi(magnitude - 2);
    format!("{:.*}", (2 - magnitude).max(0) as usize, (figure / unit).round() * unit)
}

/// The median, and that with the range in words.
fn spread(runs: &[&Row], figure: fn(&Row) -> f64) -> (f64, String) {
    let mut figures = Vec::from_iter(runs.iter().map(|row| figure(row)));
    figures.sort_by(f64::total_cmp);
    let [least, median, most] = [0, figures.len() / 2, figures.len() - 1].map(|place| figures[place]);
    (median, format!("{} ({} to {})", round(median), round(least), round(most)))
}

/// `files` are the `results.json` of each run.
pub fn print(files: &[String]) -> Result<()> {
    let (mut all, mut medians) = (Vec::<Row>::new(), Vec::<Row>::new());
    for file in files {
        let read = || -> Result<Vec<Row>> { Ok(serde_json::from_slice(&std::fs::read(file)?)?) };
        all.extend(read().map_err(|error| format!("{file}: {error}"))?);
    }
    println!(
        "| Row | Runs | Unit | Trimtab | Beside | Its figure | Ratio | Target |\n|---|---|---|---|---|---|---|---|"
    );
    for first in &all {
        if medians.iter().any(|row| row.name == first.name) {
            continue;
        }
        let runs = Vec::from_iter(all.iter().filter(|row| row.name == first.name));
        let ((_, ours), (_, peer)) = (spread(&runs, |row| row.ours), spread(&runs, |row| row.peer));
        let (ratio, ratios) = spread(&runs, |row| row.ratio);
        let met = first.target.map(|target| if first.lower_is_better { ratio <= target } else { ratio >= target });
        let (Row { name, unit, beside, .. }, count) = (first, runs.len());
        let (bold, bound) =
            (if met == Some(false) { "**" } else { "" }, if first.lower_is_better { "At most " } else { "" });
        let target = first.target.map(|target| format!("{bound}{target}")).unwrap_or_default();
        println!("| {name} | {count} | {unit} | {ours} | {beside} | {peer} | {bold}{ratios}{bold} | {target} |");
        let mut median = first.clone();
        (median.ratio, median.met) = (ratio, met);
        medians.push(median);
    }
    Ok(std::fs::write(folder()?.join("chart.svg"), chart::draw(&medians))?)
}
