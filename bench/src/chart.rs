//! A chart of how many times better or worse we are than each peer, on a logarithmic scale.

use crate::report::Row;

const PEERS: [&str; 3] = ["etcd-client", "raw batches", "kube-apiserver"];
const GRID: [f64; 8] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0];
const ROW_HEIGHT: usize = 26;

fn x(times: f64) -> f64 {
    (490.0 + 150.0 * times.clamp(0.3, 150.0).log10()).round()
}

fn bar(position: usize, row: &Row) -> String {
    let better = |ratio: f64| if row.lower_is_better { 1.0 / ratio } else { ratio };
    let (times, y) = (better(row.ratio), 40 + position * ROW_HEIGHT);
    let (left, right) = (x(times.min(1.0)), x(times.max(1.0)));
    let (colour, mark) = if row.met == Some(false) { ("#c8553d", ", missed") } else { ("#2a6f97", "") };
    let target = row.target.map(|target| x(better(target)));
    let tick = target.map(|x| format!(r#"<path d="M{x} {}v22" stroke="black" stroke-width="2"/>"#, y - 3));
    let (Row { name, beside, .. }, width, middle) = (row, right - left, y + 12);
    let label_x = right.max(target.unwrap_or(right)) + 6.0;
    format!(
        r#"<text x="10" y="{middle}">{name}, beside {beside}</text><rect x="{left}" y="{y}" width="{width}" height="16" fill="{colour}"/>{}<text x="{label_x}" y="{middle}">{times:.2}{mark}</text>"#,
        tick.unwrap_or_default()
    )
}

/// As SVG. The rows' names are our own, so nothing is escaped.
pub fn draw(rows: &[Row]) -> String {
    let rows = Vec::from_iter(rows.iter().filter(|row| PEERS.contains(&row.beside.as_str())));
    let bottom = 40 + rows.len() * ROW_HEIGHT;
    let line = |times: f64| {
        let (x, y) = (x(times), bottom + 14);
        format!(
            r##"<path d="M{x} 32V{bottom}" stroke="#ddd"/><text x="{x}" y="{y}" text-anchor="middle">{times}×</text>"##
        )
    };
    let mut parts = vec![
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 {}" font-family="sans-serif" font-size="12">"#, bottom + 24),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        r#"<text x="10" y="20" font-weight="bold">How many times better than the peer. A black mark is the target.</text>"#.to_owned(),
    ];
    parts.extend(GRID.map(line));
    parts.extend(rows.iter().enumerate().map(|(position, row)| bar(position, row)));
    parts.join("\n") + "\n</svg>\n"
}
