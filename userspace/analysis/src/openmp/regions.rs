//! Telling parallel regions apart, and naming them.

use std::sync::Arc;

use crate::Run;
use crate::category::is_openmp_library;
use crate::run::{Location, Node};

/// How compilers mark the name of a body that they have outlined.
const OUTLINED: [&str; 5] =
    ["._omp_fn", " [clone ._omp_fn", ".omp_outlined", " [clone .omp_outlined", ".DIR.OMP"];

/// A parallel region of the source. It is the same in every process that runs its file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Region {
    /// Its body's module and offset.
    pub(crate) module: usize,
    pub(crate) offset: u64,
}

impl Region {
    pub(super) fn at(body: &Location) -> Self {
        Self { module: body.module, offset: body.offset }
    }

    /// The function that encloses it in the source, and its file and line.
    ///
    /// `body` is a location in its body, and `fork` the stack of a thread as it started the region.
    pub(crate) fn describe(
        run: &Run,
        body: &Location,
        fork: Option<u32>,
    ) -> (String, Option<Arc<str>>, Option<u32>) {
        let own = &body.frames[0];
        let in_same_file =
            run.locations_of(fork).skip_while(|location| location.module != body.module);
        let site = in_same_file.clone().next().and_then(|location| location.frames.last());
        // A stripped file names only what it exports, and the nearest of those says most.
        let names =
            in_same_file.filter_map(|location| location.frames.last()).map(|frame| &frame.function);
        let mut named = names.filter(|name| !name.contains("+0x")).filter_map(|name| {
            stem(name).or(Some(name.to_string())).filter(|name| !name.is_empty())
        });
        let name = stem(&own.function).filter(|stem| !stem.is_empty()).or_else(|| {
            let unnamed_site = site.filter(|site| site.function.contains("+0x"));
            named.next().map(|name| {
                unnamed_site.map_or(name.clone(), |site| format!("{name} > {}", site.function))
            })
        });
        let place = [Some(own), site].into_iter().flatten().find(|frame| frame.line.is_some());
        (
            name.unwrap_or_else(|| own.function.to_string()),
            place.and_then(|frame| frame.file.clone()),
            place.and_then(|frame| frame.line),
        )
    }
}

/// The function that an outlined one was taken from, if its name tells.
fn stem(name: &str) -> Option<String> {
    // clang names the code of a `target` construct `__omp_offloading_DEVICE_FILE_function_lLINE`.
    let in_target = name.strip_prefix("__omp_offloading_").and_then(|name| {
        let name = name.splitn(3, '_').nth(2)?;
        let is_line =
            |&(at, _): &(usize, _)| name[at + 2..].starts_with(|it: char| it.is_ascii_digit());
        Some(&name[..name.rmatch_indices("_l").find(is_line)?.0])
    });
    let end = OUTLINED.iter().filter_map(|mark| name.find(mark)).min();
    in_target.or(end.map(|end| &name[..end])).map(String::from)
}

/// Whether `callee` is the program's code, when `caller` belongs to a runtime that is linked into the
/// program. Its other callees there are its own helpers, and a static C library.
pub(super) fn is_body(caller: &Location, callee: &Location) -> bool {
    // A body may have jumped to another function, so these callers tell too.
    let runners = ["parallel", "thread_start", "task"];
    let name = caller.function();
    stem(callee.function()).is_some()
        || (["GOMP_", "gomp_", "__kmp"].iter().any(|prefix| name.starts_with(prefix))
            && runners.iter().any(|part| name.contains(part)))
}

/// Where a function that was found as a body begins.
pub(super) fn site_of<'r>(run: &'r Run, node: &Node, function: usize) -> Option<&'r Location> {
    run.locations_of(node.stack(run.functions[function].site)).next()
}

/// Whether this is the code of a runtime, which may be linked into the program.
pub(super) fn is_in_runtime(run: &Run, location: &Location) -> bool {
    is_openmp_library(&run.modules[location.module]) || location.function().starts_with("__kmp")
}
