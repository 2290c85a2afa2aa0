//! Compiles the programs in `tests/workloads`.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::run;

/// What the workloads include. A change to one of these builds them all again.
const HEADERS: [&str; 4] = ["awkward/awkward.h", "batches.h", "burn.h", "gpu_stand_in.h"];

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Where compiled workloads are kept.
pub fn workloads_folder() -> PathBuf {
    repository().join("target/workloads")
}

/// Where `cargo xtask setup` puts what Debian does not package.
pub fn packages_folder() -> PathBuf {
    repository().join("target/packages")
}

/// The path of a file or a folder there.
pub fn package(path: &str) -> String {
    let path = packages_folder().join(path);
    assert!(path.exists(), "there is no {}; `cargo xtask setup` installs it", path.display());
    path.to_str().unwrap().into()
}

/// `gpu_streams.c`, on the STAND-IN for a GPU's runtimes.
pub fn gpu_stand_in() -> String {
    let hsa = build("libhsa-runtime64-stand-in.so", "gcc -O2 -shared -fPIC -DHSA gpu_stand_in.c");
    let hip =
        build("libamdhip64-stand-in.so", &format!("gcc -O2 -shared -fPIC gpu_stand_in.c {hsa}"));
    build("gpu_streams", &format!("gcc -O2 gpu_streams.c {hip}"))
}

/// Runs a compiler's command line in `tests/workloads`, and gives the path of its output, `name`.
///
/// The output is kept under a hash of the command and the sources. A virtual machine with no
/// compiler thus finds what its host has built.
pub fn build(name: &str, command: &str) -> String {
    let sources = repository().join("tests/workloads");
    let mut hasher = DefaultHasher::new();
    (name, command).hash(&mut hasher);
    for word in command.split_whitespace().chain(HEADERS) {
        fs::read(sources.join(word)).ok().hash(&mut hasher);
    }
    let folder = workloads_folder().join(format!("{:016x}", hasher.finish()));
    if !folder.exists() {
        fs::create_dir_all(workloads_folder()).unwrap();
        let draft = tempfile::tempdir_in(workloads_folder()).unwrap();
        let mut words = command.split_whitespace();
        let mut compiler = Command::new(words.next().unwrap());
        compiler
            .current_dir(&sources)
            .args(["-Wall", "-Werror"])
            .args(words)
            .arg("-o")
            .arg(draft.path().join(name));
        if command.to_lowercase().contains(".f90") {
            compiler.arg("-J").arg(draft.path());
        }
        run(&mut compiler).succeeded();
        // Another test may have built the same meanwhile.
        fs::rename(draft.path(), &folder).ok();
    }
    folder.join(name).to_str().unwrap().into()
}
