//! Draws the live view.

use bprof_analysis::Category;
use bprof_analysis::views::load;
use bprof_output::{printable, short_function};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table};

use super::screen::{Figures, Level, ORDERS, Screen};

/// In the order of a bar. The runtimes have a texture of their own, for those who see no colour.
const LOOKS: [(Category, &str, u8); 11] = [
    (Category::Binary, "█", 74),
    (Category::Math, "█", 227),
    (Category::String, "█", 158),
    (Category::Memory, "█", 97),
    (Category::Io, "█", 166),
    (Category::System, "█", 245),
    (Category::Others, "█", 252),
    (Category::Pthread, "█", 25),
    (Category::Gpu, "▓", 36),
    (Category::Omp, "░", 175),
    (Category::Mpi, "▒", 214),
];
const COLUMNS: [u16; 7] = [5, 6, 8, 15, 6, 9, 9];
const KEYS: &str = "q quit  Enter in  Esc out  p pause  s sort  / filter  w save";

pub(super) fn draw(frame: &mut Frame<'_>, screen: &mut Screen) {
    let rows = (screen.figures.rows.len() + 2).min((frame.area().height / 2).into()) as u16;
    let [heading, table, legend, below, footer] =
        Layout::vertical([Length(1), Length(rows), Length(1), Fill(1), Length(1)])
            .areas(frame.area());
    frame.render_widget(heading_line(screen), heading);
    draw_rows(frame, screen, table);
    let used = LOOKS.iter().filter(|(category, ..)| {
        screen.figures.rows.iter().any(|row| row.shares.percent(*category) >= Some(0.5))
    });
    frame.render_widget(
        Line::from_iter(used.flat_map(|&(category, mark, colour)| {
            [mark.fg(Color::Indexed(colour)), format!(" {}  ", category.title()).into()]
        }))
        .right_aligned(),
        legend,
    );
    match screen.level {
        Level::Thread(..) => draw_stacks(frame, screen, below),
        _ => draw_functions(frame, &screen.figures, below),
    }
    let filter = (screen.is_typing || !screen.filter.is_empty())
        .then(|| format!("filter: {}{}  ", screen.filter, if screen.is_typing { "_" } else { "" }));
    let message = (!screen.message.is_empty()).then(|| format!("{}  ", screen.message));
    frame.render_widget(
        Line::from_iter(
            filter
                .into_iter()
                .chain(message)
                .map(|text| printable(&text).bold())
                .chain([KEYS.dim()]),
        ),
        footer,
    );
}

fn heading_line(screen: &Screen) -> Line<'static> {
    let Figures { elapsed, window, lost, .. } = screen.figures;
    let state = if screen.has_ended {
        " ENDED "
    } else if screen.is_paused {
        " PAUSED "
    } else {
        ""
    };
    let facts = format!(
        " at {:.0} s, over the last {:.0} s, {lost} lost  ",
        elapsed.seconds(),
        window.seconds()
    );
    Line::from_iter([
        format!("bpftrace-prof top: {}", printable(&screen.title)).bold(),
        " ".into(),
        state.reversed(),
        facts.into(),
    ])
}

fn section(title: String) -> Block<'static> {
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(format!("{title} ").bold().not_dim())
}

fn number(value: f64) -> Line<'static> {
    Line::from(format!("{value:.1}")).right_aligned()
}

fn draw_rows(frame: &mut Frame<'_>, screen: &mut Screen, area: Rect) {
    let Figures { rows, .. } = &screen.figures;
    let (title, first, second) = match screen.level {
        Level::Job => (format!("Processes, by {}", ORDERS[screen.order]), "Rank", "Pid"),
        Level::Process(pid) => {
            (format!("Threads of process {pid}, by {}", ORDERS[screen.order]), "Thread", "Tid")
        }
        Level::Thread(pid, tid) => (format!("Thread {tid} of process {pid}"), "Thread", "Tid"),
    };
    // The first column is that of the MPI world.
    let has_worlds = screen.level == Level::Job && rows.iter().any(|row| !row.world.is_only());
    let hidden = usize::from(!has_worlds);
    let room = f64::from(
        area.width.saturating_sub(COLUMNS[hidden..].iter().map(|width| width + 1).sum::<u16>() + 2),
    );
    let most = rows.iter().map(|row| row.cpu_pct).fold(100.0, f64::max);
    let lines = rows.iter().map(|row| {
        let (index, id) =
            row.thread.map_or((row.rank, row.pid), |(tid, number)| (Some(number), tid));
        let names = [
            row.world.number().map_or("-".into(), |world| world.to_string()),
            index.map_or("-".into(), |index| index.to_string()),
            id.to_string(),
            printable(&row.name),
        ]
        .map(Line::from);
        Row::new(
            names
                .into_iter()
                .skip(hidden)
                .chain([row.cpu_pct, row.mpi_pct, row.openmp_pct].map(number))
                .chain([bar(row, room * row.cpu_pct / most)]),
        )
    });
    let figures = ["CPU %", "MPI wait", "OMP wait"].map(|title| Line::from(title).right_aligned());
    let heading = Row::new(
        ["World", first, second, "Name"]
            .map(Line::from)
            .into_iter()
            .skip(hidden)
            .chain(figures)
            .chain(["CPU time by category".into()]),
    )
    .dim();
    let table = Table::new(lines, COLUMNS.map(Length).into_iter().skip(hidden).chain([Fill(1)]))
        .header(heading)
        .block(section(title));
    match screen.level {
        Level::Thread(..) => frame.render_widget(table, area),
        _ => frame.render_stateful_widget(
            table.highlight_symbol("> ").row_highlight_style(Style::new().bold()),
            area,
            &mut screen.cursor,
        ),
    }
    screen.cursor.selected_mut().get_or_insert(0);
}

fn bar(row: &load::Row, length: f64) -> Line<'static> {
    let (mut share, mut drawn) = (0.0, 0);
    Line::from_iter(LOOKS.map(|(category, mark, colour)| {
        share += row.shares.percent(category).unwrap_or_default() / 100.0;
        let end = (share * length).round() as usize;
        mark.repeat(end - std::mem::replace(&mut drawn, end)).fg(Color::Indexed(colour))
    }))
}

fn draw_functions(frame: &mut Frame<'_>, figures: &Figures, area: Rect) {
    let widths = [Length(7), Length(10), Fill(1), Length((area.width / 4).min(24))];
    let room = usize::from(area.width.saturating_sub(20 + (area.width / 4).min(24))).max(1);
    let lines = figures.functions.iter().take(area.height.into()).map(|row| {
        Row::new([
            number(row.coverage_pct),
            number(row.with_callees_pct),
            short_function(&printable(&row.name), room).into(),
            printable(&row.module).dim().into(),
        ])
    });
    let heading = Row::new([
        Line::from("Own %").right_aligned(),
        Line::from("+Callees").right_aligned(),
        "Function".into(),
        "Module".into(),
    ])
    .dim();
    frame.render_widget(
        Table::new(lines, widths).header(heading).block(section("Hot functions".into())),
        area,
    );
}

fn draw_stacks(frame: &mut Frame<'_>, screen: &mut Screen, area: Rect) {
    let mut lines = Vec::new();
    for stack in &screen.figures.stacks {
        let cut = stack
            .incomplete_reason
            .map(|reason| format!(" [incomplete: {reason}]"))
            .unwrap_or_default();
        lines.push(Line::from(format!("{:.1}% {}{cut}", stack.percent, stack.state).bold()));
        lines.extend(stack.frames.iter().rev().map(|each| {
            let source = each
                .file
                .as_ref()
                .and_then(|path| path.rsplit('/').next())
                .zip(each.line)
                .map(|(file, line)| format!(" {file}:{line}"));
            let place = format!(
                "  {}{}{}",
                if each.inlined { "inlined, " } else { "" },
                each.module,
                source.unwrap_or_default()
            );
            Line::from_iter([
                Span::from("  "),
                short_function(&printable(&each.function), usize::from(area.width) * 2 / 3 + 1)
                    .into(),
                printable(&place).dim(),
            ])
        }));
    }
    let first = screen.cursor.selected().unwrap_or(0).min(lines.len().saturating_sub(1));
    screen.cursor.select(Some(first));
    frame.render_widget(
        Paragraph::new(lines.split_off(first)).block(section("Stacks, innermost first".into())),
        area,
    );
}
