//! Makes the manual's pictures, from real runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use bprof_harness::{
    Lammps, Mpi, Profile, Terminal, browse, command, gpu_stand_in, repository, run,
};

use crate::shell::{check, is_root};
use crate::{release_binary, setup};

pub fn make() -> Result<()> {
    ensure!(is_root(), "this profiles jobs; run it as root");
    setup::for_tests()?;
    let profiler = release_binary()?;
    fs::create_dir_all(repository().join("docs/pictures"))?;
    lammps(&profiler)?;
    study(&profiler)?;
    let gpu = Profile::new(&profiler);
    gpu.share(&gpu_stand_in());
    gpu.launch("--label stand-in", &["./gpu_streams", "steps"]);
    shoot(&gpu.folder().join("report.html"), &[("GPU", "gpu", "light")]);
    top(&profiler)
}

fn picture(name: &str) -> PathBuf {
    repository().join(format!("docs/pictures/{name}.png"))
}

/// Each shot is a section, the picture's name and a theme.
fn shoot(page: &Path, shots: &[(&str, &str, &str)]) {
    let shots = shots
        .iter()
        .map(|(section, name, theme)| format!("{section}={}={theme}", picture(name).display()));
    let scenario: Vec<_> = ["screenshots".into()].into_iter().chain(shots).collect();
    browse(page, &scenario.iter().map(String::as_str).collect::<Vec<_>>());
}

/// Jobs run on copies in the scratch folder, so that no picture shows where the checkout is.
fn lammps(profiler: &Path) -> Result<()> {
    let profile = Profile::new(profiler);
    fs::copy(repository().join("tests/workloads/melt.lmp"), profile.scratch().join("melt.lmp"))?;
    let job = Mpi::Open.command(2, &["lmp", "-var", "steps", "10000", "-in", "melt.lmp"]);
    eprint!("{}", profile.launch("", &job).stderr);
    shoot(
        &profile.folder().join("report.html"),
        &[
            ("Overview", "overview", "light"),
            ("Categories", "categories", "light"),
            ("Flame graph", "flame", "dark"),
            ("MPI", "mpi", "light"),
        ],
    );
    Ok(())
}

fn study(profiler: &Path) -> Result<()> {
    let profile = Profile::new(profiler);
    fs::copy(repository().join("examples/heat.c"), profile.scratch().join("heat.c"))?;
    let compile = "-O2 -g -fopenmp heat.c -o heat -lm".split(' ');
    check(Command::new("mpicc.mpich").args(compile).current_dir(profile.scratch()))?;
    for (ranks, threads) in [(1, 1), (1, 2), (2, 1)] {
        let mut recorder = profile.command();
        recorder.args(["-o", &format!("{ranks}x{threads}"), "--"]);
        recorder.args(Mpi::Mpich.command(ranks, &["./heat"]));
        run(recorder.env("OMP_NUM_THREADS", threads.to_string())).succeeded();
    }
    let compare = "compare 1x1 1x2 2x1 --format html -o study.html".split(' ');
    run(profile.command().args(compare)).succeeded();
    shoot(
        &profile.scratch().join("1x2/report.html"),
        &[("Functions", "functions", "light"), ("OpenMP", "openmp", "light")],
    );
    shoot(&profile.scratch().join("study.html"), &[("Scaling", "scaling", "light")]);
    Ok(())
}

fn top(profiler: &Path) -> Result<()> {
    let (profile, job) = (Profile::new(profiler), Lammps::start(Lammps::ENDLESS));
    let words = [profiler.display().to_string(), "top".into(), format!("-p{}", job.pid())];
    let terminal = Terminal::start(command(&words), 24, 120);
    std::thread::sleep(std::time::Duration::from_secs(7));
    let page = profile.scratch().join("top.html");
    fs::write(&page, as_html(&terminal.screen()))?;
    browse(&page, &["picture", &picture("top").to_string_lossy()]);
    Ok(())
}

fn as_html(screen: &vt100::Screen) -> String {
    let mut html = String::from(
        "<meta charset=utf-8><h1>top</h1><pre style=\"display:inline-block;padding:12px;\
         background:#14171c;color:#ddd;font:16px/19px 'DejaVu Sans Mono'\">",
    );
    let (rows, columns) = screen.size();
    for row in 0..rows {
        for cell in (0..columns).filter_map(|column| screen.cell(row, column)) {
            let (mut ink, mut paper) =
                (colour(cell.fgcolor(), "#ddd"), colour(cell.bgcolor(), "#14171c"));
            if cell.inverse() {
                std::mem::swap(&mut ink, &mut paper);
            }
            let weight = if cell.bold() { "bold" } else { "normal" };
            let code = u32::from(cell.contents().chars().next().unwrap_or(' '));
            html += &format!(
                "<span style='color:{ink};background:{paper};font-weight:{weight}'>&#{code};</span>"
            );
        }
        html.push('\n');
    }
    html + "</pre>"
}

/// xterm's palette.
fn colour(colour: vt100::Color, default: &str) -> String {
    let [red, green, blue] = match colour {
        vt100::Color::Default => return default.into(),
        vt100::Color::Rgb(red, green, blue) => [red, green, blue],
        vt100::Color::Idx(index @ ..16) => {
            [1, 2, 4].map(|bit| u8::from(index & bit != 0) * 160 + 45 + index / 8 * 50)
        }
        vt100::Color::Idx(index @ ..232) => {
            [36, 6, 1].map(|unit| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / unit % 6)])
        }
        vt100::Color::Idx(index) => [8 + (index - 232) * 10; 3],
    };
    format!("rgb({red} {green} {blue})")
}
