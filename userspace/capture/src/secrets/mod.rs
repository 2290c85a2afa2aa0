//! Keeps secrets out of a recording, since people mail recordings around.
//!
//! An environment variable keeps its value only if it bears on performance. In the text that is
//! kept, such as command lines and paths, whatever looks like a secret is replaced.

mod known;
mod names;
mod redactor;
mod text;
mod variables;
mod words;

pub use known::KnownSecrets;
pub(crate) use redactor::Redactor;

/// What stands in the place of text that is not stored.
const REDACTED: &str = "[redacted]";

/// The value of the variable `name`, with any secret in it hidden.
pub fn redact_variable(name: &str, value: &str) -> String {
    if !value.is_empty() && names::is_secret_variable(name) {
        return REDACTED.into();
    }
    text::redact(value)
}

/// A command line with its secrets hidden.
pub fn redact_arguments(arguments: &[String]) -> Vec<String> {
    let mut finder = words::Finder::default();
    let each = arguments.iter().map(|argument| match finder.secret_in(argument) {
        Some(start) => text::redact(&argument[..start]) + REDACTED,
        None => text::redact(argument),
    });
    each.collect()
}

#[cfg(test)]
mod tests;
