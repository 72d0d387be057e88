//! The metrics that an agent serves by default. Each series is there on every node of a fleet, so it leaves out those
//! that say nothing, and the buckets of histograms. The shim has both, for the whole fleet.

/// For these a 0 is news, or a manual promises one.
const WHOLE: [&str; 4] =
    ["node_readiness_rule_nodes", "node_readiness_rule_valid", "problem_counter", "problem_gauge"];
/// What these count comes in runs, so a rate loses little with the first.
const FREQUENT: [&str; 2] = ["node_readiness_probe_results_total", "node_readiness_api_conflicts_total"];

/// From the whole page, as OpenMetrics text. Every metric stays, and a histogram becomes a summary.
pub fn page(all: &str) -> String {
    let (mut page, mut lines) = (String::new(), all.lines().peekable());
    while let Some(line) = lines.next() {
        let is_kept = match line.split_once('{') {
            _ if line.starts_with('#') => true,
            None => true,
            Some((name, _)) if name.ends_with("_bucket") => false,
            // Its count comes next.
            Some((name, _)) if name.ends_with("_sum") => {
                lines.peek().is_none_or(|count| !count.ends_with(" 0"))
            }
            // A counter that first appears at 1 shows no increase.
            Some((name, _)) if name.ends_with("_total") && !FREQUENT.contains(&name) => true,
            Some((name, _)) => WHOLE.contains(&name) || !line.ends_with(" 0"),
        };
        match line.strip_suffix(" histogram").filter(|_| line.starts_with("# TYPE")) {
            Some(name) => page.extend([name, " summary\n"]),
            None if is_kept => page.extend([line, "\n"]),
            None => {}
        }
    }
    page
}
