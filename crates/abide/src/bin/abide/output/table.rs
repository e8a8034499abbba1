use console::{Alignment, measure_text_width, pad_str};

use super::one_line;

/// Aligns `rows` in columns. The columns whose indexes are in `numeric` are right-aligned.
pub(crate) fn lay_out<const N: usize>(rows: &[[String; N]], numeric: &[usize]) -> Vec<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| one_line(cell))).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: [_; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let side = if numeric.contains(&column) { Alignment::Right } else { Alignment::Left };
            pad_str(cell, width, side, None)
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
