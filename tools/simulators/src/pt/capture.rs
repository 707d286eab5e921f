//! Runs a program under QEMU, and turns the log of `qemu-block-log` into a checked [`Run`].

use super::fault;
use super::run::{Block, Exit, Module, Run};
use crate::common::elf::Elf;
use crate::common::{comm, files};
use anyhow::{Context, Result, bail, ensure};
use object::Architecture;
use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// A fixed environment, so that what a program executes is the same each time.
const ENVIRONMENT: [(&str, &str); 3] =
    [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("PERL_HASH_SEED", "0"), ("PYTHONHASHSEED", "0")];

pub fn capture(argv: &[String], max_insns: Option<u64>) -> Result<Run> {
    let program = &argv[0];
    let main = std::fs::canonicalize(program).with_context(|| format!("cannot find {program}: give its path"))?;
    let (qemu, bits) = match Elf::parse(&files::read(&main)?).context(program.clone())?.architecture {
        Architecture::X86_64 => ("qemu-x86_64", 64),
        Architecture::I386 => ("qemu-i386", 32),
        _ => bail!("{program} is not an x86 program"),
    };
    let (mut log, max_insns) = (tempfile::tempdir()?, max_insns.unwrap_or(u64::MAX));
    let status = emulate(qemu, argv, log.path(), max_insns, Pace::Blocks)?;
    let was_killed = status.code().is_none();
    ensure!(was_killed || status.success(), "{program} ended with {status}");
    if was_killed {
        log = tempfile::tempdir()?;
        let again = emulate(qemu, argv, log.path(), max_insns, Pace::Instructions)?;
        ensure!(again == status, "{program} ended with {status}, and the second time with {again}");
    }

    let mut run = Run { comm: comm(program), bits, ..Run::default() };
    read_blocks(&mut run, &files::read_text(&log.path().join("meta"))?, &main)?;
    read_path(&mut run, &files::read(&log.path().join("path"))?)?;
    if was_killed && let Some(address) = fault::bad_address(&files::read_text(&log.path().join("strace"))?) {
        fault::add_failed_fetch(&mut run, address);
    }
    Ok(run)
}

/// How finely a run is logged.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Blocks,
    /// Each instruction is written before it runs, since QEMU tells its plugin nothing of a fatal signal.
    Instructions,
}

fn emulate(qemu: &str, argv: &[String], log: &Path, max_insns: u64, pace: Pace) -> Result<ExitStatus> {
    // Cargo puts this program in `examples`, one folder below the plugin.
    let plugin = std::env::current_exe()?.with_file_name("../libqemu_block_log.so");
    ensure!(plugin.exists(), "{} is not built: start this program with tools/run", plugin.display());
    let (mut command, buffered) = (Command::new(qemu), pace == Pace::Blocks);
    if pace == Pace::Instructions {
        command.args(["-singlestep", "-d", "strace", "-D"]).arg(log.join("strace"));
    }
    command
        .args(["-cpu", "max", "-seed", "1", "-plugin"])
        .arg(format!("{},dir={},max={max_insns},buffered={buffered}", escape_commas(&plugin), escape_commas(log)))
        .args(argv)
        .env_clear()
        .envs(ENVIRONMENT)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .status()
        .with_context(|| format!("cannot start {qemu}: install qemu-user"))
}

fn escape_commas(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

/// Fills in the blocks and the modules, whose `mapped_at` is as yet a position in QEMU's own path.
fn read_blocks(run: &mut Run, meta: &str, main: &Path) -> Result<()> {
    let mut mapped_at: HashMap<u64, usize> = HashMap::new();
    let mut known: HashMap<(&str, u64), usize> = HashMap::new();
    for line in meta.lines() {
        match line.splitn(5, ' ').collect::<Vec<_>>()[..] {
            ["M", position, address] => {
                mapped_at.insert(address.parse()?, position.parse()?);
            }
            ["B", address, insns, offset, host_path] => {
                let (address, offset): (u64, u64) = (address.parse()?, offset.parse()?);
                let file_base = address.wrapping_sub(offset);
                let index = *known.entry((host_path, file_base)).or_insert(run.modules.len());
                if index == run.modules.len() {
                    let mut module = load_module(Path::new(host_path), file_base, main)
                        .with_context(|| format!("the code at {address:#x} is in {host_path}"))?;
                    module.mapped_at = mapped_at.get(&module.start()).copied().unwrap_or(0);
                    run.modules.push(module);
                }
                let code = &run.modules[index].file[offset as usize..];
                run.blocks.push(Block::decode(run.bits, index, code, address, insns.parse()?)?);
            }
            _ => bail!("bad line in the plugin's log: {line}"),
        }
    }
    Ok(())
}

/// `file_base` is the address that the file's first byte would have in the mapping of its code.
fn load_module(host_path: &Path, file_base: u64, main: &Path) -> Result<Module> {
    let file = files::read(host_path)?;
    let elf = Elf::parse(&file)?;
    let is_main = host_path == main;
    let name = host_path.file_name().unwrap_or_default().display();
    // No folder of the machine that ran the simulation gets into a recording.
    let path = match (host_path.starts_with("/usr") || host_path.starts_with("/lib"), is_main) {
        (true, _) => host_path.display().to_string(),
        (false, true) => format!("/usr/bin/{name}"),
        (false, false) => format!("/usr/lib/{name}"),
    };
    let bias = file_base.wrapping_add(elf.text.offset).wrapping_sub(elf.text.address);
    Ok(Module { path, file, elf, is_main, bias, mapped_at: 0 })
}

/// Folds the iterations of repeated string instructions into one, and checks every step.
fn read_path(run: &mut Run, logged: &[u8]) -> Result<()> {
    let mut unmapped: Vec<(usize, usize)> = run.modules.iter().map(|module| module.mapped_at).zip(0..).collect();
    unmapped.sort_by(|a, b| b.cmp(a));
    run.path.reserve(logged.len() / 4);
    for (position, word) in logged.as_chunks().0.iter().enumerate() {
        while let Some((_, module)) = unmapped.pop_if(|(mapped_at, _)| *mapped_at == position) {
            run.modules[module].mapped_at = run.path.len();
        }
        let index = u32::from_le_bytes(*word);
        if let Some(&previous) = run.path.last() {
            let (from, to) = (&run.blocks[previous as usize], run.blocks[index as usize].insns[0]);
            if from.exit == Exit::Repeat && from.insns.last() == Some(&to) {
                continue;
            }
            ensure!(
                from.can_lead_to(to),
                "block {:#x} cannot lead to {to:#x}: a fault or a timer signal?",
                from.insns[0]
            );
        }
        run.path.push(index);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a path through `rep movsb; ret` at 0x10, and through `jmp 0x10` at 0x20.
    fn path(logged: &[u32]) -> Result<Vec<u32>> {
        let code: [(&[u8], u64); 3] = [(&[0xf3, 0xa4], 0x10), (&[0xc3], 0x12), (&[0xeb, 0xee], 0x20)];
        let blocks = code.map(|(bytes, ip)| Block::decode(64, 0, bytes, ip, 1).unwrap()).into();
        let mut run = Run { blocks, ..Run::default() };
        read_path(&mut run, &logged.iter().flat_map(|index| index.to_le_bytes()).collect::<Vec<_>>())?;
        Ok(run.path)
    }

    #[test]
    fn a_repeated_instruction_runs_once() {
        assert_eq!(path(&[2, 0, 0, 0, 1]).unwrap(), [2, 0, 1]);
    }

    #[test]
    fn a_jump_to_the_wrong_place_is_refused() {
        assert!(path(&[2, 1]).unwrap_err().to_string().contains("0x20 cannot lead to 0x12"));
    }
}
