//! The shorter forms of a function's name, which views show and `--function` takes.

/// Replaces each outermost bracketed part. The brackets in an operator's name are not such a part.
pub fn fold_brackets(name: &str, open: char, close: char, replacement: &str) -> String {
    let mut folded = String::new();
    let mut depth = 0;
    for character in name.chars() {
        let before = folded.strip_suffix([open, '-']).unwrap_or(&folded);
        if depth == 0 && (before.ends_with("operator") || character != open) {
            folded.push(character);
        } else if character == open {
            depth += 1;
        } else if character == close {
            depth -= 1;
            folded += if depth == 0 { replacement } else { "" };
        }
    }
    folded
}
