//! Reads and writes whole files, naming them in errors.

use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8(read(path)?)?)
}

/// Creates the file, and any folders above it.
pub fn create(path: &Path) -> Result<BufWriter<File>> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let file = folder.and_then(|()| File::create(path));
    Ok(BufWriter::new(file.with_context(|| format!("cannot create {}", path.display()))?))
}

pub fn write_with(path: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>) -> Result<()> {
    let mut file = create(path)?;
    fill(&mut file).and_then(|()| file.flush()).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |file| file.write_all(bytes.as_ref()))
}

/// Copies mapped files, given by recorded path and contents, to where `--symfs RECORDING/root` finds them.
pub fn write_root<'a>(recording: &Path, mapped: impl Iterator<Item = (&'a str, &'a [u8])>) -> Result<()> {
    let mut written = HashMap::new();
    for (path, contents) in mapped {
        match written.insert(path, contents) {
            Some(earlier) => ensure!(earlier == contents, "two different files would be {path}: rename one"),
            None => write(&recording.join("root").join(path.trim_start_matches('/')), contents)?,
        }
    }
    Ok(())
}
