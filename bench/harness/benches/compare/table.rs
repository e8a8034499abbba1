//! Prints the results as rows of a Markdown table.

use crate::harness::Sample;

pub(crate) const HEADER: &str = "\
| Workload | System | Result | p50 ms | p99 ms | Ratio | Target | Met |
|---|---|--:|--:|--:|---|---|---|";

/// The figure that a row shows for its sample.
#[derive(Clone, Copy)]
pub(crate) enum Measure {
    /// The total time divided by the number of operations.
    MeanMs,
    PerSecond,
    LifetimeMs,
    StoredMb,
    PeakMib,
}

impl Measure {
    pub(crate) fn of(self, sample: &Sample) -> f64 {
        let mean_ms = sample.report.elapsed_ms / sample.report.latencies_ms.len() as f64;
        match self {
            Self::MeanMs => mean_ms,
            Self::PerSecond => 1e3 / mean_ms,
            Self::LifetimeMs => sample.lifetime_ms,
            Self::StoredMb => sample.stored_bytes as f64 / 1e6,
            Self::PeakMib => sample.peak_bytes as f64 / f64::from(1 << 20),
        }
    }

    fn unit(self) -> &'static str {
        match self {
            Self::MeanMs | Self::LifetimeMs => " ms",
            Self::PerSecond => "/s",
            Self::StoredMb => " MB",
            Self::PeakMib => " MiB",
        }
    }
}

/// A computed figure, with its label and its target.
pub(crate) struct Check {
    pub(crate) figure: f64,
    pub(crate) meaning: String,
    pub(crate) target: Target,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
    /// The figure is shown, but has no target.
    None,
}

impl Target {
    pub(crate) fn check(self, figure: f64, meaning: impl Into<String>) -> Check {
        Check { figure, meaning: meaning.into(), target: self }
    }

    /// Returns the Target and Met cells for `figure`.
    fn cells(self, figure: f64) -> [String; 2] {
        let (sign, bound, is_met) = match self {
            Self::AtLeast(bound) => ('≥', bound, figure >= bound),
            Self::AtMost(bound) => ('≤', bound, figure <= bound),
            Self::Below(bound) => ('<', bound, figure < bound),
            Self::None => return Default::default(),
        };
        [format!("{sign} {bound}"), if is_met { "yes" } else { "**no**" }.to_owned()]
    }
}

/// Prints a row for each sample, and one more for each check after its first.
pub(crate) fn print<'a>(
    workload: &str,
    measure: Measure,
    samples: impl IntoIterator<Item = &'a Sample>,
    checks: impl Fn(&Sample) -> Vec<Check>,
) {
    let mut workload = Some(workload);
    for sample in samples {
        let [p50, p99] = match measure {
            Measure::MeanMs | Measure::PerSecond => percentiles(&sample.report.latencies_ms),
            _ => Default::default(),
        };
        let result = format!("{}{}", rounded(measure.of(sample)), measure.unit());
        let title = workload.take().unwrap_or_default().to_owned();
        let mut figures = Some([title, sample.trial.to_string(), result, p50, p99]);
        let mut row = |verdict: [String; 3]| {
            let figures = figures.take().unwrap_or_default();
            println!("| {} | {} |", figures.join(" | "), verdict.join(" | "));
        };
        let checks = checks(sample);
        if checks.is_empty() {
            row(Default::default());
        }
        for Check { figure, meaning, target } in checks {
            let [bound, is_met] = target.cells(figure);
            row([format!("{} {meaning}", rounded(figure)), bound, is_met]);
        }
    }
}

fn percentiles(latencies_ms: &[f64]) -> [String; 2] {
    let mut sorted = latencies_ms.to_vec();
    sorted.sort_by(f64::total_cmp);
    [50, 99].map(|percent| rounded(sorted[(sorted.len() * percent).div_ceil(100) - 1]))
}

/// Formats `figure` with three significant digits, or as a whole number if it is 1,000 or more.
fn rounded(figure: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().filter(|bound| figure < *bound).count();
    format!("{figure:.decimals$}")
}
