//! Takes measurements in turn, and prints them as one table of Markdown.

use std::pin::Pin;

use anyhow::{Context, Result};

pub type Measuring = Pin<Box<dyn Future<Output = Result<f64>>>>;
type Measure = Box<dyn Fn() -> Measuring>;

pub struct Group {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    unit: &'static str,
    /// One for each column, and then the same at ten times the size. `None` leaves it empty.
    cells: Vec<Option<Measure>>,
    goal: Goal,
}

/// What is asked of the last column, against the column with the given index.
#[derive(Clone, Copy)]
pub enum Goal {
    None,
    /// Only a comparison.
    Beside(usize),
    TimesLess(usize, f64),
    AtMostTimes(usize, f64),
    AtLeastTimes(usize, f64),
    AtMost(f64),
}

impl Row {
    pub fn new(name: impl Into<String>, unit: &'static str, goal: Goal) -> Self {
        Self { name: name.into(), unit, cells: Vec::new(), goal }
    }

    /// A row whose cells `fill` adds for `size`, and again for ten times that.
    pub fn scaled(
        name: impl Into<String>,
        unit: &'static str,
        goal: Goal,
        size: usize,
        fill: impl Fn(Self, usize) -> Self,
    ) -> Self {
        [size, size * 10].into_iter().fold(Self::new(name, unit, goal), fill)
    }

    pub fn cell<F: Future<Output = Result<f64>> + 'static>(
        mut self,
        measure: impl Fn() -> F + 'static,
    ) -> Self {
        self.cells.push(Some(Box::new(move || Box::pin(measure()))));
        self
    }

    pub fn blank(mut self) -> Self {
        self.cells.push(None);
        self
    }
}

pub fn print_head() {
    println!(
        "| Work | Beside | Theirs | amphi | Ratio | Theirs, ×10 | amphi, ×10 | Ratio | Goal | |\n\
         |---|---|--:|--:|--:|--:|--:|--:|---|---|"
    );
}

pub fn print(
    runtime: &tokio::runtime::Runtime,
    group: &Group,
    rows: &[&Row],
    rounds: usize,
) -> Result<()> {
    println!("| **{}** |{}", group.name, " |".repeat(9));
    for row in rows {
        let mut samples = vec![Vec::new(); row.cells.len()];
        for _ in 0..rounds {
            for (cell, samples) in row.cells.iter().zip(&mut samples) {
                if let Some(measure) = cell {
                    samples.push(runtime.block_on(measure()).with_context(|| row.name.clone())?);
                }
            }
        }
        let medians: Vec<_> = samples.into_iter().map(median).collect();
        let (mut cells, mut verdicts) = (vec![String::new(); 6], Vec::new());
        for (figures, cells) in medians.chunks(group.columns.len()).zip(cells.chunks_mut(3)) {
            let shown = |it: f64| format!("{} {}", short(it), row.unit);
            let ours = figures.last().copied().flatten().context("amphi has no figure")?;
            let theirs = row.goal.rival().and_then(|index| figures[index]);
            let floor = figures[0].filter(|_| row.goal.rival().is_some_and(|index| index > 0));
            let floor = floor.map(|it| format!(" ({} {})", group.columns[0], short(it)));
            let (ratio, met) = row.goal.judge(ours, theirs.unwrap_or(f64::NAN));
            cells[0] = theirs.map(shown).into_iter().chain(floor).collect();
            (cells[1], cells[2]) = (shown(ours), ratio);
            verdicts.extend(met);
        }
        let verdict = match verdicts.iter().min() {
            Some(true) => "met",
            Some(false) => "**missed**",
            None => "",
        };
        let (beside, goal) =
            (row.goal.rival().map_or("", |index| group.columns[index]), row.goal.text(row.unit));
        println!("| {} | {beside} | {} | {goal} | {verdict} |", row.name, cells.join(" | "));
    }
    Ok(())
}

impl Goal {
    fn rival(self) -> Option<usize> {
        match self {
            Self::None | Self::AtMost(_) => None,
            Self::Beside(index)
            | Self::TimesLess(index, _)
            | Self::AtMostTimes(index, _)
            | Self::AtLeastTimes(index, _) => Some(index),
        }
    }

    /// The ratio as it is shown, and whether the goal is met.
    fn judge(self, ours: f64, theirs: f64) -> (String, Option<bool>) {
        let times = format!("{:.2}×", ours / theirs);
        match self {
            Self::None => (String::new(), None),
            Self::Beside(_) => (times, None),
            Self::TimesLess(_, goal) => {
                (format!("{}× less", short(theirs / ours)), Some(theirs / ours >= goal))
            }
            Self::AtMostTimes(_, goal) => (times, Some(ours <= theirs * goal)),
            Self::AtLeastTimes(_, goal) => (times, Some(ours >= theirs * goal)),
            Self::AtMost(most) => (String::new(), Some(ours <= most)),
        }
    }

    fn text(self, unit: &str) -> String {
        match self {
            Self::None | Self::Beside(_) => String::new(),
            Self::TimesLess(_, times) => format!("{times}× less"),
            Self::AtMostTimes(_, times) => format!("≤ {times}×"),
            Self::AtLeastTimes(_, times) => format!("≥ {times}×"),
            Self::AtMost(most) => format!("≤ {most} {unit}"),
        }
    }
}

pub fn median(mut samples: Vec<f64>) -> Option<f64> {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied()
}

fn short(value: f64) -> String {
    let decimals = if value.abs() >= 100.0 {
        0
    } else if value.abs() >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}
