//! Lets a test that needs both cores have the machine to itself.

use std::any::Any;
use std::cell::RefCell;
use std::sync::{PoisonError, RwLock};

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Each test has a thread of its own, and its turn ends with that.
    static TURN: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

/// Waits until no other test is running, and keeps the others waiting until this one ends.
pub fn alone() {
    TURN.take();
    TURN.set(Some(Box::new(MACHINE.write().unwrap_or_else(PoisonError::into_inner))));
}

/// Waits until no test is running [`alone`].
pub(crate) fn share() {
    TURN.with_borrow_mut(|turn| {
        _ = turn
            .get_or_insert_with(|| Box::new(MACHINE.read().unwrap_or_else(PoisonError::into_inner)))
    });
}
