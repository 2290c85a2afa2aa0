//! Finds the words of a command line that are secrets because of the words before them.

use super::names;

/// Programs that take a password after a flag which does not say so, and those flags.
const PASSWORD_FLAGS: [(&[&str], &[&str]); 8] = [
    (&["sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "7z", "7za"], &["-p"]),
    (&["mysql", "mysqldump", "mysqladmin", "mariadb", "mariadb-dump"], &["-p"]),
    // As in `docker login`.
    (&["login"], &["-p"]),
    (&["zip", "unzip", "ipmitool", "sqlcmd", "mosquitto_pub", "mosquitto_sub"], &["-P"]),
    (&["ldapsearch", "ldapadd", "ldapmodify", "ldapwhoami"], &["-w"]),
    (&["redis-cli"], &["-a"]),
    (&["curl"], &["-b"]),
    (&["openssl"], &["-k", "-K", "-passin", "-passout"]),
];
/// The value of one of these may be `USER:PASSWORD`, or Samba's `USER%PASSWORD`.
const LOGIN_FLAGS: [&str; 5] = ["--user", "--proxy-user", "--login", "-u", "-U"];

/// What the word before has said of the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Next {
    #[default]
    Unknown,
    Secret,
    Login,
}

/// Takes the words of one command line in order.
#[derive(Default)]
pub(super) struct Finder {
    next: Next,
    /// Those of the last program that was named, which may follow a wrapper such as `srun`.
    password_flags: &'static [&'static str],
    has_begun: bool,
}

impl Finder {
    /// The offset from which the rest of `word` is a secret, if it has one.
    pub(super) fn secret_in(&mut self, word: &str) -> Option<usize> {
        let is_program = !std::mem::replace(&mut self.has_begun, true);
        // A password may begin with a dash, so only `--name` and `-n` are taken for flags here.
        let is_flag = word.starts_with("--") || (word.starts_with('-') && word.len() <= 2);
        match std::mem::take(&mut self.next) {
            Next::Secret if is_scheme(word) => self.next = Next::Secret,
            Next::Secret if !is_flag && !word.is_empty() && word != "=" => return Some(0),
            Next::Login if !is_flag => return password_in_login(word),
            _ => {}
        }
        let file_name = word.rsplit('/').next().unwrap_or(word);
        if let Some((_, flags)) =
            PASSWORD_FLAGS.iter().find(|(known, _)| known.contains(&file_name))
        {
            self.password_flags = flags;
        }
        if self.password_flags.contains(&word) || announces_secret(word, is_program) {
            self.next = Next::Secret;
            return None;
        }
        if LOGIN_FLAGS.contains(&word) {
            self.next = Next::Login;
            return None;
        }
        let joined_password = self.password_flags.iter().find(|flag| word.starts_with(**flag));
        let joined_login = LOGIN_FLAGS.iter().find_map(|flag| {
            let login =
                word.strip_prefix(flag).filter(|rest| flag.len() == 2 || rest.starts_with('='))?;
            Some(flag.len() + password_in_login(login)?)
        });
        joined_password.map(|flag| flag.len()).or(joined_login)
    }
}

/// Whether `word` is what comes between `Authorization:` and the credentials.
fn is_scheme(word: &str) -> bool {
    ["bearer", "basic"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// As `--password`, `Bearer`, and the name in `aws configure set aws_secret_access_key X` do.
fn announces_secret(word: &str, is_program: bool) -> bool {
    let word = word.strip_suffix(':').unwrap_or(word);
    if !word.bytes().all(names::is_name_byte) {
        return false;
    }
    match word.starts_with('-') {
        true => !word.trim_start_matches('-').starts_with("no-") && names::is_secret(word),
        // Short words such as `key` and `pass` are too often plain arguments.
        false if word.len() <= 4 => false,
        false => {
            word.eq_ignore_ascii_case("bearer") || (!is_program && names::ends_in_secret(word))
        }
    }
}

fn password_in_login(login: &str) -> Option<usize> {
    login.find([':', '%']).map(|at| at + 1).filter(|&start| start < login.len())
}
