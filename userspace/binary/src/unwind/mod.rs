//! Stack unwinding without frame pointers: compact rules, and a walker that applies them.

mod eh_frame;
mod rule;
mod table;
mod walk;

pub use rule::{Recovery, Rule, RuleKind, SavedAt, register};
pub use table::{Row, UnwindTable};
pub use walk::{Code, Outcome, Registers, Target, walk};
