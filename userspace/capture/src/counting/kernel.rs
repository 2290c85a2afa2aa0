//! perf's names for events: the generic ones, `rNNNN`, and `pmu/term=value/` from sysfs.

use std::fs;
use std::path::Path;

use libbpf_rs::libbpf_sys::{
    PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
};

use super::Encoding;

const DEVICES: &str = "/sys/bus/event_source/devices";

/// Each list is in the order of the kernel's numbers, with the names of one event together.
const HARDWARE: [&str; 10] = [
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Gives `None` for a name that is not of these kinds.
pub(super) fn encode(name: &str) -> Result<Option<Encoding>, String> {
    encode_with(Path::new(DEVICES), name)
}

pub(super) fn nearest(name: &str) -> Option<String> {
    let names = generic().map(|(name, ..)| name).chain(["ipc", "flops"].map(String::from));
    names
        .map(|known| (strsim::osa_distance(name, &known), known))
        .min()
        .filter(|(distance, _)| *distance <= 2)
        .map(|(_, known)| known)
}

fn generic() -> impl Iterator<Item = (String, u32, u64)> {
    let listed = |kind, lists: &'static [&'static str]| {
        (0..).zip(lists).flat_map(move |(config, names)| {
            names.split(' ').map(move |name| (name.to_owned(), kind, config))
        })
    };
    let caches = (0u64..).zip(CACHES).flat_map(|(cache, prefix)| {
        (0u64..).zip(ACCESSES.as_flattened()).map(move |(access, suffix)| {
            (
                format!("{prefix}-{suffix}"),
                PERF_TYPE_HW_CACHE,
                cache | (access / 2) << 8 | (access % 2) << 16,
            )
        })
    });
    listed(PERF_TYPE_HARDWARE, &HARDWARE).chain(listed(PERF_TYPE_SOFTWARE, &SOFTWARE)).chain(caches)
}

fn encode_with(devices: &Path, name: &str) -> Result<Option<Encoding>, String> {
    let (base, terms, modifiers) = match name.split('/').collect::<Vec<_>>()[..] {
        [base, terms, modifiers] => (base, terms, modifiers),
        [_] => {
            name.split_once(':').map_or((name, "", ""), |(base, modifiers)| (base, "", modifiers))
        }
        _ => return Err(format!("{name} needs two slashes, as in cpu/event=0x3c,umask=0/")),
    };
    let raw = base
        .strip_prefix('r')
        .and_then(|digits| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok());
    let fixed = generic()
        .find(|(known, ..)| known.eq_ignore_ascii_case(base))
        .map(|(_, kind, config)| (kind, config));
    let (mut encoding, device, terms) = match fixed.or(raw.map(|config| (PERF_TYPE_RAW, config))) {
        Some((kind, config)) => (
            Encoding { kind, config: [config, 0, 0], ..Encoding::default() },
            devices.join("cpu"),
            terms,
        ),
        None => {
            let (device, terms) = if name.contains('/') {
                (devices.join(base), terms)
            } else {
                (devices.join("cpu"), base)
            };
            match read(&device.join("type")).and_then(|kind| kind.parse().ok()) {
                Some(kind) if name.contains('/') || device.join("events").join(base).exists() => {
                    (Encoding { kind, ..Encoding::default() }, device, terms)
                }
                _ if name.contains('/') => {
                    return Err(format!(
                        "this machine has no counters called {base}; {DEVICES} lists those that it has"
                    ));
                }
                _ => return Ok(None),
            }
        }
    };
    for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
        for term in read(&device.join("events").join(term)).as_deref().unwrap_or(term).split(',') {
            apply(&mut encoding, &device, term).ok_or_else(|| {
                format!(
                    "{name}: {term} is no term of {}, or its value does not fit",
                    device.display()
                )
            })?;
        }
    }
    if !modifiers.chars().all(|modifier| "uk".contains(modifier)) {
        return Err(format!(
            "{name}: the only modifiers are u, for user space, and k, for the kernel"
        ));
    }
    encoding.excludes_user = modifiers == "k";
    encoding.excludes_kernel = modifiers == "u";
    Ok(Some(encoding))
}

/// Puts a term's value into the bits that its format gives, such as `config:0-7,32-35`.
fn apply(encoding: &mut Encoding, device: &Path, term: &str) -> Option<()> {
    let (key, value) = term.split_once('=').unwrap_or((term, "1"));
    let mut value = value
        .strip_prefix("0x")
        .map_or(value.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()?;
    if key == "period" {
        encoding.period = Some(value);
        return (value > 0).then_some(());
    }
    let format = read(&device.join("format").join(key)).unwrap_or(format!("{key}:0-63"));
    let (field, ranges) = format.split_once(':')?;
    let field = ["config", "config1", "config2"].iter().position(|known| *known == field)?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
            encoding.config[field] |= (value & 1).checked_shl(bit)?;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The folder is a stand-in for an AMD processor's.
    #[test]
    fn names_have_the_kernels_numbers() {
        let devices = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("type", "4"),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("events/mine", "event=0x76,umask=2"),
        ] {
            let path = devices.path().join("cpu").join(file);
            fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| fs::write(path, format!("{text}\n")))
                .unwrap();
        }
        let encode = |name| encode_with(devices.path(), name);
        for (name, kind, config) in [
            ("instructions", 0, 1),
            ("faults", 1, 2),
            ("LLC-store-misses", 3, 0x1_0102),
            ("r01c7:u", 4, 0x1c7),
            ("cpu/event=0x28f,umask=0x03/", 4, 0x2_0000_038f),
            ("mine", 4, 0x276),
            ("cpu/mine/k", 4, 0x276),
        ] {
            let encoding = encode(name).unwrap().unwrap();
            assert_eq!(
                (encoding.kind, encoding.config[0], encoding.excludes_kernel),
                (kind, config, name.ends_with(":u")),
                "{name}"
            );
        }
        assert_eq!(encode("cs/period=5/").unwrap().unwrap().period, Some(5));
        assert_eq!(encode("FP_ARITH_INST_RETIRED:SCALAR"), Ok(None));
        assert!(
            ["cpu/umask=0x100/", "cpu/colour=1/", "gpu/x/", "cycles:z", "cpu/event=1"]
                .iter()
                .all(|name| encode(name).is_err())
        );
    }
}
