//! A folder with Lua's sources, in which tools are run and builds are recorded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Comparison;

const LUA: &str = "lua-5.4.9";
/// These keep addresses and the time out of Lua's path, so that every build takes the same.
const DEFINITIONS: &str = "-Dluai_makeseed(L)=0 -Dl_randomizePivot()=0 -DSTRCACHE_N=1 -DSTRCACHE_M=1";

pub struct Workshop {
    folder: PathBuf,
    /// The C files, by name.
    pub sources: Vec<String>,
    unspool: PathBuf,
    ptgen: Option<PathBuf>,
    log: File,
    /// The taken branches of each program that has been recorded.
    recorded: BTreeMap<String, u64>,
    /// What the first build printed, and so what all have to.
    printed: Option<String>,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is in tools/")
}

fn cargo(arguments: &str) -> Result<Vec<u8>> {
    let output = Command::new("cargo").args(arguments.split(' ')).current_dir(repository()).output()?;
    ensure!(output.status.success(), "cargo {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

impl Workshop {
    pub fn new(options: &Comparison) -> Result<Workshop> {
        let metadata: Value =
            serde_json::from_slice(&cargo("metadata --format-version 1 --filter-platform host-tuple")?)?;
        let mut packages = metadata["packages"].as_array().into_iter().flatten();
        let manifest =
            packages.find(|package| package["name"] == "lua-src").and_then(|it| it["manifest_path"].as_str());
        let lua = Path::new(manifest.context("cargo does not list lua-src")?).with_file_name(LUA);
        let folder = absolute(&options.folder)?;
        fs::create_dir_all(&folder)?;
        let mut sources = Vec::new();
        for file in fs::read_dir(lua)?.chain(fs::read_dir(repository().join("tools/toolchains/workload"))?) {
            let file = file?;
            fs::copy(file.path(), folder.join(file.file_name()))?;
            sources.extend(file.file_name().into_string().ok().filter(|name| name.ends_with(".c")));
        }
        sources.sort();
        let unspool = match &options.unspool {
            Some(path) => absolute(path)?,
            None => {
                cargo("build --release --bin unspool")?;
                Path::new(metadata["target_directory"].as_str().context("cargo names no target")?)
                    .join("release/unspool")
            }
        };
        Ok(Workshop {
            log: File::create(folder.join("log"))?,
            folder,
            sources,
            unspool,
            ptgen: options.ptgen.as_ref().map(absolute).transpose()?,
            recorded: BTreeMap::new(),
            printed: None,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        let bytes = fs::read(self.path(name)).with_context(|| format!("cannot read {name}"))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Runs a line that is split at spaces, and returns its output.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().context("the line is empty")?;
        let mut command = match (program, &self.ptgen) {
            ("unspool", _) => Command::new(&self.unspool),
            ("ptgen", Some(path)) => Command::new(path),
            ("ptgen", None) => Command::new(repository().join("tools/run")),
            _ if program.starts_with("./") => Command::new(self.path(program)),
            _ => Command::new(program),
        };
        command.args((program == "ptgen" && self.ptgen.is_none()).then_some(program)).args(words);
        writeln!(&self.log, "$ {line}")?;
        let output = command.current_dir(&self.folder).stderr(self.log.try_clone()?).output();
        let output = output.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        ensure!(output.status.success(), "{program} ended with {}; see {}", output.status, self.path("log").display());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub fn version(&self, tool: &str) -> Option<String> {
        let text = self.run(&format!("{tool} --version")).ok()?;
        text.lines().find(|line| line.contains(|letter: char| letter.is_ascii_digit())).map(|line| line.trim().into())
    }

    /// Returns what the compiler printed.
    pub fn build(&self, compiler: &str, program: &str) -> Result<String> {
        self.run(&format!("{compiler} {DEFINITIONS} {} -lm -o {program}", self.sources.join(" ")))
    }

    /// Runs the workload natively.
    pub fn check(&mut self, program: &str) -> Result<()> {
        let printed = self.run(&format!("./{program} script.lua"))?;
        ensure!(*self.printed.get_or_insert_with(|| printed.clone()) == printed, "{program} prints {printed}");
        Ok(())
    }

    /// Returns the taken branches of the workload, as the simulator counted them.
    pub fn record(&mut self, program: &str) -> Result<u64> {
        self.check(program)?;
        _ = fs::remove_dir_all(self.path(&format!("{program}.trace")));
        self.run(&format!("ptgen {program}.trace --cpus 1 --irq 0 -- ./{program} script.lua"))?;
        let truth = self.read(&format!("{program}.trace/truth.txt"))?;
        let figure = |name| truth.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        let (branches, edges) = figure("branches ").zip(figure("trace_edges ")).context("the truth has no branches")?;
        self.recorded.insert(program.into(), branches - edges);
        Ok(branches - edges)
    }

    /// Builds and records a program, unless another recipe has.
    pub fn build_and_record(&mut self, compiler: &str, program: &str) -> Result<u64> {
        if let Some(branches) = self.recorded.get(program) {
            return Ok(*branches);
        }
        self.build(compiler, program)?;
        self.record(program)
    }

    pub fn profile(&self, program: &str, format: &str, output: &str) -> Result<()> {
        let input = format!("-i {program}.trace/perf.data --symfs {program}.trace/root");
        self.run(&format!("unspool profile {input} --format {format} --binary {program} -o {output}")).map(drop)
    }
}
