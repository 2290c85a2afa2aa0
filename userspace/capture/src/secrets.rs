//! Hides what looks like a secret in an environment or a command line, as people mail recordings around.

/// What stands in a secret's place.
const REDACTED: &str = "[redacted]";

/// A name with one of these anywhere in it is a secret's.
const NAME_PARTS: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "cookie",
    "authorization",
    "precondition_transports",
];
/// So is one with one of these as a whole word.
const NAME_WORDS: [&str; 8] = ["key", "pass", "pwd", "auth", "jwt", "pat", "sas", "dsn"];
/// How the tokens of well-known services begin.
const VALUE_STARTS: [&str; 13] = [
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "sk-",
    "hf_",
    "pypi-",
    "AKIA",
    "AIza",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 20;

/// The value of the variable `name`, with any secret in it hidden.
pub fn redact_variable(name: &str, value: &str) -> String {
    if !value.is_empty() && is_secrets_name(name) || value.contains("PRIVATE KEY") {
        return REDACTED.into();
    }
    // It may hold a command line, as SUDO_COMMAND does.
    hide_in_words(value.split(' '), hide_in_word).join(" ")
}

/// A command line with its secrets hidden: `--token=X`, `--token X`, and passwords in URLs.
pub fn redact_arguments(arguments: &[String]) -> Vec<String> {
    hide_in_words(arguments.iter().map(String::as_str), |argument| redact_variable("", argument))
}

fn hide_in_words<'a>(
    words: impl Iterator<Item = &'a str>,
    hide: fn(&str) -> String,
) -> Vec<String> {
    let mut is_announced = false;
    let hidden = words.map(|word| {
        let is_flag = word.starts_with('-');
        let announces = (is_flag && !word.contains(['=', ' ']) && is_secrets_name(word))
            || word.eq_ignore_ascii_case("bearer");
        match std::mem::replace(&mut is_announced, announces) && !is_flag {
            true => REDACTED.into(),
            false => hide(word),
        }
    });
    hidden.collect()
}

fn hide_in_word(word: &str) -> String {
    let mut hidden = String::new();
    let mut follows_name = false;
    for part in word.split_inclusive(['=', '&', ';', '?']) {
        let text = part.trim_end_matches(['=', '&', ';', '?']);
        let is_token = text.len() >= SHORTEST_TOKEN
            && VALUE_STARTS.iter().any(|start| text.starts_with(start))
            && !text.contains('/');
        if follows_name || is_token {
            // A secret may itself hold any of the separators.
            return hidden + REDACTED;
        }
        follows_name = part.ends_with('=') && !text.contains('/') && is_secrets_name(text);
        hidden += &without_login(part);
    }
    hidden
}

/// `https://user:password@host` loses all between the slashes and the host.
fn without_login(text: &str) -> String {
    let login = text.split_once("://").and_then(|(scheme, rest)| {
        let at = rest.split('/').next()?.rfind('@')?;
        Some(format!("{scheme}://{REDACTED}{}", &rest[at..]))
    });
    login.unwrap_or_else(|| text.into())
}

fn is_secrets_name(name: &str) -> bool {
    let lower = name.to_lowercase();
    let mut words = lower.split(|character: char| !character.is_alphanumeric());
    !["PWD", "SSH_AUTH_SOCK"].contains(&name)
        && (NAME_PARTS.iter().any(|part| lower.contains(part))
            || words.any(|word| NAME_WORDS.contains(&word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_its_name_or_its_shape() {
        for (name, value, expected) in [
            ("AWS_SECRET_ACCESS_KEY", "abc", REDACTED),
            ("SLURM_JWT", "abc", REDACTED),
            ("MYSQL_PWD", "abc", REDACTED),
            ("X", "ghp_0123456789abcdefghij", REDACTED),
            ("https_proxy", "http://ann:p@ss@proxy:80/", "http://[redacted]@proxy:80/"),
            ("URL", "https://host/a?sig=1&token=abc", "https://host/a?sig=1&token=[redacted]"),
            ("SUDO_COMMAND", "app --password hunter2 -n 4", "app --password [redacted] -n 4"),
            ("PWD", "/home/ann/key", "/home/ann/key"),
            ("KEYBOARD", "us", "us"),
            ("OMP_PLACES", "{0,1},{2,3}", "{0,1},{2,3}"),
        ] {
            assert_eq!(redact_variable(name, value), expected);
        }
    }

    #[test]
    fn arguments_keep_all_but_their_secrets() {
        let arguments = ["app", "--api-key=a=b", "--token", "x", "-in", "key.lmp", "n=4"];
        assert_eq!(
            redact_arguments(&arguments.map(String::from)),
            ["app", "--api-key=[redacted]", "--token", REDACTED, "-in", "key.lmp", "n=4"]
        );
    }
}
