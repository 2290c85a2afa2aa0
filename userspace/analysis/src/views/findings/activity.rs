//! What a stack says about a thread: whether it does the job's work, or waits for another thread.

use std::cell::OnceCell;

use crate::category::Classifier;
use crate::run::Location;
use crate::{Category, Run};

/// How the names end of the C library's functions that wait for another thread or process.
const WAITING_CALLS: [&str; 11] = [
    "sched_yield",
    "wait4",
    "waitpid",
    "waitid",
    "poll",
    "select",
    "epoll_wait",
    "epoll_pwait",
    "sigtimedwait",
    "sigsuspend",
    "pause",
];

/// What the scheduler was doing with a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Running,
    /// Ready to run, and short of a CPU.
    Runnable,
    Blocked,
}

/// What a thread's time counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// The program's own code, or what that calls to compute, read or write.
    Work,
    /// A call of a GPU's runtime. It takes as long on a CPU as off one, since most of it is waiting.
    Gpu,
    /// A sleep for a fixed time.
    Sleep,
    /// Waiting in OpenMP's runtime, whether spinning or asleep.
    OpenMp,
    /// Any other waiting for a thread or a rank, whether spinning or asleep.
    Waiting,
}

/// The activity of each stack of a run.
pub(super) struct Activities<'a> {
    run: &'a Run,
    pub(super) classifier: Classifier<'a>,
    /// By stack: its activity on a CPU and when blocked, and whether it is in a parallel region.
    known: Vec<OnceCell<(Activity, Activity, bool)>>,
}

impl<'a> Activities<'a> {
    pub(super) fn new(run: &'a Run) -> Self {
        let known = vec![OnceCell::new(); run.stacks.len()];
        Self { run, classifier: Classifier::new(run), known }
    }

    /// The activity, and whether it is within a parallel region.
    pub(super) fn of(&self, stack: Option<u32>, state: State) -> (Activity, bool) {
        let (running, blocked, is_in_region) = match stack {
            Some(index) => *self.known[index as usize].get_or_init(|| self.sort(stack)),
            None => (Activity::Work, Activity::Waiting, false),
        };
        (if state == State::Blocked { blocked } else { running }, is_in_region)
    }

    /// The frames that the program's innermost one called, innermost first.
    pub(super) fn library_frames(&self, stack: Option<u32>) -> impl Iterator<Item = &'a Location> {
        self.run.locations_of(stack).take_while(|location| {
            !matches!(self.classifier.of_frame(location), Category::Binary | Category::Math)
        })
    }

    fn sort(&self, stack: Option<u32>) -> (Activity, Activity, bool) {
        let has = |category| {
            self.run.locations_of(stack).any(|frame| self.classifier.of_frame(frame) == category)
        };
        let calls = |is_wanted: fn(&str) -> bool| {
            self.library_frames(stack)
                .filter(|frame| &*self.run.modules[frame.module].name != "[kernel]")
                .any(|frame| is_wanted(frame.function()))
        };
        let category = self.classifier.of_stack(stack);
        let running = match category {
            Category::Omp => Activity::OpenMp,
            Category::Gpu if has(Category::Binary) => Activity::Gpu,
            Category::Mpi | Category::Pthread | Category::Gpu => Activity::Waiting,
            _ if calls(|name| WAITING_CALLS.iter().any(|call| name.ends_with(call))) => {
                Activity::Waiting
            }
            _ if calls(|name| name.contains("nanosleep")) => Activity::Sleep,
            _ => Activity::Work,
        };
        // C++ and Rust wait on a futex through `syscall`. The loader's waits are not the program's.
        let waits = running == Activity::Work
            && (category == Category::Others || calls(|name| name == "syscall"));
        (running, if waits { Activity::Waiting } else { running }, has(Category::Omp))
    }
}
