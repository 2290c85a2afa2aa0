//! A call's values, as a person would read them.

use std::borrow::Cow;

use crate::Run;
use crate::calls::{Completed, Values};

/// The values that are places in the code, and those that mean nothing to a person.
const PLACES: [&str; 4] = ["stack", "site", "body", "kernel"];
const HIDDEN: [&str; 5] = ["cancelled", "freed", "remote_count", "shutdown", "startup"];

/// One value of a slice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument<'a> {
    /// An integer.
    Number(i64),
    /// A name or a path.
    Text(Cow<'a, str>),
}

pub(super) fn of<'a>(run: &'a Run, call: &'a Completed<'_>) -> Vec<(&'a str, Argument<'a>)> {
    let (entry, exit) = call.values(run);
    let value = |values: &Values<'a>, name: &str| {
        if PLACES.contains(&name) {
            // A whole stack ends in the call itself.
            let location = run
                .locations_of(values.stack(run.node_of(call.thread), name))
                .nth(usize::from(name == "stack"))?;
            return Some(Argument::Text((*location.frames.last()?.function).into()));
        }
        if values.ticket(name).is_some_and(|ticket| ticket.is_world) {
            return Some(Argument::Text("MPI_COMM_WORLD".into()));
        }
        let number = values.number(name).or_else(|| values.size(name)?.try_into().ok());
        number.map(Argument::Number).or_else(|| Some(Argument::Text(values.text(name)?.into())))
    };
    let mut arguments = Vec::new();
    for values in [entry, exit] {
        for name in values.names().filter(|name| !HIDDEN.contains(name)) {
            let title = if name == "stack" { "caller" } else { name };
            if arguments.iter().all(|(known, _)| *known != title) {
                arguments.extend(value(&values, name).map(|value| (title, value)));
            }
        }
    }
    arguments.extend(call.is_partial.then_some(("partial", Argument::Number(1))));
    arguments
}
