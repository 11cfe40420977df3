//! CPU and memory over time, as SVG.

use aws::homeport::{GetUsage, GetUsageRequest, Sample};
use maud::{Markup, html};

use crate::{Result, Visit};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 80.0;

pub async fn usage(visit: &Visit<'_>, of: GetUsageRequest) -> Result<Markup> {
    let request = GetUsageRequest { cluster: visit.cluster.named(), ..of };
    let samples = visit.cluster.call::<GetUsage>(request).await?.samples;
    Ok(html! {
        div #usage .columns data-live {
            (chart("CPU", &samples, |each| each.cpu / 1024.0, |cores| format!("{cores:.2} vCPU"), 0.05))
            (chart("Memory", &samples, |each| each.memory, |mib| format!("{mib:.1} MiB"), 1.0))
        }
    })
}

/// `least_top` keeps noise from filling the chart.
fn chart(
    title: &str,
    samples: &[Sample],
    value: fn(&Sample) -> f64,
    spell: fn(f64) -> String,
    least_top: f64,
) -> Markup {
    let [first, .., last] = samples else {
        return html! { section { h2 { (title) } p .empty { "No measurements yet. Running tasks are measured every 10 seconds." } } };
    };
    let peak = samples.iter().map(value).fold(0.0, f64::max);
    let (top, span) = (peak.max(least_top) * 1.15, (last.at.0 - first.at.0).max(1.0));
    let point = |each: &Sample| {
        format!(
            "{:.1},{:.1} ",
            (each.at.0 - first.at.0) / span * WIDTH,
            HEIGHT * (1.0 - value(each) / top)
        )
    };
    let line: String = samples.iter().map(point).collect();
    let caption = format!("{}, peak {}", spell(value(last)), spell(peak));
    html! {
        section {
            h2 { (title) " " small { (caption) } }
            svg .chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label={ (title) ": " (caption) } {
                polygon points={ "0," (HEIGHT) " " (line) (WIDTH) "," (HEIGHT) } {}
                polyline points=(line) {}
            }
            p .axis { span { (first.at.age()) " ago" } span { (last.at.age()) " ago" } }
        }
    }
}
