//! `bpftrace-prof top`: the live view.

mod draw;
mod screen;
mod spool;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use bprof_analysis::Live;
use bprof_capture::{Invoker, Profiler, Selection};
use parking_lot::Mutex;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use crate::args::{Pids, Top};
use crate::folder::Folder;
use crate::naming::Naming;
use crate::settings::Key;
use crate::signals::Signals;
use crate::{options, record};
use screen::{Action, Screen};
use spool::Spool;

/// The figures are those of about this much of the past.
const WINDOW: Duration = Duration::from_millis(5500);
const POLL: Duration = Duration::from_millis(200);

/// What the capture's threads and the terminal's share.
struct Feed {
    live: Mutex<Live>,
    should_stop: AtomicBool,
    has_ended: AtomicBool,
}

/// Gives the terminal back however we leave, also by a panic.
struct Restorer;

impl Drop for Restorer {
    fn drop(&mut self) {
        ratatui::try_restore().ok();
        ratatui::crossterm::execute!(io::stdout(), ratatui::crossterm::cursor::Show).ok();
    }
}

pub fn run(args: &Top) -> Result<()> {
    let invoker = Invoker::detect();
    let mut settings = options::settings(&args.capture, args.output.as_deref(), &invoker)?;
    settings.set_default(Key::PROBES, "none");
    let options = options::options(&args.capture, &settings, &invoker)?;
    let (pids, first) = (
        Pids::all(&args.target.pids),
        options::namesake(&args.target, options.redact)?.unwrap_or_default(),
    );
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "top needs a terminal; leave out `top` to make a recording"
    );
    let selection = args
        .target
        .scope()?
        .map_or(Selection::Running(&pids), |scope| Selection::Scope { scope, is_endless: false });
    let (mut signals, profiler, spool) =
        (Signals::watch()?, Profiler::load(options, selection)?, Spool::new()?);
    let naming = Naming {
        settings: &settings,
        process: &first,
        environment: &[],
        launched: &jiff::Zoned::now(),
    };
    let mut folder = None;
    let mut save = || {
        if folder.is_none() {
            let (made, file) = Folder::create(args.output.as_deref(), &naming, &invoker)?;
            folder = Some(made);
            spool.move_to(file)?;
        }
        Ok(folder
            .as_ref()
            .map(|folder| format!("saving to {}", folder.path.display()))
            .unwrap_or_default())
    };
    let screen = Screen::new(
        first.name.clone(),
        args.output.as_ref().map(|_| save()).transpose()?.unwrap_or_default(),
    );
    let feed = Feed {
        live: Mutex::new(Live::new(WINDOW)),
        should_stop: false.into(),
        has_ended: false.into(),
    };
    let (recorded, shown) = std::thread::scope(|scope| {
        let viewer = scope.spawn(|| {
            let _restorer = Restorer;
            show(ratatui::try_init()?, screen, &feed, &mut save, &mut signals)
        });
        let mut writer = spool.writer();
        let output = |chunk| {
            feed.live.lock().add(&chunk);
            writer.iter_mut().try_for_each(|writer| writer.write(&chunk))
        };
        let recorded = profiler.stream(output, |_| {
            if viewer.is_finished() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        feed.should_stop.store(recorded.is_err(), Ordering::Relaxed);
        feed.has_ended.store(true, Ordering::Relaxed);
        (recorded, viewer.join())
    });
    recorded?;
    shown.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    spool.check()?;
    folder.map_or(Ok(()), |mut folder| {
        invoker.access(|| Ok(record::finish(&mut folder, &settings, &invoker)))?
    })
}

fn show(
    mut terminal: DefaultTerminal,
    mut screen: Screen,
    feed: &Feed,
    mut save: impl FnMut() -> Result<String>,
    signals: &mut Signals,
) -> Result<()> {
    let (mut shown, mut is_stale) = (None, true);
    while signals.received().is_none() && !feed.should_stop.load(Ordering::Relaxed) {
        let (has_ended, live) = (feed.has_ended.load(Ordering::Relaxed), feed.live.lock());
        let (now, lost) = (live.now(), live.tables().progress().lost());
        let excerpt = (!screen.is_paused && shown.replace(now) != Some(now))
            .then(|| live.excerpt(now.since(WINDOW.into()), |_| true));
        drop(live);
        is_stale |=
            excerpt.is_some() || std::mem::replace(&mut screen.has_ended, has_ended) != has_ended;
        excerpt.map(|excerpt| screen.update(excerpt, now, lost)).transpose()?;
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| draw::draw(frame, &mut screen))?;
        }
        is_stale = event::poll(POLL)?;
        if is_stale && let Event::Key(key) = event::read()? {
            match screen.press(key)? {
                Some(Action::Quit) => break,
                Some(Action::Save) => {
                    screen.message = save().unwrap_or_else(|error| error.to_string())
                }
                None => {}
            }
        }
    }
    Ok(())
}
