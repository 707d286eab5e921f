//! Builds the freestanding programs of traces/src.

use super::commands::{command, repository, run_to_end};
use anyhow::Result;
use std::path::Path;

const FLAGS: &str = "-O2 -g -Wall -Wextra -Werror -ffreestanding -nostdlib -fno-stack-protector -fcf-protection=none \
    -Wl,--build-id -Wl,-z,max-page-size=4096";

pub struct Program {
    /// Where it goes in the build folder.
    pub path: &'static str,
    source: &'static str,
    compiler: &'static str,
    flags: &'static str,
}

const fn program(path: &'static str, source: &'static str, compiler: &'static str, flags: &'static str) -> Program {
    Program { path, source, compiler, flags }
}

const PIE: &str = "-fpie -static-pie";
/// `_start` is an ordinary function, so the stack has to be aligned. Only the code of `std::map` comes from the library.
const CXX: &str = "-std=c++20 -fno-exceptions -mstackrealign -gz -fpie -static-pie -lstdc++";

pub const DEMO: Program = program("x86/demo", "demo.c", "x86_64-linux-gnu-gcc", PIE);
pub const SORT: Program = program("x86/sort", "sort.c", "x86_64-linux-gnu-gcc", PIE);

pub const X86: [Program; 7] = [
    DEMO,
    SORT,
    program("x86/stacks", "stacks.c", "x86_64-linux-gnu-gcc", "-fno-pie -static"),
    program("x86/spike", "spike.cc", "x86_64-linux-gnu-g++", PIE),
    program("x86/smash", "smash.c", "x86_64-linux-gnu-gcc", "-fno-pie -static"),
    program("x86/demo32", "demo.c", "x86_64-linux-gnu-gcc", "-m32 -fno-pie -static"),
    program("x86/orders", "orders.cc", "x86_64-linux-gnu-g++", CXX),
];

pub const ARM: [Program; 3] = [
    program("arm/demo", "demo.c", "aarch64-linux-gnu-gcc", PIE),
    program("arm/sort", "sort.c", "aarch64-linux-gnu-gcc", PIE),
    program("arm/demo32", "demo.c", "arm-linux-gnueabihf-gcc", "-mthumb -fno-pie -static"),
];

impl Program {
    /// A program below `--symfs` gets its sources from below that folder.
    pub fn copy_sources(&self, root: &Path) -> Result<()> {
        std::fs::create_dir_all(root.join("traces/src"))?;
        for path in [self.source, "system.h"].map(|name| Path::new("traces/src").join(name)) {
            std::fs::copy(repository().join(&path), root.join(&path))?;
        }
        Ok(())
    }

    /// Its debug data names the source relative to the top of the repository, wherever that is.
    pub fn build(&self, folder: &Path) -> Result<()> {
        let (top, out) = (repository(), folder.join(self.path));
        out.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut compiler = command(self.compiler, FLAGS);
        // GCC takes the name of the current folder from PWD if that leads there, perhaps through a link.
        compiler.current_dir(&top).env("PWD", &top).arg(format!("-ffile-prefix-map={}=.", top.display()));
        run_to_end(
            compiler.arg("-o").arg(out).arg(Path::new("traces/src").join(self.source)).args(self.flags.split(' ')),
        )
    }
}
