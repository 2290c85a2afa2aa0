//! The formatter, linter and type checker of each language.

use std::process::Command;

use anyhow::Result;
use bprof_harness::{package, repository};

use crate::shell::{cargo, check};

pub fn rust() -> Result<()> {
    [
        "fmt --all --check",
        "check --locked --workspace",
        "clippy --locked --workspace --all-targets -- -D warnings",
    ]
    .iter()
    .try_for_each(|arguments| check(cargo().args(arguments.split(' '))))
}

pub fn scripts() -> Result<()> {
    let (ruff, node) = (package("python/bin/ruff"), package("node/node_modules/.bin"));
    let script = r#"set -e
        shellcheck .ci/run deploy/debian/p* tests/cluster/*.sh xtask/src/*.sh
        for file in tests/workloads/*.go; do go vet "$file"; done
        "$0" check --no-cache tests
        "$1/tsc" --checkJs --project userspace/output/web
        "$1/oxlint" --deny-warnings --ignore-pattern '**/vendor' userspace/output/web tests"#;
    check(Command::new("sh").args(["-c", script, &ruff, &node]).current_dir(repository()))
}
