//! Faults, leaders and latency against one time axis, as SVG.

use std::collections::BTreeSet;

use super::escape;
use crate::check::calls;
use crate::history::{Fact, Operation, Outcome, Record};

const MARGIN: i64 = 64;
/// Wide enough for the name of most faults. The page scrolls.
const PIXELS_PER_SECOND: i64 = 60;
const LANE: i64 = 20;
const FAULT_LANES: i64 = 3;
const LEADERS_TOP: i64 = (FAULT_LANES + 1) * LANE;
const DECADE: i64 = 50;
const LATENCIES: [&str; 5] = ["10 s", "1 s", "100 ms", "10 ms", "1 ms"];

pub(super) fn draw(history: &[Record], replicas: usize) -> String {
    let end_us = history.last().map_or(0, |record| record.at_us);
    let latency_top = LEADERS_TOP + (replicas as i64 + 1) * LANE;
    let (width, bottom) = (x(end_us) + LANE, latency_top + DECADE * LATENCIES.len() as i64 - LANE);

    let mut svg = label(0, LANE, "faults");
    for replica in 0..replicas as i64 {
        svg += &label(0, LEADERS_TOP + replica * LANE + 14, &format!("rm{} leads", replica + 1));
    }
    for (decade, latency) in (0..).zip(LATENCIES) {
        let y = latency_top + decade * DECADE;
        svg += &format!(
            r#"<path class="grid" d="M{MARGIN} {y}H{width}"/>{}"#,
            label(0, y + 4, latency)
        );
    }
    for second in (0..=end_us / 1_000_000).step_by(5) {
        let x = x(second * 1_000_000);
        svg += &format!(
            r#"<path class="grid" d="M{x} 0V{bottom}"/>{}"#,
            label(x, bottom + 14, &format!("{second} s"))
        );
    }
    svg.extend([
        faults(history, bottom),
        leaders(history, end_us),
        latencies(history, latency_top, bottom),
    ]);
    let height = bottom + LANE;
    format!(
        r#"<svg width="{width}" height="{height}" role="img" aria-label="Timeline">{svg}</svg>"#
    )
}

fn x(at_us: i64) -> i64 {
    MARGIN + at_us * PIXELS_PER_SECOND / 1_000_000
}

fn label(x: i64, y: i64, text: &str) -> String {
    format!(r#"<text x="{x}" y="{y}">{text}</text>"#)
}

fn bar(class: &str, from_us: i64, to_us: i64, top: i64, height: i64, title: &str) -> String {
    let (left, width) = (x(from_us), (x(to_us) - x(from_us)).max(1));
    let place = format!(r#"x="{left}" y="{top}" width="{width}" height="{height}""#);
    format!(r#"<rect class="{class}" {place}><title>{}</title></rect>"#, escape(title))
}

fn faults(history: &[Record], bottom: i64) -> String {
    let mut svg = String::new();
    for round in history.split_inclusive(|record| record.fact == Fact::Healed) {
        let healed_us = round.last().map_or(0, |record| record.at_us);
        let injected = round.iter().filter_map(|record| match &record.fact {
            Fact::Injected { fault, target } => Some((record.at_us, fault, target)),
            _ => None,
        });
        for (lane, (at_us, fault, target)) in (0..).zip(injected) {
            if lane == 0 {
                svg += &bar("shade", at_us, healed_us, 0, bottom, "A fault is in force");
            }
            svg += &bar(
                "fault",
                at_us,
                healed_us,
                lane * LANE,
                LANE - 2,
                &format!("{fault}: {target}"),
            );
            svg += &label(x(at_us) + 2, lane * LANE + 13, fault);
        }
    }
    svg
}

fn leaders(history: &[Record], end_us: i64) -> String {
    let changes = history.iter().filter_map(|record| match record.fact {
        Fact::Leader(leader) => Some((record.at_us, leader)),
        _ => None,
    });
    let changes: Vec<_> = changes.chain([(end_us, None)]).collect();
    let bars = changes.array_windows().filter_map(|&[(from_us, leader), (to_us, _)]| {
        let top = LEADERS_TOP + leader? as i64 * LANE;
        Some(bar("leader", from_us, to_us, top, LANE - 2, &format!("rm{} leads", leader? + 1)))
    });
    bars.collect()
}

/// Heartbeats and `allocate` are left out, since they are long polls.
fn latencies(history: &[Record], top: i64, bottom: i64) -> String {
    let mut dots = BTreeSet::new();
    for call in calls(history)
        .filter(|it| !matches!(it.operation, Operation::Heartbeat | Operation::Allocate))
    {
        let decades_below_10_s = 7.0 - ((call.ended_us - call.began_us).max(1) as f64).log10();
        let y = (top + (decades_below_10_s * DECADE as f64) as i64).clamp(top, bottom);
        dots.insert((call.outcome == Outcome::Unknown, x(call.began_us), y));
    }
    let path = |(class, unknown)| {
        let chosen =
            dots.iter().filter(|dot| dot.0 == unknown).map(|(_, x, y)| format!("M{x} {y}h0"));
        format!(r#"<path class="{class}" d="{}"/>"#, String::from_iter(chosen))
    };
    [("answered", false), ("unknown", true)].map(path).concat()
}
