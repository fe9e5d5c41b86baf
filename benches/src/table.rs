//! Markdown tables, aligned so that they also read well in a terminal.

/// Prints `rows` under `header`. The first `labels` columns are text, and the others figures.
pub(crate) fn print(header: &[&str], labels: usize, rows: &[Vec<String>]) {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).fold(header[column].len().max(3), usize::max);
    let line = |cell: &dyn Fn(usize) -> String| {
        let cells = (0..header.len()).map(|column| match (cell(column), width(column)) {
            (text, width) if column < labels => format!("{text:<width$}"),
            (text, width) => format!("{text:>width$}"),
        });
        println!("| {} |", cells.collect::<Vec<_>>().join(" | "));
    };
    line(&|column| header[column].to_owned());
    line(&|column| "-".repeat(width(column) - 1) + if column < labels { "-" } else { ":" });
    rows.iter().for_each(|row| line(&|column| row[column].clone()));
    println!();
}

/// Rounded, with commas between the thousands.
pub(crate) fn whole(value: f64) -> String {
    let mut text = format!("{:.0}", value.abs());
    for position in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(position, ',');
    }
    if value <= -0.5 { format!("-{text}") } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_separated() {
        let texts = [0.2, 999.0, 999.6, 123_456.0, -1_234_567.0].map(super::whole);
        assert_eq!(texts, ["0", "999", "1,000", "123,456", "-1,234,567"]);
    }
}
