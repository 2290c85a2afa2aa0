//! The perf events that `-e` asks for, from their names.

mod kernel;
mod libpfm;

use libbpf_rs::libbpf_sys::perf_event_attr;

use libpfm::Libpfm;

const MAX_EVENTS: usize = 16;
const NO_LIBPFM: &str =
    "libpfm, which knows the processors' own names, is not installed (Debian: libpfm4)";

/// AMD counts operations, and Intel instructions of each width.
const AMD_FLOPS: [&str; 1] = ["RETIRED_SSE_AVX_FLOPS:ANY"];
const INTEL_FLOPS: [&str; 8] = [
    "FP_ARITH_INST_RETIRED:SCALAR_DOUBLE",
    "FP_ARITH_INST_RETIRED:SCALAR_SINGLE",
    "FP_ARITH_INST_RETIRED:128B_PACKED_DOUBLE",
    "FP_ARITH_INST_RETIRED:128B_PACKED_SINGLE",
    "FP_ARITH_INST_RETIRED:256B_PACKED_DOUBLE",
    "FP_ARITH_INST_RETIRED:256B_PACKED_SINGLE",
    "FP_ARITH_INST_RETIRED:512B_PACKED_DOUBLE",
    "FP_ARITH_INST_RETIRED:512B_PACKED_SINGLE",
];

/// An event to count.
#[derive(Clone, Debug)]
pub struct PerfEvent {
    pub(crate) name: String,
    /// Or why this machine cannot count it.
    pub(crate) encoding: Result<Encoding, String>,
}

/// What `perf_event_open` needs to know of an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub(crate) kind: u32,
    pub(crate) config: [u64; 3],
    pub(crate) excludes_user: bool,
    pub(crate) excludes_kernel: bool,
    /// One in so many is sampled. Without it, the kernel keeps to a rate.
    pub(crate) period: Option<u64>,
}

impl Encoding {
    pub(crate) fn attributes(&self) -> perf_event_attr {
        let mut attributes = perf_event_attr {
            type_: self.kind,
            size: size_of::<perf_event_attr>() as u32,
            config: self.config[0],
            ..Default::default()
        };
        attributes.__bindgen_anon_3.config1 = self.config[1];
        attributes.__bindgen_anon_4.config2 = self.config[2];
        attributes.set_exclude_user(self.excludes_user.into());
        attributes.set_exclude_kernel(self.excludes_kernel.into());
        attributes
    }
}

impl PerfEvent {
    /// Those in a list with commas, or what is wrong with it.
    pub fn list(list: &str) -> Result<Vec<Self>, String> {
        let (mut events, mut is_in_terms) = (Vec::<Self>::new(), false);
        let names = list.split(|character: char| {
            is_in_terms ^= character == '/';
            !is_in_terms && (character == ',' || character.is_whitespace())
        });
        for name in names.filter(|name| !name.is_empty()) {
            for event in Self::named(name)? {
                events.extend(events.iter().all(|known| known.name != event.name).then_some(event));
            }
            if events.len() > MAX_EVENTS {
                return Err(format!(
                    "there are more than {MAX_EVENTS} events; count the rest in another run"
                ));
            }
        }
        Ok(events)
    }

    fn named(name: &str) -> Result<Vec<Self>, String> {
        let known = |name: &str, encoding| Self { name: name.into(), encoding: Ok(encoding) };
        if name.eq_ignore_ascii_case("ipc") {
            return Self::list("cycles,instructions");
        }
        if let Some(encoding) = kernel::encode(name)? {
            return Ok(vec![known(name, encoding)]);
        }
        let libpfm = Libpfm::load();
        let encode = |name: &str| Some(known(name, libpfm?.encode(name)?));
        if name.eq_ignore_ascii_case("flops") {
            let events: Vec<_> =
                AMD_FLOPS.into_iter().chain(INTEL_FLOPS).filter_map(encode).collect();
            let problem = libpfm
                .map_or(NO_LIBPFM, |_| "libpfm knows no floating-point event of this processor");
            return Ok(if events.is_empty() {
                vec![Self { name: "flops".into(), encoding: Err(problem.into()) }]
            } else {
                events
            });
        }
        encode(name).map(|event| vec![event]).ok_or_else(|| match (kernel::nearest(name), libpfm) {
            (Some(near), _) => format!("there is no event {name}; did you mean {near}?"),
            (None, None) => format!("the kernel knows no event {name}, and {NO_LIBPFM}"),
            (None, Some(_)) => {
                format!("this machine has no event {name}; `perf list` names those that it has")
            }
        })
    }
}
