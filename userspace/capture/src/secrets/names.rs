//! Which names of variables, flags, headers and fields are those of secrets.

/// A word that has one of these anywhere in it names a secret.
const PARTS: [&str; 11] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "credential",
    "cookie",
    "authorization",
    "signature",
    "webhook",
];
/// So does one that ends in one of these, as `SSHPASS` and `apiKey` do.
const ENDINGS: [&str; 7] = ["key", "keys", "pass", "pwd", "auth", "jwt", "creds"];
/// So does one of these words.
const WORDS: [&str; 8] = ["pw", "pat", "sas", "dsn", "psk", "otp", "cred", "bearer"];
/// The rules above would take these words for secrets. InfiniBand's partitions have a `pkey`.
const HARMLESS_WORDS: [&str; 12] = [
    "bandpass",
    "bypass",
    "compass",
    "highpass",
    "lowpass",
    "monkey",
    "multipass",
    "npass",
    "pkey",
    "tokenize",
    "tokenizer",
    "tokenizers",
];
/// MPI's launchers give a job the key to its fabric in variables whose names end in these.
const FABRIC_KEYS: [&str; 2] = ["_UUID", "_precondition_transports"];

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|character: char| !character.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

fn is_secret_word(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    !HARMLESS_WORDS.contains(&word.as_str())
        && (PARTS.iter().any(|part| word.contains(part))
            || ENDINGS.iter().any(|ending| word.ends_with(ending))
            || WORDS.contains(&word.as_str()))
}

/// Whether the value that goes with `name` may be a secret.
pub(super) fn is_secret(name: &str) -> bool {
    !["PWD", "OLDPWD", "SSH_AUTH_SOCK"].contains(&name)
        && (words(name).any(is_secret_word) || name.ends_with(FABRIC_KEYS[1]))
}

/// The same for an environment variable.
pub(super) fn is_secret_variable(name: &str) -> bool {
    is_secret(name) || FABRIC_KEYS.iter().any(|ending| name.ends_with(ending))
}

/// Whether `name` is that of the secret itself, as `DB_PASSWORD` is and `PASSWORD_FILE` is not.
pub(super) fn ends_in_secret(name: &str) -> bool {
    words(name).next_back().is_some_and(is_secret_word) && is_secret(name)
}

/// Whether a byte can be part of a name.
pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}
