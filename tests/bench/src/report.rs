//! The table of results, in Markdown, and a chart of it.

use std::fmt;

use crate::measure::Round;
use crate::systems::TAILRACE;
use crate::workload::{Figure, Target, Workload};

const BAR_WIDTH_PER_DOUBLING: f64 = 8.0;

/// One figure of one workload.
pub struct Row {
    title: &'static str,
    figure: Figure,
    target: Option<Target>,
    ours: Option<Vec<f64>>,
    /// Of whichever Kafka did better, and its name.
    theirs: Option<(&'static str, Vec<f64>)>,
}

/// Takes each system's rounds under its name.
pub fn rows(workload: &Workload, results: &[(&'static str, Vec<Round>)]) -> Vec<Row> {
    let row = |&(figure, target): &(Figure, _)| {
        let values =
            results.iter().map(|(name, rounds)| (*name, rounds.iter().map(figure.of).collect::<Vec<_>>()));
        let (mut ours, theirs): (Vec<_>, Vec<_>) = values.partition(|(name, _)| *name == TAILRACE);
        let merit = |values: &[f64]| {
            Spread::of(values.into()).median * if figure.more_is_better { 1.0 } else { -1.0 }
        };
        let theirs = theirs.into_iter().max_by(|a, b| merit(&a.1).total_cmp(&merit(&b.1)));
        Row { title: workload.title, figure, target, ours: ours.pop().map(|(_, values)| values), theirs }
    };
    workload.figures.iter().map(row).collect()
}

impl Row {
    fn ratio(&self) -> Option<Spread> {
        Some(Spread::of_ratios(self.ours.as_ref()?, &self.theirs.as_ref()?.1))
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ours = self.ours.clone().map(|values| Spread::of(values).to_string());
        let theirs = self
            .theirs
            .clone()
            .map(|(name, values)| format!("{}{}", Spread::of(values), name.trim_start_matches("Kafka")));
        let verdict = self.target.zip(self.ratio()).map(|(target, ratio)| target.verdict(ratio.median));
        let cells = [ours, theirs, self.ratio().map(|ratio| ratio.to_string()), verdict]
            .map(Option::unwrap_or_default);
        write!(f, "| {} | {} | {} |", self.title, self.figure.name, cells.join(" | "))
    }
}

pub fn print(rows: &[Row]) {
    println!(
        "\nMedian (least to most).\n\n| Work | Figure | Tailrace | Kafka | Ratio | Target |\n|{}",
        "---|".repeat(6)
    );
    rows.iter().for_each(|row| println!("{row}"));
    let compared =
        rows.iter().filter(|row| row.target.is_some()).filter_map(|row| Some((row, row.ratio()?.median)));
    for (number, (row, ratio)) in compared.enumerate() {
        if number == 0 {
            println!("\nHow many times better (#) or worse (-) Tailrace is. Each eight marks double it.\n");
        }
        let lead = if row.figure.more_is_better { ratio } else { ratio.recip() };
        let marks = (lead.log2().abs() * BAR_WIDTH_PER_DOUBLING).round().min(60.0) as usize;
        let bar = if lead >= 1.0 { "#" } else { "-" }.repeat(marks);
        println!("{lead:6.1} {bar:60} {}: {}", row.title, row.figure.name);
    }
}

#[derive(Debug, PartialEq)]
pub struct Spread {
    least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Spread {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Spread {
            least: values[0],
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            most: values[last],
        }
    }

    /// A machine's speed drifts, so only rounds that ran back to back are compared.
    pub fn of_ratios(ours: &[f64], theirs: &[f64]) -> Spread {
        Spread::of(ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect())
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = (2.0 - self.median.log10().floor()).clamp(0.0, 4.0) as usize;
        write!(f, "{:.digits$} ({:.digits$} to {:.digits$})", self.median, self.least, self.most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::WORKLOADS;

    #[test]
    fn the_ratio_is_the_median_of_the_rounds_ratios() {
        let ratio = Spread::of_ratios(&[10.0, 40.0, 90.0, 8.0], &[10.0, 10.0, 45.0, 1.0]);
        assert_eq!(ratio, Spread { least: 1.0, median: 3.0, most: 8.0 });
        assert_eq!(Target::AtLeast(1.5).verdict(ratio.median), "at least 1.5: met");
        assert_eq!(Target::AtMost(0.1).verdict(ratio.median), "at most 0.1: MISSED");
    }

    #[test]
    fn each_figure_is_compared_with_the_kafka_that_did_better_at_it() {
        let round = |records, broker_cpu_seconds| {
            vec![Round { seconds: 1.0, records, broker_cpu_seconds, ..Round::default() }]
        };
        let results =
            [(TAILRACE, round(8.0, 1.0)), ("Kafka", round(4.0, 4.0)), ("Kafka, tuned", round(2.0, 1.0))];
        let rows = rows(&WORKLOADS[0], &results);
        assert_eq!([0, 1].map(|row| rows[row].ratio().unwrap().median), [2.0, 0.25]);
    }
}
