//! The recipes of docs/compilers.md.

use std::fs;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::coverage::LineCoverage;
use crate::entries::EntryCounts;
use crate::workshop::Workshop;

/// One build serves BOLT, llvm-profgen and AutoFDO. BOLT 19 cannot move a computed `goto` in position-independent code.
const CLANG: &str = "clang -O2 -gdwarf-4 -fdebug-info-for-profiling -fno-pie -no-pie -Wl,--emit-relocs";
const CLANG_WITH_PROBES: &str = "clang -O2 -g -fpseudo-probe-for-profiling";
const GCC: &str = "gcc -O2 -g";
/// The simulator cannot read the note that BOLT 23 leaves about itself.
const LAYOUT: &str = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -bolt-info=0";

#[derive(Clone, Copy, ValueEnum)]
pub enum Recipe {
    Bolt,
    /// The same with BOLT's own instrumentation, as a yardstick
    BoltInstrumented,
    Llvm,
    LlvmCs,
    LlvmCsProbes,
    Autofdo,
    Gcc,
    Lcov,
}

/// What a recipe led to.
struct RecipeOutcome {
    /// The build that was profiled.
    program: &'static str,
    entries: EntryCounts,
    /// The taken branches of that build and of the optimised one.
    branches: Option<(u64, u64)>,
    remark: String,
}

impl RecipeOutcome {
    fn optimised(program: &'static str, entries: EntryCounts, before: u64, after: u64) -> RecipeOutcome {
        RecipeOutcome { program, entries, branches: Some((before, after)), remark: String::new() }
    }
}

impl Recipe {
    /// Returns its row of the table. The functions whose entries differ are listed in `NAME.differences`.
    pub fn follow(self, workshop: &mut Workshop, truth: &LineCoverage) -> Result<String> {
        let name = self.to_possible_value().context("the recipe has no name")?.get_name().to_owned();
        let outcome = match self {
            Recipe::Bolt | Recipe::BoltInstrumented => self.bolt(workshop, &name)?,
            Recipe::Llvm | Recipe::LlvmCs | Recipe::LlvmCsProbes | Recipe::Autofdo => self.clang(workshop, &name)?,
            Recipe::Gcc => gcc(workshop)?,
            Recipe::Lcov => lcov(workshop, truth)?,
        };
        let debug_info = workshop.run(&format!("readelf --debug-dump=info {}", outcome.program))?;
        let functions = truth.entries.beside(&outcome.entries, &debug_info);
        let unequal = functions.iter().filter(|(_, right, ours)| right != ours);
        let unequal: Vec<_> =
            unequal.map(|(name, right, ours)| format!("{name}: {ours}, and for gcov {right}\n")).collect();
        fs::write(workshop.path(&format!("{name}.differences")), unequal.concat())?;
        let branches = outcome.branches.map_or("|".into(), |(before, after)| {
            format!("{before} | {after} ({:+.1}%)", 100.0 * (after as f64 / before as f64 - 1.0))
        });
        let equal = functions.len() - unequal.len();
        Ok(format!("| {name} | {equal} of {} | {branches} |{}", functions.len(), outcome.remark))
    }

    fn bolt(self, workshop: &mut Workshop, name: &str) -> Result<RecipeOutcome> {
        let before = workshop.build_and_record(CLANG, "clang")?;
        if let Recipe::Bolt = self {
            workshop.profile("clang", "bolt", "bolt.pa")?;
            workshop.run(&format!("perf2bolt --aggregate-only --pa -p bolt.pa -o {name}.fdata clang"))?;
        } else {
            workshop.run(&format!("llvm-bolt clang -instrument -instrumentation-file={name}.fdata -o instrumented"))?;
            workshop.check("instrumented")?;
        }
        workshop.run(&format!("llvm-bolt clang -data {name}.fdata -o {name}-fast {LAYOUT}"))?;
        let entries = EntryCounts::of_bolt(&workshop.read(&format!("{name}.fdata"))?);
        Ok(RecipeOutcome::optimised("clang", entries, before, workshop.record(&format!("{name}-fast"))?))
    }

    fn clang(self, workshop: &mut Workshop, name: &str) -> Result<RecipeOutcome> {
        let (compiler, program) = match self {
            Recipe::LlvmCsProbes => (CLANG_WITH_PROBES, "clang-probes"),
            _ => (CLANG, "clang"),
        };
        let before = workshop.build_and_record(compiler, program)?;
        let (format, converter) = match self {
            Recipe::Llvm => ("llvm", "llvm-profgen --unsymbolized-profile"),
            Recipe::Autofdo => ("autofdo", "create_llvm_prof --sample_threshold_frac=0 --profiler=text --profile"),
            _ => ("llvm-cs", "llvm-profgen --perfscript"),
        };
        workshop.profile(program, format, &format!("{name}.txt"))?;
        let convert = format!("{converter}={name}.txt --binary={program}");
        if let Recipe::Autofdo = self {
            workshop.run(&format!("{convert} --format=text --out={name}.prof"))?;
            fs::copy(workshop.path(&format!("{name}.prof")), workshop.path(&format!("{name}.text")))?;
        } else {
            workshop.run(&format!("{convert} --output={name}.prof"))?;
            // By default contexts are nested, which drops their entries.
            let plain = "--format=text --csspgo-preinliner=0 --gen-cs-nested-profile=0";
            workshop.run(&format!("{convert} {plain} --output={name}.text"))?;
        }
        let entries = EntryCounts::of_llvm(&workshop.read(&format!("{name}.text"))?);
        let optimiser = format!("{compiler} -fprofile-sample-use={name}.prof");
        // AutoFDO 0.19 writes freed memory for the names of inlined functions, and Clang may refuse that.
        if matches!(self, Recipe::Autofdo) && workshop.run(&format!("{optimiser} -c main.c")).is_err() {
            return Ok(RecipeOutcome { program, entries, branches: None, remark: " Clang refuses the profile".into() });
        }
        let after = workshop.build_and_record(&optimiser, &format!("{name}-fast"))?;
        Ok(RecipeOutcome::optimised(program, entries, before, after))
    }
}

fn gcc(workshop: &mut Workshop) -> Result<RecipeOutcome> {
    let before = workshop.build_and_record(GCC, "gcc")?;
    workshop.profile("gcc", "gcc", "gcc.afdo")?;
    // With `=stdout`, the dumps of all the files follow each other.
    let dumps = "-fdump-ipa-afdo=stdout -fdump-ipa-whole-program=stdout";
    let dump = workshop.build(&format!("{GCC} -fauto-profile=gcc.afdo {dumps}"), "gcc-fast")?;
    Ok(RecipeOutcome::optimised("gcc", EntryCounts::of_gcc(&dump), before, workshop.record("gcc-fast")?))
}

fn lcov(workshop: &mut Workshop, truth: &LineCoverage) -> Result<RecipeOutcome> {
    workshop.build_and_record("gcc -O0 -g", "plain")?;
    workshop.profile("plain", "lcov", "plain.info")?;
    workshop.run("genhtml --branch-coverage plain.info -o plain.html")?;
    // Optimised code is where genhtml finds records inconsistent.
    for (compiler, program) in [(GCC, "gcc"), (CLANG, "clang")] {
        workshop.build_and_record(compiler, program)?;
        workshop.profile(program, "lcov", &format!("{program}.info"))?;
        workshop.run(&format!("genhtml --branch-coverage {program}.info -o {program}.html"))?;
    }
    let ours = LineCoverage::of_lcov(&workshop.read("plain.info")?)?;
    let (sentence, differences) = truth.compare(&ours)?;
    fs::write(workshop.path("lines.differences"), differences)?;
    Ok(RecipeOutcome { program: "plain", entries: ours.entries, branches: None, remark: format!("\n\n{sentence}") })
}
