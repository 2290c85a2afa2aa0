//! Puts the files of `web/` and the data into one page.

use std::io::{self, BufWriter, Write};

use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

macro_rules! files {
    ($($name:literal)*) => {
        concat!($(include_str!(concat!("../../web/", $name)), "\n"),*)
    };
}

const STYLES: &str = files!("vendor/uPlot.min.css" "theme.css" "page.css");
const LIBRARY: &str = concat!(
    "/* uPlot\n",
    files!("vendor/uPlot.LICENSE"),
    "*/\n",
    files!("vendor/uPlot.iife.min.js")
);
/// Each comes after those that it imports. They become one module, so their names must differ.
const MODULES: &str = files!(
    "dom.js" "format.js" "table.js" "chart.js" "categories.js" "flame-tree.js" "flame.js" "code.js"
    "overview.js" "heat.js" "tracks.js" "runtimes.js" "study.js" "main.js"
);

/// The data is in base 64, so no name in it can end its element.
pub(super) fn write(data: &impl Serialize, output: &mut dyn Write) -> io::Result<()> {
    let mut json =
        BufWriter::with_capacity(1 << 16, GzEncoder::new(Vec::new(), Compression::new(3)));
    serde_json::to_writer(&mut json, data)?;
    let packed = base64::prelude::BASE64_STANDARD.encode(json.into_inner()?.finish()?);
    let script: String =
        MODULES.split_inclusive('\n').filter(|line| !line.starts_with("import ")).collect();
    files!("page.html").split('@').try_for_each(|part| {
        let text = match part {
            "STYLES" => STYLES,
            "DATA" => &packed,
            "LIBRARY" => LIBRARY,
            "SCRIPT" => &script,
            markup => markup,
        };
        output.write_all(text.as_bytes())
    })
}
