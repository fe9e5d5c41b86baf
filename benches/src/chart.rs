//! The throughput as an SVG bar chart: a column for each link, a group of bars for each workload.

use crate::plan::Contender;
use crate::section::throughput::Group;
use crate::table::whole;

const MARGIN: usize = 20;
const HEADER: usize = 66;
const COLUMN: usize = 470;
const LABEL: usize = 150;
const LONGEST_BAR: f64 = 200.0;
const LINE: usize = 17;
const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";

pub(crate) fn draw(groups: &[Group]) -> String {
    let columns: Vec<_> = groups.chunk_by(|one, next| one.link == next.link).collect();
    let note = "Lock cycles a second, and times Curator. Each workload has its own scale.";
    let mut shapes = vec![text(MARGIN, MARGIN + 8, 12, FAINT_INK, note)];
    let mut height = HEADER;
    for (index, column) in columns.iter().enumerate() {
        let (x, mut y) = (MARGIN + index * COLUMN, HEADER - 10);
        shapes.push(heading(x, y, 15, column[0].link.title()));
        for group in *column {
            y = draw_group(group, x, y + LINE + 8, &mut shapes);
        }
        height = height.max(y + MARGIN);
    }
    let width = 2 * MARGIN + columns.len() * COLUMN;
    // The chart brings its own background, since an image cannot know the colour of the page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" role="img">
<title>Lock cycles a second, by workload and link</title>
<rect width="{width}" height="{height}" rx="8" fill="#f6f8fa"/>
{}
</svg>
"##,
        shapes.join("\n")
    )
}

/// Gives the baseline of its last line.
fn draw_group(group: &Group, x: usize, mut y: usize, shapes: &mut Vec<String>) -> usize {
    shapes.push(heading(x, y, 12, group.workload.title()));
    // The bare row excludes nobody, and on a hot key it would dwarf every lock.
    let locks = || group.rows.iter().filter(|row| row.contender != Contender::Bare);
    let fastest = locks().map(|row| row.rate).fold(0.0, f64::max);
    for row in locks() {
        y += LINE;
        let length = (row.rate / fastest * LONGEST_BAR).ceil() as usize;
        let colour = match row.contender {
            Contender::Zklock | Contender::Batched => "#0969da",
            Contender::Confirm => "#80b8f5",
            Contender::Curator => "#d4760a",
            Contender::Crate | Contender::Bare => "#8c959f",
        };
        let curator = group.rate(Contender::Curator).filter(|_| row.contender.family() == Contender::Zklock);
        let ratio = curator.map(|curator| format!(" ({:.1}x)", row.rate / curator)).unwrap_or_default();
        shapes.push(text(x, y, 12, FAINT_INK, row.contender.title()));
        shapes.push(format!(
            r#"<rect x="{}" y="{}" width="{length}" height="12" fill="{colour}"/>"#,
            x + LABEL,
            y - 10
        ));
        shapes.push(text(x + LABEL + length + 6, y, 12, INK, &(whole(row.rate) + &ratio)));
    }
    y
}

fn heading(x: usize, y: usize, size: usize, words: &str) -> String {
    format!(r#"<g font-weight="bold">{}</g>"#, text(x, y, size, INK, words))
}

fn text(x: usize, y: usize, size: usize, colour: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" font-size="{size}" fill="{colour}">{words}</text>"#)
}
