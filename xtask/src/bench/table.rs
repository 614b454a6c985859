//! Samples by row and column, printed as medians with their spread.

use std::fmt;

use serde_json::{Value, json};

pub struct Table {
    unit: &'static str,
    cells: Vec<Cell>,
}

struct Cell {
    row: String,
    column: String,
    /// Sorted, and never empty.
    samples: Vec<f64>,
}

impl Table {
    pub fn new(unit: &'static str) -> Self {
        Self { unit, cells: Vec::new() }
    }

    pub fn add(&mut self, row: &str, column: &str, sample: f64) {
        match self.cells.iter_mut().find(|cell| cell.row == row && cell.column == column) {
            Some(Cell { samples, .. }) => {
                samples.insert(samples.partition_point(|&other| other < sample), sample);
            }
            None => self.cells.push(Cell { row: row.into(), column: column.into(), samples: vec![sample] }),
        }
    }

    pub fn to_json(&self) -> impl Iterator<Item = Value> {
        self.cells.iter().map(|Cell { row, column, samples }| {
            json!({ "row": row, "column": column, "unit": self.unit, "samples": samples })
        })
    }

    /// The rows or the columns, in the order in which they first came.
    fn labels(&self, label: impl Fn(&Cell) -> &str) -> Vec<&str> {
        self.cells.iter().map(label).fold(Vec::new(), |mut labels, label| {
            if !labels.contains(&label) {
                labels.push(label);
            }
            labels
        })
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.samples.len();
        let [least, median, most] = [0, count / 2, count - 1].map(|index| self.samples[index]);
        let digits = [10.0, 100.0].into_iter().filter(|&bound| median < bound).count();
        write!(formatter, "{median:.digits$}")?;
        if least == most { Ok(()) } else { write!(formatter, " ({least:.digits$} to {most:.digits$})") }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.labels(|cell| &cell.column);
        let mut lines: Vec<Vec<String>> =
            vec![[self.unit].iter().chain(&columns).map(ToString::to_string).collect()];
        for row in self.labels(|cell| &cell.row) {
            let cells = columns.iter().map(|column| {
                let cell = self.cells.iter().find(|cell| cell.row == row && cell.column == *column);
                cell.map(Cell::to_string).unwrap_or_default()
            });
            lines.push([row.to_owned()].into_iter().chain(cells).collect());
        }
        let width = |index: usize| lines.iter().map(|line| line[index].len()).max().unwrap_or(0) + 3;
        lines.iter().try_for_each(|line| {
            let padded = line.iter().enumerate().map(|(index, text)| format!("{text:0$}", width(index)));
            writeln!(formatter, "{}", padded.collect::<String>().trim_end())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_shows_its_median_and_spread_and_a_missing_one_is_blank() {
        let mut table = Table::new("ns");
        [3.0, 1.0, 2.0].into_iter().for_each(|sample| table.add("load", "ours", sample));
        table.add("open", "peer", 250.4);
        let lines = [
            "ns     ours                  peer",
            "load   2.00 (1.00 to 3.00)",
            "open                         250",
        ];
        assert_eq!(table.to_string().lines().collect::<Vec<_>>(), lines);
    }
}
