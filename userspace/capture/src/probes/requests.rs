//! The calls that submit or complete asynchronous I/O. `bpf/requests.h` sends the requests as their items.

use std::ops::Range;

use super::matching::Match;
use super::set::{ProbeSet, RequestSource};
use crate::bpf::types::request_source;

/// The values of an item, in the order of `enum request_value`.
const ITEM_VALUES: [&str; 6] = ["ring", "request", "step", "file", "source", "bytes"];

/// The source as BPF knows it, and how many of a call's arguments it reads.
fn source(found: &Match, set: &ProbeSet) -> Option<(request_source, usize)> {
    Some(match found.table(set)?.requests? {
        RequestSource::Liburing => (request_source::REQUESTS_LIBURING, 1),
        RequestSource::IoUringEnter => (request_source::REQUESTS_IO_URING_ENTER, 4),
        RequestSource::IoSubmit => (request_source::REQUESTS_IO_SUBMIT, 3),
        RequestSource::IoGetevents => (request_source::REQUESTS_IO_GETEVENTS, 4),
        RequestSource::Syscall => (request_source::REQUESTS_SYSCALL, 5),
    })
}

/// The numbers of the arguments that lead to a function's requests.
pub(super) fn arguments(found: &Match, set: &ProbeSet) -> Range<usize> {
    0..source(found, set).map_or(0, |(_, count)| count)
}

/// Makes its requests the items of a function's entry and exit, in place of any others.
pub(super) fn add_to_readings(set: &ProbeSet, found: &mut Match) {
    let Some((source, _)) = source(found, set) else { return };
    for reading in &mut found.readings {
        (reading.program.requests, reading.program.item_count) = (source.0, 0);
        reading.names.items = ITEM_VALUES.map(String::from).into();
    }
}
