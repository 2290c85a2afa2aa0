//! The name of a process's program, which is not always the kernel's name for its task.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::proc;

/// The kernel cuts a task's name to this length.
const MAX_TASK_NAME: usize = 15;
const PAGE_BYTES: u64 = 4096;

/// A command that runs the program which its arguments name.
struct Wrapper {
    /// Its options whose value is the next argument, separated by spaces.
    options_with_value: &'static str,
    /// How many arguments stand between its options and the program.
    operands: usize,
}

/// The options of glibc's loader, which include those of musl's.
const LOADER: Wrapper = Wrapper {
    options_with_value: "--argv0 --audit --glibc-hwcaps-mask --glibc-hwcaps-prepend \
                         --inhibit-rpath --library-path --preload",
    operands: 0,
};

/// Each one's name, its options with a value, and its operands.
const WRAPPERS: [(&str, &str, usize); 11] = [
    ("chrt", "-T -P -D --sched-runtime --sched-period --sched-deadline", 1),
    ("env", "-a -u -C --argv0 --unset --chdir", 0),
    ("ionice", "-c -n --class --classdata", 0),
    ("nice", "-n --adjustment", 0),
    ("nohup", "", 0),
    (
        "numactl",
        "-C -N -P -i -m -p -w --physcpubind --cpunodebind --preferred-many --interleave \
         --membind --preferred --weighted-interleave",
        0,
    ),
    ("setsid", "", 0),
    ("stdbuf", "-i -o -e --input --output --error", 0),
    ("taskset", "", 1),
    ("time", "-f -o --format --output", 0),
    ("timeout", "-k -s --kill-after --signal", 1),
];

impl Wrapper {
    fn named(name: &str) -> Option<Self> {
        let known = WRAPPERS.iter().find(|(own, ..)| *own == name);
        let known =
            known.map(|&(_, options_with_value, operands)| Self { options_with_value, operands });
        known.or(is_loader(name).then_some(LOADER))
    }

    /// The part of its command line `words` that is the command line of the program.
    fn command<'a>(&self, words: &'a [OsString]) -> Option<&'a [OsString]> {
        let mut at = 1;
        while let Some(option) = words.get(at)?.to_str().filter(|word| word.starts_with('-')) {
            at += 1 + usize::from(self.options_with_value.split(' ').any(|own| own == option));
        }
        words.get(at + self.operands..).filter(|command| !command.is_empty())
    }
}

/// musl's C library is also its loader.
fn is_loader(name: &str) -> bool {
    ["ld.so", "libc.so"].contains(&name)
        || (["ld-", "libc.musl-"].iter().any(|start| name.starts_with(start))
            && name.contains(".so"))
}

fn file_name(path: &OsStr) -> Option<String> {
    Some(Path::new(path).file_name()?.to_string_lossy().into_owned())
}

/// A program that runs itself as `/proc/self/exe`, or is run by `fexecve`, has such a name.
fn is_name_of_link(name: &str) -> bool {
    name == "exe" || name.parse::<u32>().is_ok()
}

/// The program of a process that began with this task name and these arguments.
pub(super) fn of_program(task_name: &str, arguments: &[OsString]) -> String {
    let mut names = arguments.iter().take(3).filter_map(|path| file_name(path));
    let whole = if is_name_of_link(task_name) {
        // A script's arguments begin with its interpreter, so it finds its own name further on.
        names.clone().find(|name| name == task_name).or(names.next())
    } else {
        // The command line completes a name that was cut, be it the program's or a script's.
        names.find(|name| task_name.len() == MAX_TASK_NAME && name.starts_with(task_name))
    };
    let name = whole.unwrap_or_else(|| task_name.into());
    let loaded = is_loader(&name).then(|| file_name(&LOADER.command(arguments)?[0]));
    loaded.flatten().unwrap_or(name)
}

/// The program that a command line will end up running, behind `env`, `taskset` and the like.
pub(crate) fn of_command(mut words: &[OsString]) -> String {
    let name = |words: &[OsString]| file_name(words.first()?);
    while let Some(command) = name(words).and_then(|name| Wrapper::named(&name)?.command(words)) {
        let is_program = |word: &OsString| !word.as_bytes().contains(&b'=');
        let Some(at) = command.iter().position(is_program) else { break };
        words = &command[at..];
    }
    name(words).unwrap_or_default()
}

/// The name of the file that a running process executed. It stays when the process renames its
/// main thread or writes a title over its arguments.
pub(super) fn of_executed_file(tid: u32) -> Option<String> {
    let vector = fs::read(proc::path(tid, "auxv")).ok()?;
    let mut entries = vector.as_chunks::<8>().0.chunks_exact(2);
    let entry = entries.find(|entry| u64::from_ne_bytes(entry[0]) == libc::AT_EXECFN)?;
    let address = u64::from_ne_bytes(entry[1]);
    // The path is the last thing on the stack, and is no longer than a page.
    let rest_of_page = PAGE_BYTES - address % PAGE_BYTES;
    let path = [rest_of_page, rest_of_page + PAGE_BYTES].into_iter().find_map(|len| {
        let mut bytes = vec![0; len as usize];
        proc::read_memory(tid, address, &mut bytes)?;
        bytes.truncate(bytes.iter().position(|&byte| byte == 0)?);
        Some(bytes)
    })?;
    file_name(OsStr::from_bytes(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_loader_stands_for_the_program_that_it_runs() {
        for (task, line, name) in [
            ("ld-linux-x86-64", "/lib64/ld-linux-x86-64.so.2 ./app in", "app"),
            ("ld-2.17.so", "/opt/ld-2.17.so --inhibit-cache --library-path /opt/lib a/app", "app"),
            ("ld.so", "ld.so --argv0 other --preload x.so app --audit y", "app"),
            ("ld-musl-x86_64.", "/lib/ld-musl-x86_64.so.1 --library-path=/x -- ./app", "app"),
            ("ld.so", "ld.so --version", "ld.so"),
            ("ld-new", "ld-new main.o", "ld-new"),
            ("exe", "/opt/app --worker", "app"),
            ("7", "/bin/sh ./7", "7"),
        ] {
            assert_eq!(of_program(task, &words(line)), name, "{line}");
        }
    }

    #[test]
    fn a_command_is_named_after_the_program_behind_its_wrappers() {
        for (line, name) in [
            ("env -u A B=/c taskset -c 0-3 nice -n 5 ./app time", "app"),
            ("/usr/bin/time -v numactl --membind=0 -C 1 -- timeout -s INT 10 ld.so ./app", "app"),
            ("env A=1", "env"),
            ("taskset 3", "taskset"),
            ("mpirun -n 2 ./app", "mpirun"),
        ] {
            assert_eq!(of_command(&words(line)), name, "{line}");
        }
    }
}
