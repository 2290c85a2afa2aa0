//! Finds secrets in text of any form: an argument, a shell script, JSON, a header, a URL or a path.
//!
//! The text is a target's, so each search takes time in proportion to its length.

use std::ops::Range;

use super::{REDACTED, names, words};

/// How the tokens of well-known services begin, and the fewest letters and digits in a row that follow.
/// The beginnings that an ordinary name could have need the longest run.
const TOKENS: [(&str, usize); 21] = [
    ("ghp_", 8),
    ("gho_", 8),
    ("ghs_", 8),
    ("ghu_", 8),
    ("ghr_", 8),
    ("github_pat_", 4),
    ("glpat-", 4),
    ("xoxb-", 4),
    ("xoxp-", 4),
    ("xoxa-", 4),
    ("nvapi-", 8),
    ("sk_live_", 8),
    ("hvs.", 16),
    ("sk-", 16),
    ("hf_", 16),
    ("npm_", 16),
    ("pypi-", 16),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 8),
    ("eyJ", 12),
];
/// The rest of an address with one of these in it lets anyone post to a chat.
const WEBHOOKS: [&str; 2] = ["hooks.slack.com/services/", "/api/webhooks/"];
const QUOTES: [u8; 2] = [b'"', b'\''];

type Spans = Vec<Range<usize>>;

/// `text` with its secrets replaced.
pub(super) fn redact(text: &str) -> String {
    let mut spans = secrets_in(text, true);
    find_announced_words(text, &mut spans);
    replace(text, spans)
}

/// The same for the name of a thread, a GPU kernel or a range, which is prose or C++. Nothing after
/// `token` or `forward pass:` is a secret there.
pub(super) fn redact_name(name: &str) -> String {
    replace(name, secrets_in(name, false))
}

fn secrets_in(text: &str, colon_assigns: bool) -> Spans {
    let mut spans = Spans::from_iter(text.contains("PRIVATE KEY").then_some(0..text.len()));
    find_logins(text, &mut spans);
    find_tokens(text, &mut spans);
    find_named_values(text, colon_assigns, &mut spans);
    spans
}

/// [`redact`] for a path, in which a secret ends with its folder's or its file's name.
pub(super) fn redact_path(path: &str) -> String {
    if path.contains("://") {
        return redact(path);
    }
    path.split('/').map(redact).collect::<Vec<_>>().join("/")
}

/// Replaces each span, and overlapping ones together.
pub(super) fn replace(text: &str, mut spans: Spans) -> String {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    let (mut hidden, mut copied) = (String::new(), None);
    for span in spans {
        if copied.is_none_or(|copied| span.start > copied) {
            hidden += &text[copied.unwrap_or(0)..span.start];
            hidden += REDACTED;
        }
        copied = copied.max(Some(span.end));
    }
    hidden + &text[copied.unwrap_or(0)..]
}

/// The offset of the first byte from `start` on that `ends` accepts, or else the text's length.
fn end_of(text: &str, start: usize, ends: impl Fn(u8) -> bool) -> usize {
    text.as_bytes()[start..].iter().position(|&byte| ends(byte)).map_or(text.len(), |at| start + at)
}

/// The pieces between the characters that `separates` accepts, each with its offset.
fn pieces(text: &str, separates: fn(char) -> bool) -> impl Iterator<Item = (usize, &str)> + Clone {
    text.split(separates).map(move |piece| (piece.as_ptr().addr() - text.as_ptr().addr(), piece))
}

/// `scheme://LOGIN@host`, and `user:PASSWORD@host`.
fn find_logins(text: &str, spans: &mut Spans) {
    for (offset, word) in pieces(text, char::is_whitespace) {
        let mut start = offset;
        for (index, part) in word.split("://").enumerate() {
            let authority = part.split('/').next().unwrap_or(part);
            if index > 0 {
                // A password may have slashes in it, and then the host comes after the last `@`.
                let login = if authority.contains(':') { part } else { authority };
                spans.extend(login.rfind('@').map(|at| start..start + at));
            } else {
                for (within, name) in pieces(part, |character| character == '/') {
                    let shifted =
                        |span: Range<usize>| start + within + span.start..start + within + span.end;
                    spans.extend(password_before_host(name).map(shifted));
                }
            }
            start += part.len() + "://".len();
        }
        let webhook = WEBHOOKS.iter().find_map(|known| Some(word.find(known)? + known.len()));
        spans.extend(webhook.map(|at| offset + at..offset + word.len()));
    }
}

/// C++ names have `::`, and a container's image is `name:tag@sha256:digest`.
fn password_before_host(name: &str) -> Option<Range<usize>> {
    let (login, host) = name.rsplit_once('@')?;
    let (user, password) = login.split_once(':')?;
    (!password.starts_with(':') && !host.starts_with("sha256:"))
        .then(|| user.len() + 1..login.len())
}

fn find_tokens(text: &str, spans: &mut Spans) {
    let separates = |character| !u8::try_from(character).is_ok_and(names::is_name_byte);
    for (offset, word) in pieces(text, separates) {
        let starts = pieces(word, |character| "_-.".contains(character)).map(|(start, _)| start);
        let longest = word.split(['_', '-', '.']).map(str::len).max().unwrap_or(0);
        let tokens = TOKENS.iter().filter(|(_, shortest)| *shortest <= longest).filter_map(
            |(prefix, shortest)| {
                let start = starts.clone().find(|&start| word[start..].starts_with(prefix))?;
                let mut runs = word[start + prefix.len()..].split(['_', '-', '.']);
                runs.any(|run| run.len() >= *shortest).then_some(start)
            },
        );
        spans.extend(tokens.min().map(|start| offset + start..offset + word.len()));
    }
}

/// `name=VALUE`, `name: VALUE` and `"name": "VALUE"`, where the name is a secret's.
fn find_named_values(text: &str, colon_assigns: bool, spans: &mut Spans) {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while at < bytes.len() {
        let name_start = end_of(text, at, names::is_name_byte);
        at = end_of(text, name_start, |byte| !names::is_name_byte(byte));
        let after_quote = end_of(text, at, |byte| !b"\\\"']".contains(&byte));
        let sign = end_of(text, after_quote, |byte| byte != b' ');
        let (name, before) = (&text[name_start..at], name_start.checked_sub(1).map(|at| bytes[at]));
        let is_assigned = match &bytes[sign..] {
            [b':', b':', ..] | [b':', b'/', ..] => false,
            // In a list of folders, such as `/opt/keys:lib`, a colon assigns nothing.
            [b':', ..] => (colon_assigns || after_quote > at) && before != Some(b'/'),
            rest => rest.starts_with(b"="),
        };
        // Azure signs a URL with `sig`, which elsewhere is more often a sigma.
        let is_signature = name == "sig" && matches!(before, Some(b'?' | b'&'));
        if !is_assigned || !(is_signature || names::is_secret(name)) {
            continue;
        }
        let is_spaced = bytes[sign] == b':' || sign > after_quote || name_start == 0;
        let start = end_of(text, sign + 1, |byte| !(is_spaced && b" >".contains(&byte)));
        let is_field = after_quote > at;
        let value = match (&bytes[start..], before) {
            ([quote, ..], _) if QUOTES.contains(quote) && (is_field || name_start > 0) => {
                let end = closing_quote(bytes, start + 1, *quote);
                // A shell joins `'it'\''s'` into one word.
                let is_joined =
                    !is_field && bytes.get(end + 1).is_some_and(|next| b"\\\"'".contains(next));
                if is_joined { start..shell_word_end(bytes, start) } else { start + 1..end }
            }
            _ if text[start..].starts_with(REDACTED) && is_field => start..start,
            // Where a nested or an escaped value ends is not worked out.
            ([b'{' | b'[' | b'\\', ..], _) if !text[start..].starts_with(REDACTED) => {
                start..text.len()
            }
            _ if is_field => start..end_of(text, start, |byte| b",}\n".contains(&byte)),
            (_, Some(quote)) if QUOTES.contains(&quote) => {
                start..closing_quote(bytes, start, quote)
            }
            // It is a whole argument, or a field of a connection string, and so may have spaces.
            (_, None | Some(b';' | b'=' | b',')) => start..text.len(),
            _ if is_spaced => start..end_of(text, start, |byte| byte == b'\n'),
            _ => start..shell_word_end(bytes, start),
        };
        at = at.max(value.end);
        spans.push(value);
    }
}

/// The offset of the `quote` that ends a string which begins at `start`, or else the text's length.
fn closing_quote(bytes: &[u8], mut start: usize, quote: u8) -> usize {
    while start < bytes.len() && bytes[start] != quote {
        start += if bytes[start] == b'\\' && quote == b'"' { 2 } else { 1 };
    }
    start.min(bytes.len())
}

/// Where a shell would end the word that begins at `at`.
fn shell_word_end(bytes: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = bytes.get(at).filter(|byte| !byte.is_ascii_whitespace()) {
        at = match byte {
            b'\\' => at + 2,
            b'"' | b'\'' => closing_quote(bytes, at + 1, byte) + 1,
            _ => at + 1,
        };
    }
    at.min(bytes.len())
}

/// The text may be a command line, as the argument of `sh -c` is, or a list of its words in JSON.
fn find_announced_words(text: &str, spans: &mut Spans) {
    let (bytes, mut finder, mut end) = (text.as_bytes(), words::Finder::default(), 0);
    while end < bytes.len() {
        let start = end_of(text, end, |byte| !byte.is_ascii_whitespace());
        let plain_end = end_of(text, start, |byte| byte.is_ascii_whitespace());
        let word = text[start..plain_end].trim_start_matches(['"', '\'', '[', '(']);
        let word_start = plain_end - word.len();
        end = plain_end;
        // The value of `name:` has been found already, with its proper end.
        if !word.ends_with(':')
            && let Some(within) = finder.secret_in(word.trim_end_matches(['"', '\'', ',']))
        {
            end = shell_word_end(bytes, start);
            spans.push(if within == 0 { start } else { word_start + within }..end);
        }
    }
}
