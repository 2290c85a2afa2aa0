//! The open connections, and which of them to close when there are too many.
//!
//! A new connection is never turned away, since a client that holds every place could then keep
//! all others out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use tokio::task::AbortHandle;

use super::clients::Client;
use super::limits::Place;

/// What is known of one connection. Its task owns this, so it is dropped when the connection closes.
pub(super) struct Connection {
    pub(super) client: Client,
    has_asked: AtomicBool,
    profile: OnceLock<Place>,
}

impl Connection {
    pub(super) fn new(client: Client) -> Self {
        Self { client, has_asked: AtomicBool::new(false), profile: OnceLock::new() }
    }

    /// Notes that its whole request has come.
    pub(super) fn note_request(&self) {
        self.has_asked.store(true, Ordering::Relaxed);
    }

    /// Keeps the place of its profile until it closes. A connection has only one request.
    pub(super) fn keep(&self, place: Place) {
        self.profile.get_or_init(|| place);
    }
}

pub(super) struct Pool {
    size: usize,
    /// Oldest first.
    open: Vec<(Weak<Connection>, AbortHandle)>,
}

impl Pool {
    pub(super) fn new(size: usize) -> Self {
        Self { size, open: Vec::new() }
    }

    /// Adds a connection and the task that serves it.
    pub(super) fn add(&mut self, connection: &Arc<Connection>, task: AbortHandle) {
        self.open.push((Arc::downgrade(connection), task));
    }

    /// Closes the connections that do not fit, and gives their number.
    pub(super) fn trim(&mut self) -> usize {
        self.open.retain(|(connection, _)| connection.strong_count() > 0);
        let excess = self.open.len().saturating_sub(self.size);
        if excess > 0 {
            let open = self.open.iter().filter_map(|(connection, _)| connection.upgrade());
            let mut closed = closing_order(&open.collect::<Vec<_>>());
            closed.truncate(excess);
            closed.sort_unstable();
            closed.into_iter().rev().for_each(|index| self.open.remove(index).1.abort());
        }
        excess
    }
}

/// The indices of the connections, such that each is of the client that then has the most left.
///
/// A client loses its oldest first. One that awaits a profile is old for good reason, so it goes after
/// the others. One that has sent no request goes before them, unless it is too new to have had the time.
fn closing_order(oldest_first: &[Arc<Connection>]) -> Vec<usize> {
    let mut least_needed_first = Vec::from_iter(0..oldest_first.len());
    least_needed_first.sort_by_cached_key(|&index| {
        let Connection { has_asked, profile, .. } = &*oldest_first[index];
        let is_idle = !has_asked.load(Ordering::Relaxed) && index < oldest_first.len() / 2;
        (profile.get().is_some(), !is_idle)
    });
    // How many connections its client has left when its turn comes.
    let (mut left, mut counts) = (vec![0; oldest_first.len()], HashMap::<Client, usize>::new());
    for &index in least_needed_first.iter().rev() {
        let count = counts.entry(oldest_first[index].client).or_default();
        *count += 1;
        left[index] = *count;
    }
    least_needed_first.sort_by_key(|&index| Reverse(left[index]));
    least_needed_first
}

#[cfg(test)]
mod tests {
    use super::super::limits::Caller;
    use super::*;

    /// Each word is a uid, with `r` if its request has come, or `p` if that is for a profile.
    fn closed(pool: &str) -> Vec<usize> {
        let connections = pool.split(' ').map(|word| {
            let connection = Connection::new(Client::User(word[..1].parse().unwrap()));
            if word.len() > 1 {
                connection.note_request();
            }
            if word.ends_with('p') {
                connection.keep(Arc::new(Caller { client: connection.client, has_token: false }));
            }
            Arc::new(connection)
        });
        closing_order(&connections.collect::<Vec<_>>())
    }

    #[test]
    fn the_client_that_has_most_loses_the_connection_that_it_needs_least() {
        assert_eq!(closed("1 2p 2p"), [1, 0, 2]);
        assert_eq!(closed("1 2r 2 2 2 2"), [2, 1, 3, 4, 0, 5]);
        assert_eq!(closed("1 2p 2r 2r 2r 2"), [2, 3, 4, 5, 0, 1]);
        assert_eq!(closed("1r 2 3 4"), [1, 0, 2, 3]);
    }
}
