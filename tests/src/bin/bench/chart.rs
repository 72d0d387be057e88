//! Release time against fleet size, as SVG.

use crate::report::Release;

const LEFT: f64 = 64.0;
const RIGHT: f64 = 570.0;
const TOP: f64 = 76.0;
const BOTTOM: f64 = 330.0;

pub fn draw(releases: &[Release], hardware: &str) -> String {
    let widest = releases.iter().map(|release| release.nodes).max().unwrap_or(1) as f64;
    let longest = releases.iter().map(|release| release.took.max(release.floor)).fold(0.0, f64::max);
    let step = round_step(longest / 5.0);
    let steps = (longest / step).ceil();
    let x = |nodes: usize| LEFT + (RIGHT - LEFT) * nodes as f64 / widest;
    let y = |seconds: f64| BOTTOM - (BOTTOM - TOP) * seconds / (steps * step);

    let mut parts = vec![
        text(
            16.0,
            28.0,
            r#"font-size="16" font-weight="bold""#,
            "From every condition passing to every node released",
        ),
        text(16.0, 48.0, "", &format!("Medians. etcd, the API server and all agents share {hardware}.")),
        text(
            LEFT.midpoint(RIGHT),
            BOTTOM + 42.0,
            r#"text-anchor="middle""#,
            "Nodes, each with its own agent",
        ),
    ];
    for seconds in (0..=steps as u32).map(|index| f64::from(index) * step) {
        let label = format!("{} s", seconds as f32);
        parts.push(format!(r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#ddd"/>"##, y(seconds)));
        parts.push(text(LEFT - 8.0, y(seconds) + 4.0, r#"text-anchor="end""#, &label));
    }
    for Release { nodes, .. } in releases {
        parts.push(text(x(*nodes), BOTTOM + 20.0, r#"text-anchor="middle""#, &nodes.to_string()));
    }
    let mut series = |name: &str, colour: &str, seconds: fn(&Release) -> f64| {
        let points: Vec<_> = releases.iter().map(|release| (x(release.nodes), y(seconds(release)))).collect();
        let line: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        let line = line.join(" ");
        parts.push(format!(r#"<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>"#));
        let style = format!(r#"fill="{colour}" text-anchor="middle""#);
        for ((x, y), release) in points.iter().zip(releases) {
            parts.push(format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.5" fill="{colour}"/>"#));
            parts.push(text(*x - 6.0, y - 8.0, &style, &format!("{:.1} s", seconds(release))));
        }
        let style = format!(r#"fill="{colour}" font-weight="bold""#);
        parts.extend(points.last().map(|(x, y)| text(x + 12.0, y + 4.0, &style, name)));
    };
    series("node-readiness", "#0b5cad", |release| release.took);
    series("floor: one write a node", "#666", |release| release.floor);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="390" viewBox="0 0 760 390" font-family="sans-serif" font-size="12" fill="#333">
<rect width="760" height="390" fill="#fff"/>
{}
</svg>
"##,
        parts.join("\n")
    )
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{content}</text>"#)
}

/// The next of 1, 2, 5, 10, 20 and so on.
fn round_step(least: f64) -> f64 {
    let magnitude = 10f64.powf(least.log10().floor());
    magnitude * [1.0, 2.0, 5.0].into_iter().find(|digit| digit * magnitude >= least).unwrap_or(10.0)
}
