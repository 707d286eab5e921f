//! A run: what one program did under QEMU, and the file that keeps it.

use super::isa::Isa;
use crate::common::bytes::Bytes;
use crate::common::files;
use anyhow::{Context, Result, ensure};
use std::path::Path;

const MAGIC: &[u8] = b"etmgen1\n";
const CUT_SHORT: &str = "the file is cut short: make it again with `etmgen run`";

/// A file that was mapped executable.
pub struct Module {
    /// Its path on the simulated machine.
    pub path: String,
    pub file: Vec<u8>,
    /// Where its executable segment lies.
    pub start: u64,
    /// The position in [`Run::path`] before which it is mapped.
    pub mapped_at: usize,
}

/// One of QEMU's translation blocks.
pub struct Block {
    pub module: usize,
    pub pc: u64,
    pub isa: Isa,
    pub opcodes: Vec<u32>,
}

#[derive(Default)]
pub struct Run {
    /// The program comes first.
    pub modules: Vec<Module>,
    pub blocks: Vec<Block>,
    /// Places in `blocks`, in order of execution.
    pub path: Vec<u32>,
}

impl Run {
    pub fn save(&self, to: &Path) -> Result<()> {
        let blob = |out: Bytes, bytes: &[u8]| out.u64s(&[bytes.len() as u64]).raw(bytes);
        let words = |out: Bytes, words: &[u32]| out.u64s(&[words.len() as u64]).u32s(words);
        let mut out = Bytes::new().raw(MAGIC).u64s(&[self.modules.len() as u64]);
        for module in &self.modules {
            out = blob(blob(out, module.path.as_bytes()), &module.file).u64s(&[module.start, module.mapped_at as u64]);
        }
        out = out.u64s(&[self.blocks.len() as u64]);
        for block in &self.blocks {
            out = words(out.u64s(&[block.module as u64, block.pc, block.isa as u64]), &block.opcodes);
        }
        files::write(to, words(out, &self.path).0)
    }

    pub fn load(from: &Path) -> Result<Run> {
        let file = files::read(from)?;
        let mut reader = Reader(file.strip_prefix(MAGIC).context("not a file made by `etmgen run`")?);
        let modules: Vec<_> = (0..reader.number()?).map(|_| reader.module()).collect::<Result<_>>()?;
        let blocks: Vec<_> = (0..reader.number()?).map(|_| reader.block()).collect::<Result<_>>()?;
        let path = reader.words()?;
        ensure!(
            blocks.iter().all(|block| block.module < modules.len())
                && path.iter().all(|&at| (at as usize) < blocks.len()),
            "the file is damaged: make it again with `etmgen run`"
        );
        Ok(Run { modules, blocks, path })
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.0.split_off(..8).context(CUT_SHORT)?.try_into()?))
    }

    /// A count, and that many items of `size` bytes.
    fn array(&mut self, size: usize) -> Result<&'a [u8]> {
        let len = (self.number()? as usize).saturating_mul(size);
        self.0.split_off(..len).context(CUT_SHORT)
    }

    fn words(&mut self) -> Result<Vec<u32>> {
        Ok(self.array(4)?.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    fn module(&mut self) -> Result<Module> {
        Ok(Module {
            path: std::str::from_utf8(self.array(1)?)?.into(),
            file: self.array(1)?.to_vec(),
            start: self.number()?,
            mapped_at: self.number()? as usize,
        })
    }

    fn block(&mut self) -> Result<Block> {
        Ok(Block {
            module: self.number()? as usize,
            pc: self.number()?,
            isa: *[Isa::A64, Isa::A32, Isa::T32].get(self.number()? as usize).context("unknown instruction set")?,
            opcodes: self.words()?,
        })
    }
}
