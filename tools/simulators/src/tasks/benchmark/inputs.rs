//! The real programs that the benchmarks trace, and their inputs.

use crate::common::files;
use crate::common::random::SplitMix;
use crate::tasks::commands::{command, read_output, repository, run_to_end};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

const ARM_PACKAGES: &str = "libc6 gzip sqlite3 libsqlite3-0 libreadline8 libtinfo6 zlib1g";

pub fn workload(name: &str) -> PathBuf {
    repository().join("tools/simulators/workloads").join(name)
}

fn copy_workload(name: &str, folder: &Path) -> Result<()> {
    files::write(&folder.join(name), files::read(&workload(name))?)
}

// Each of these three writes its input to `folder`, and returns a command line to run there.

pub fn gzip(folder: &Path) -> Result<String> {
    files::write(&folder.join("long.txt"), text(1_570_000))?;
    Ok("/usr/bin/gzip -n -c long.txt".into())
}

pub fn perl(folder: &Path) -> Result<String> {
    copy_workload("interpreter.pl", folder)?;
    Ok("/usr/bin/perl interpreter.pl 1 30".into())
}

pub fn cc1(folder: &Path) -> Result<String> {
    copy_workload("sample.c", folder)?;
    run_to_end(command("gcc", "-E -P -O2 sample.c -o sample.i").current_dir(folder))?;
    let path = read_output(&mut command("gcc", "-print-prog-name=cc1"), |output| Ok(std::io::read_to_string(output)?))?;
    Ok(format!("{} -quiet -fpreprocessed -O2 -frandom-seed=1 sample.i -o sample.s", path.trim()))
}

/// Writes the inputs of the Arm programs, and unpacks those under `arm64` unless they are there.
pub fn prepare_arm(folder: &Path) -> Result<()> {
    files::write(&folder.join("short.txt"), text(550_000))?;
    copy_workload("queries.sql", folder)?;
    if !folder.join("arm64").exists() {
        let scratch = tempfile::tempdir_in(folder)?;
        fs::rename(unpack_arm_packages(scratch.path())?, folder.join("arm64"))?;
    }
    Ok(())
}

/// Gets Debian's packages without touching the machine's own apt state. Returns their root.
fn unpack_arm_packages(scratch: &Path) -> Result<PathBuf> {
    fs::create_dir_all(scratch.join("lists/partial"))?;
    for action in ["update".into(), format!("download {ARM_PACKAGES}")] {
        let mut apt = command("apt-get", &format!("-qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 {action}"));
        apt.arg(format!("-oDir::State::Lists={}/lists", scratch.display()));
        run_to_end(apt.arg(format!("-oDir::Cache={}", scratch.display())).current_dir(scratch))?;
    }
    let root = scratch.join("root");
    for entry in fs::read_dir(scratch)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            run_to_end(command("dpkg", "-x").arg(path).arg(&root))?;
        }
    }
    // Or QEMU would show the program this machine's own.
    files::write(&root.join("etc/ld.so.cache"), "")?;
    Ok(root)
}

/// About `size` bytes of words, in which letters and words are as unevenly common as in prose.
fn text(size: usize) -> Vec<u8> {
    const VOCABULARY: u64 = 5000;
    const LETTERS: &[u8] = b"eeeeetttaaaooiinnsshhrrdlcumwfgypbvk";
    let mut random = SplitMix(1);
    let mut word = |_| {
        let length = 2 + random.below(8);
        (0..length).map(|_| LETTERS[random.below(LETTERS.len() as u64) as usize]).collect()
    };
    let words: Vec<Vec<u8>> = (0..VOCABULARY).map(&mut word).collect();
    let mut text = Vec::new();
    while text.len() < size {
        text.extend(&words[(random.below(VOCABULARY).pow(3) / VOCABULARY.pow(2)) as usize]);
        text.push(if random.below(12) == 0 { b'\n' } else { b' ' });
    }
    text
}
