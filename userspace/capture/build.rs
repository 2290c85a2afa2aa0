//! Compiles the BPF object, and generates its skeleton and Rust types.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../bpf");
    let skeleton = PathBuf::from(std::env::var("OUT_DIR")?).join("profiler.skel.rs");
    libbpf_cargo::SkeletonBuilder::new()
        .source("../../bpf/profiler.bpf.c")
        // Debian keeps <asm/types.h> where a compiler for another target does not look.
        .clang_args(["-Wall", "-Werror", "-mcpu=v3", "-idirafter/usr/include/x86_64-linux-gnu"])
        .build_and_generate(skeleton)
        .map_err(|error| {
            eprintln!("{error:#}");
            "cannot build the BPF programs; `cargo xtask setup` installs clang and libelf"
        })?;
    Ok(())
}
