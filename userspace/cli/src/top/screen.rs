//! What the live view shows, and what each key does to that.

use std::sync::Arc;

use bprof_analysis::views::{functions, load, stacks, waits};
use bprof_analysis::{Error, Filter, Frame, Run};
use bprof_recording::{Chunk, Nanos};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

pub(super) const ORDERS: [&str; 4] = ["rank", "CPU", "MPI wait", "OMP wait"];
const MAX_STACKS: usize = 20;

/// How far the reader has gone in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Job,
    Process(u32),
    /// The pid and the tid.
    Thread(u32, u32),
}

pub(super) enum Action {
    Quit,
    Save,
}

/// One stack of a thread.
pub(super) struct Stack {
    /// Its share of the time shown.
    pub(super) percent: f64,
    pub(super) state: &'static str,
    pub(super) incomplete_reason: Option<&'static str>,
    pub(super) frames: Vec<Arc<Frame>>,
}

#[derive(Default)]
pub(super) struct Figures {
    pub(super) elapsed: Nanos,
    pub(super) window: Nanos,
    pub(super) lost: u64,
    pub(super) rows: Vec<load::Row>,
    pub(super) functions: Vec<functions::Row>,
    pub(super) stacks: Vec<Stack>,
}

pub(super) struct Screen {
    pub(super) title: String,
    pub(super) message: String,
    pub(super) level: Level,
    pub(super) order: usize,
    pub(super) filter: String,
    pub(super) is_typing: bool,
    pub(super) is_paused: bool,
    pub(super) has_ended: bool,
    /// The chosen row, or among stacks the first line.
    pub(super) cursor: TableState,
    pub(super) figures: Figures,
    excerpt: Option<Arc<Chunk>>,
}

impl Screen {
    pub(super) fn new(title: String, message: String) -> Self {
        let (order, filter, is_typing, is_paused, has_ended, figures, excerpt) = Default::default();
        let cursor = TableState::new().with_selected(0);
        Self {
            title,
            message,
            level: Level::Job,
            order,
            filter,
            is_typing,
            is_paused,
            has_ended,
            cursor,
            figures,
            excerpt,
        }
    }

    pub(super) fn update(
        &mut self,
        excerpt: Arc<Chunk>,
        elapsed: Nanos,
        lost: u64,
    ) -> Result<(), Error> {
        (self.excerpt, self.figures.elapsed, self.figures.lost) = (Some(excerpt), elapsed, lost);
        let chosen = self.chosen();
        self.compute()?;
        self.choose(chosen);
        Ok(())
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Result<Option<Action>, Error> {
        let (level, chosen) = (self.level, self.chosen());
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Ok(Some(Action::Quit));
            }
            KeyCode::Char(letter) if self.is_typing => self.filter.extend(letter.to_lowercase()),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter if self.is_typing => self.is_typing = false,
            KeyCode::Esc if self.is_typing || !self.filter.is_empty() => {
                (self.is_typing, self.filter) = Default::default()
            }
            KeyCode::Char('q') => return Ok(Some(Action::Quit)),
            KeyCode::Char('w') => return Ok(Some(Action::Save)),
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('s') => self.order = (self.order + 1) % ORDERS.len(),
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Up | KeyCode::Char('k') => self.cursor.scroll_up_by(1),
            KeyCode::Down | KeyCode::Char('j') => self.cursor.scroll_down_by(1),
            KeyCode::PageUp => self.cursor.scroll_up_by(10),
            KeyCode::PageDown => self.cursor.scroll_down_by(10),
            KeyCode::Enter | KeyCode::Right => self.level = chosen.unwrap_or(level),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => {
                self.level =
                    if let Level::Thread(pid, _) = level { Level::Process(pid) } else { Level::Job }
            }
            _ => {}
        }
        self.compute()?;
        if self.level != level {
            self.cursor = TableState::new().with_selected(0);
            self.choose(Some(level));
        }
        Ok(None)
    }

    /// Where the cursor's row leads.
    fn chosen(&self) -> Option<Level> {
        let row = self.figures.rows.get(self.cursor.selected()?).or(self.figures.rows.last());
        row.map(level_of).filter(|_| !matches!(self.level, Level::Thread(..)))
    }

    fn choose(&mut self, level: Option<Level>) {
        if let Some(index) = self.figures.rows.iter().position(|row| Some(level_of(row)) == level) {
            self.cursor.select(Some(index));
        }
    }

    fn compute(&mut self) -> Result<(), Error> {
        let Some(excerpt) = &self.excerpt else { return Ok(()) };
        let whole = Run::of_chunk(excerpt.clone(), Filter::default())?;
        let mut rows = load::compute(&whole);
        rows.retain(|row| match self.level {
            Level::Job => row.thread.is_none(),
            Level::Process(pid) => row.pid == pid && row.thread.is_some(),
            thread @ Level::Thread(..) => level_of(row) == thread,
        });
        let threads: Vec<_> = rows.iter().filter_map(|row| Some(row.thread?.0)).collect();
        self.figures.window = whole.duration();
        let run = if threads.is_empty() {
            whole
        } else {
            Run::of_chunk(excerpt.clone(), Filter { threads, ..Filter::default() })?
        };
        let has = |text: &str| text.to_lowercase().contains(&self.filter);
        let is_thread = matches!(self.level, Level::Thread(..)) && !rows.is_empty();
        self.figures.stacks = if is_thread { stacks_of(&run, has) } else { Vec::new() };
        self.figures.functions =
            if rows.is_empty() { Vec::new() } else { functions::compute(&run).rows };
        // A filter names either processes or code.
        let names = |row: &load::Row| {
            has(&format!(
                "{} {} rank {}{}",
                row.name,
                row.pid,
                row.rank.map(|rank| rank.to_string()).unwrap_or_default(),
                row.world.suffix()
            ))
        };
        let names_rows = rows.iter().any(names);
        rows.retain(|row| !names_rows || names(row));
        self.figures.functions.retain(|row| {
            if names_rows { row.time_s > 0.0 } else { has(&row.name) || has(&row.module) }
        });
        let key = |row: &load::Row| [0.0, row.cpu_pct, row.mpi_pct, row.openmp_pct][self.order];
        rows.sort_by(|a, b| key(b).total_cmp(&key(a)));
        self.figures.rows = rows;
        Ok(())
    }
}

fn level_of(row: &load::Row) -> Level {
    row.thread.map_or(Level::Process(row.pid), |(tid, _)| Level::Thread(row.pid, tid))
}

/// The longest, running or not, of those with a function that `is_wanted`.
fn stacks_of(run: &Run, is_wanted: impl Fn(&str) -> bool) -> Vec<Stack> {
    let share = |seconds: f64| 100.0 * seconds / run.duration().seconds();
    let running = stacks::compute(run).rows.into_iter().map(|row| Stack {
        percent: share(row.exclusive_s),
        state: "running",
        incomplete_reason: row.incomplete_reason,
        frames: row.frames,
    });
    let waiting = waits::compute(run).rows.into_iter().map(|row| {
        let state =
            if row.state == waits::State::Runnable { "waiting for a CPU" } else { "sleeping" };
        Stack {
            percent: share(row.time_s),
            state,
            incomplete_reason: row.incomplete_reason,
            frames: row.frames,
        }
    });
    let mut all: Vec<_> = running
        .chain(waiting)
        .filter(|stack| stack.frames.iter().any(|frame| is_wanted(&frame.function)))
        .collect();
    all.sort_by(|a, b| b.percent.total_cmp(&a.percent));
    all.truncate(MAX_STACKS);
    all
}
