//! Parses the log of `qemu-user -d exec,nochain,in_asm,page,strace`, as version 7.2 writes it.

use super::isa::Isa;
use super::run::{Block, Module, Run};
use crate::common::elf::{Elf, PAGE};
use crate::common::files;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::io::BufRead;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// The least first halfword of a 32-bit T32 instruction.
const T32_WIDE: u32 = 0xe800;

pub struct Log {
    pub run: Run,
    pub insns: u64,
    sysroot: PathBuf,
    program: PathBuf,
    elf: Elf,
    /// The block whose disassembly is being read.
    fresh: Option<Block>,
    block_by_host_address: HashMap<u64, u32>,
    path_by_descriptor: HashMap<String, String>,
    /// The file of an executable `mmap` whose result has not been logged yet.
    mapping: Option<PathBuf>,
    /// Where the code of each of the run's modules lies.
    module_ranges: Vec<Range<u64>>,
}

fn hex(text: &str) -> Result<u64> {
    Ok(u64::from_str_radix(text.trim().trim_start_matches("0x"), 16)?)
}

impl Log {
    pub fn new(sysroot: PathBuf, program: PathBuf, elf: Elf) -> Log {
        Log {
            run: Run::default(),
            insns: 0,
            sysroot,
            program,
            elf,
            fresh: None,
            block_by_host_address: HashMap::new(),
            path_by_descriptor: HashMap::new(),
            mapping: None,
            module_ranges: Vec::new(),
        }
    }

    pub fn read(&mut self, mut from: impl BufRead, max_insns: u64) -> Result<()> {
        let mut line = Vec::new();
        while self.insns < max_insns && from.read_until(b'\n', &mut line)? > 0 {
            let text = String::from_utf8_lossy(&line);
            self.line(&text).with_context(|| format!("at this line of QEMU's log: {}", text.trim_end()))?;
            line.clear();
        }
        Ok(())
    }

    fn line(&mut self, line: &str) -> Result<()> {
        if let Some(rest) = line.strip_prefix("Trace 0: ") {
            self.executed(hex(rest.split(' ').next().unwrap_or(rest))?)
        } else if line.starts_with("Trace ") || line.starts_with("Stopped execution") {
            bail!("a program may not start threads or take signals")
        } else if line.starts_with("0x") {
            self.disassembly(line)
        } else if let Some(address) = line.strip_prefix("start_code ") {
            self.add_module(&self.program.clone(), hex(address)? & !(PAGE - 1))
        } else if let (Some(entry), Some(loader)) = (line.strip_prefix("entry "), &self.elf.interpreter) {
            self.add_loader(&self.in_sysroot(loader), hex(entry)?)
        } else if let Some(address) = line.strip_prefix(" = 0x") {
            self.mapping.take().map_or(Ok(()), |path| self.add_module(&path, hex(address)?))
        } else {
            self.system_call(line)
        }
    }

    fn executed(&mut self, host_address: u64) -> Result<()> {
        if let Some(block) = self.fresh.take() {
            self.block_by_host_address.insert(host_address, self.run.blocks.len() as u32);
            self.run.blocks.push(block);
        }
        let index = *self.block_by_host_address.get(&host_address).context("the block was never disassembled")?;
        self.insns += self.run.blocks[index as usize].opcodes.len() as u64;
        self.run.path.push(index);
        Ok(())
    }

    fn disassembly(&mut self, line: &str) -> Result<()> {
        let (pc, rest) = line.split_once(':').context("no address")?;
        let (isa, opcode) = self.opcode(rest)?;
        if let Some(block) = &mut self.fresh {
            block.opcodes.push(opcode);
            return Ok(());
        }
        let pc = hex(pc)?;
        let module = self.module_ranges.iter().rposition(|range| range.contains(&pc));
        let module = module.context("the code is outside every mapped file")?;
        self.fresh = Some(Block { module, pc, isa, opcodes: vec![opcode] });
        Ok(())
    }

    /// T32 is told apart by being printed in halfwords.
    fn opcode(&self, text: &str) -> Result<(Isa, u32)> {
        let mut words = text.split_whitespace();
        let first = words.next().context("no opcode")?;
        let opcode = hex(first)? as u32;
        Ok(match first.len() {
            4 if opcode >= T32_WIDE => (Isa::T32, opcode << 16 | hex(words.next().context("half an opcode")?)? as u32),
            4 => (Isa::T32, opcode),
            _ if self.elf.is_64 => (Isa::A64, opcode),
            _ => (Isa::A32, opcode),
        })
    }

    fn system_call(&mut self, line: &str) -> Result<()> {
        let Some((name, rest)) = line.split_once(' ').and_then(|(_pid, call)| call.split_once('(')) else {
            return Ok(());
        };
        match (name, &rest.split(',').collect::<Vec<_>>()[..]) {
            ("openat", _) => {
                if let (Some(path), Some((_, descriptor))) = (rest.split('"').nth(1), rest.rsplit_once(" = ")) {
                    self.path_by_descriptor.insert(descriptor.trim().into(), path.into());
                }
            }
            ("mmap" | "mmap2", [_, _, protection, _, descriptor, _, ..]) if protection.contains("PROT_EXEC") => {
                self.mapping = self.path_by_descriptor.get(*descriptor).map(|path| self.in_sysroot(path));
            }
            ("clone" | "fork" | "vfork" | "execve", _) => {
                bail!("a program may not clone or exec: see --threads and --forks")
            }
            _ => {}
        }
        Ok(())
    }

    fn in_sysroot(&self, path: &str) -> PathBuf {
        self.sysroot.join(path.trim_start_matches('/'))
    }

    /// The log tells where the loader lies only by its entry point, whose low bit says Thumb.
    fn add_loader(&mut self, host_path: &Path, entry: u64) -> Result<()> {
        let loader = Elf::parse(&files::read(host_path)?)?;
        self.add_module(host_path, (entry & !1) - (loader.entry & !1) + loader.text.address)
    }

    fn add_module(&mut self, host_path: &Path, start: u64) -> Result<()> {
        let (file, real) = (files::read(host_path)?, host_path.canonicalize()?);
        let path = match real.strip_prefix(&self.sysroot) {
            Ok(inside) => Path::new("/").join(inside),
            Err(_) => Path::new("/usr/bin").join(real.file_name().context("no file name")?),
        };
        self.module_ranges.push(start..start + Elf::parse(&file)?.text.len);
        self.run.modules.push(Module { path: path.display().to_string(), file, start, mapped_at: self.run.path.len() });
        Ok(())
    }
}
