use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, include_dir};

/// The first is the default.
pub const TEMPLATES: [&str; 4] = ["state", "transform", "timers", "lookup"];

/// `common` goes into every crate, with the SDK's sources, which are links.
static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// Names that Cargo refuses, or that the crate's own dependencies have.
const TAKEN: [&str; 8] = ["alloc", "build", "core", "serde", "std", "test", "weir-sdk", "weir-wit"];

/// Makes a crate in a folder that is new or empty, and gives its name, which is the folder's.
pub fn new<'a>(folder: &'a Path, template: &str) -> Result<&'a str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')),
        "`{name}` cannot name a plugin: use small letters, digits, `-` and `_`, with a letter first, as in running-total"
    );
    ensure!(
        !TAKEN.contains(&&*name.replace('_', "-")),
        "`{name}` cannot name a plugin: Cargo or a dependency has that name"
    );
    ensure!(!folder.read_dir().is_ok_and(|mut files| files.next().is_some()), "{} already has files", folder.display());
    for part in ["common", template] {
        write(FILES.get_dir(part).with_context(|| format!("there is no template `{part}`"))?, folder, name)?;
    }
    Ok(name)
}

/// A file that ends in `.in` loses that ending, and has the crate's name filled in.
fn write(files: &Dir, folder: &Path, name: &str) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    for entry in files.entries() {
        let path = folder.join(entry.path().file_name().expect("it is in a folder"));
        match entry {
            DirEntry::Dir(files) => write(files, &path, name)?,
            DirEntry::File(file) if path.extension().is_some_and(|ending| ending == "in") => {
                fs::write(path.with_extension(""), str::from_utf8(file.contents())?.replace("{{name}}", name))?;
            }
            DirEntry::File(file) => fs::write(path, file.contents())?,
        }
    }
    Ok(())
}
