//! Telling parallel regions apart, and naming them.

use std::sync::Arc;

use bprof_recording::{Nanos, NoticeKind};
use rustc_hash::FxHashMap;

use super::Role;
use crate::Run;
use crate::run::Location;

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
        let stem = |name: &str| {
            OUTLINED
                .iter()
                .filter_map(|mark| name.find(mark))
                .min()
                .map(|end| name[..end].to_owned())
        };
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

/// For each process, when a probe was shed without which its regions cannot be measured.
pub(super) fn measured_until(run: &Run) -> Vec<Nanos> {
    let mut until = vec![Nanos(u64::MAX); run.processes.len()];
    for notice in run
        .nodes
        .iter()
        .flat_map(|node| &node.notices)
        .filter(|notice| notice.kind() == NoticeKind::Shed)
    {
        let mut roles = run
            .functions
            .iter()
            .filter(|function| function.name == notice.text)
            .filter_map(|function| Role::named(&function.role));
        if let Some(process) = notice.process.filter(|_| roles.any(Role::is_needed_for_waits)) {
            until[process as usize] = until[process as usize].min(Nanos(notice.time_ns));
        }
    }
    until
}

/// For each region whose body got its probes late in a process, when it did.
pub(super) struct LateBodies(FxHashMap<(usize, Region), Nanos>);

impl LateBodies {
    pub(super) fn of(run: &Run) -> Self {
        let mut since = FxHashMap::default();
        for node in &run.nodes {
            let functions = run.functions[node.functions.clone()].iter();
            let sites: FxHashMap<_, _> = functions.map(|body| (&body.name, body.site)).collect();
            let late =
                node.notices.iter().filter(|notice| notice.kind() == NoticeKind::BodyFoundLate);
            since.extend(late.filter_map(|notice| {
                let body = run.locations_of(node.stack(*sites.get(&notice.text)?)).next()?;
                Some(((notice.process? as usize, Region::at(body)), Nanos(notice.time_ns)))
            }));
        }
        Self(since)
    }

    /// Whether a run of a region that starts at `time` is seen whole. After an attach, the first may
    /// have started while the probes were being placed.
    pub(super) fn is_seen_whole(
        &self,
        run: &Run,
        (process, region): (usize, Option<&Region>),
        time: Nanos,
        is_first: bool,
    ) -> bool {
        let since = region.and_then(|region| self.0.get(&(process, region.clone())));
        let was_launched = !run.nodes[run.processes[process].node].header.command.is_empty();
        since.is_none_or(|&since| time >= since) && (was_launched || !is_first)
    }
}
