//! Runs the tests on this machine.
//!
//! Many compare sampled time with the time that a workload spent, and a virtual machine that stalls
//! for a tenth of a second spoils that. A few such failures are run again alone, and named.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell::{cargo, is_root};

const RETRIES: usize = 2;
const MOST_RETRIED: usize = 10;
/// A failure of one of these that goes away is still a fault of ours.
const NEVER_RETRIED: [&str; 7] =
    ["awkward", "batch_signals", "stalls", "harmless", "safety", "properties", "fuzz"];

pub fn run(skipped: &[&str]) -> Result<()> {
    let skips = skipped.iter().flat_map(|filter| ["--skip", filter]);
    let mut failed = failures(tests().arg("--").args(skips))?;
    for _ in 0..RETRIES {
        if failed.is_empty()
            || failed.len() > MOST_RETRIED
            || !failed.iter().all(|test| may_retry(test))
        {
            break;
        }
        println!("Running these again, one at a time: {}", failed.join(" "));
        let alone = ["--test", "end_to_end", "--", "--test-threads", "1", "--exact"];
        failed = failures(tests().args(alone).args(&failed))?;
    }
    ensure!(failed.is_empty(), "these tests failed: {}", failed.join(" "));
    Ok(())
}

fn may_retry(test: &str) -> bool {
    let topic = test.strip_prefix("topics::").and_then(|name| name.split("::").next());
    topic.is_some_and(|topic| !NEVER_RETRIED.contains(&topic))
}

fn tests() -> Command {
    let mut tests = cargo();
    if !is_root() {
        tests.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", "sudo -E");
    }
    tests.args(["test", "--locked", "--workspace", "--no-fail-fast"]);
    tests
}

/// The names of the tests that failed. Any other failure is an error.
fn failures(tests: &mut Command) -> Result<Vec<String>> {
    let mut child = tests.stdout(Stdio::piped()).spawn()?;
    let (mut failed, mut unfinished) = (Vec::new(), 0);
    for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
        let line = line?;
        println!("{line}");
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["running", _, "test" | "tests"] => unfinished += 1,
            ["test", "result:", ..] => unfinished -= 1,
            ["test", name, .., "FAILED"] => failed.push(name.to_owned()),
            _ => {}
        }
    }
    let status = child.wait()?;
    ensure!(status.success() || (unfinished == 0 && !failed.is_empty()), "cargo test: {status}");
    Ok(failed)
}
