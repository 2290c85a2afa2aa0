//! Starting a command as the user who asked, with all that it would have inherited from them.

mod command;
mod forwarding;
mod inheritance;
mod invoker;

pub use command::Launch;
pub use inheritance::was_ignored;
pub use invoker::Invoker;
