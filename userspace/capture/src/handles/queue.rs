//! The resolver's work in order, from which a process's variables can be taken out of turn.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Resolving;
use super::live::{Pages, without_final_zeros};
use crate::bpf::from_bytes;
use crate::bpf::types::{self, value_type};

/// Pages that the kernel has sent are in the ring already, so only a stalled drain takes this long.
const MAX_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Queue {
    incoming: Receiver<Resolving>,
    /// What was passed over on the way to some variables.
    backlog: VecDeque<Resolving>,
    /// The pages that the kernel copied as MPI_Finalize began, by address space.
    variables: FxHashMap<u64, Pages>,
}

impl Queue {
    pub(super) fn new(incoming: Receiver<Resolving>) -> Self {
        Self { incoming, backlog: VecDeque::new(), variables: FxHashMap::default() }
    }

    /// Waits for the next item. Gives `None` once the channel has closed.
    pub(super) fn next(&mut self) -> Option<Resolving> {
        while self.backlog.is_empty() {
            self.sort_in(self.incoming.recv().ok()?);
        }
        self.backlog.pop_front()
    }

    /// Removes an address space's variables, after waiting until `count` pages of them have come.
    pub(super) fn take_variables(&mut self, address_space: u64, count: usize) -> Pages {
        let deadline = Instant::now() + MAX_WAIT;
        while self.variables.get(&address_space).map_or(0, |pages| pages.borrow().len()) < count
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(item) = self.incoming.recv_timeout(left)
        {
            self.sort_in(item);
        }
        self.variables.remove(&address_space).unwrap_or_default()
    }

    fn sort_in(&mut self, item: Resolving) {
        match item {
            Resolving::Array(array) if array.event.value.r#type == value_type::VALUE_SHUTDOWN.0 => {
                if let Some(page) = from_bytes::<types::variables_page>(&array.bytes) {
                    let pages = self.variables.entry(page.address_space).or_default().get_mut();
                    pages.insert(
                        page.address,
                        without_final_zeros(&array.bytes[size_of_val(&page)..]),
                    );
                }
            }
            item => self.backlog.push_back(item),
        }
    }
}
