//! The counters that the amdgpu and kfd drivers keep in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use super::Gauge;
use crate::target::Image;

/// Each counter's name and unit, what its file counts in, and the files that may hold it.
/// Newer devices have only an instant power, and only a junction temperature.
const COUNTERS: [(&str, &str, f64, &[&str]); 5] = [
    ("gpu_busy", "%", 1.0, &["gpu_busy_percent"]),
    ("gpu_memory_busy", "%", 1.0, &["mem_busy_percent"]),
    ("gpu_memory", "B", 1.0, &["mem_info_vram_used"]),
    ("gpu_power", "W", 1e-6, &["power1_average", "power1_input"]),
    ("gpu_temperature", "°C", 1e-3, &["temp1_input", "temp2_input"]),
];

pub(super) struct Device {
    /// Its card and PCI address. A runtime numbers the devices in its own way.
    pub(super) name: String,
    /// Its own folder, and that of its sensors.
    folders: Vec<PathBuf>,
}

impl Device {
    pub(super) fn read(&self) -> impl Iterator<Item = Gauge> {
        COUNTERS.into_iter().filter_map(|(name, unit, scale, files)| {
            let mut paths =
                files.iter().flat_map(|file| self.folders.iter().map(move |at| at.join(file)));
            let value = scale * paths.find_map(|path| number(&path))?;
            Some(Gauge { name, unit, is_total: false, value })
        })
    }
}

pub(super) fn is_used_by(image: &Image) -> bool {
    let space = image.space.lock().clone();
    space.iter().flat_map(|space| &space.mappings).any(|mapping| {
        let name = mapping.module.path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"libhsa-runtime") || name.starts_with(b"libamdhip64")
    })
}

pub(super) fn devices() -> Vec<Device> {
    let device = |(card, folder): (String, PathBuf)| {
        card.strip_prefix("card")?.parse::<u32>().ok()?;
        let folder = folder.join("device").canonicalize().ok()?;
        folder.join("mem_info_vram_used").exists().then_some(())?;
        let name = format!("{card} {}", folder.file_name()?.display());
        let sensors = entries(&folder.join("hwmon")).into_iter().map(|(_, sensors)| sensors);
        Some(Device { name, folders: sensors.chain([folder]).collect() })
    };
    entries(Path::new("/sys/class/drm")).into_iter().filter_map(device).collect()
}

/// A process's memory on each device, which kfd knows by a number of its own.
pub(super) fn read_process(pid: u32) -> Vec<(String, Gauge)> {
    let memory = |(file, path): (String, PathBuf)| {
        let device = format!("kfd {}", file.strip_prefix("vram_")?);
        Some((
            device,
            Gauge { name: "gpu_memory", unit: "B", is_total: false, value: number(&path)? },
        ))
    };
    let folder = PathBuf::from(format!("/sys/class/kfd/kfd/proc/{pid}"));
    entries(&folder).into_iter().filter_map(memory).collect()
}

fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.map(|entry| (entry.file_name().display().to_string(), entry.path())).collect();
    entries.sort();
    entries
}

fn number(path: &Path) -> Option<f64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
