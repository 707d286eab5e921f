//! Takes Lua through each recipe of docs/compilers.md, on simulated recordings, and prints a table of the results.
//!
//! The right counts are those of gcov's instrumentation. Ours are read back from what each consumer made of them.

mod coverage;
mod entries;
mod recipes;
mod workshop;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use self::coverage::LineCoverage;
use self::recipes::Recipe;
use self::workshop::Workshop;

/// Takes Lua through each recipe for compilers, with the tools on PATH
#[derive(clap::Parser)]
#[command(bin_name = "tools/compare-toolchains")]
pub struct Comparison {
    /// The recipes to follow [default: all]
    recipes: Vec<Recipe>,
    /// Where the builds, recordings, profiles and a log go
    #[arg(long, default_value = "target/toolchains")]
    folder: PathBuf,
    /// The unspool to test [default: a release build of this checkout]
    #[arg(long)]
    unspool: Option<PathBuf>,
    /// The simulator of Intel PT [default: tools/run ptgen]
    #[arg(long)]
    ptgen: Option<PathBuf>,
}

impl Comparison {
    pub fn run(&self) -> Result<()> {
        let mut workshop = Workshop::new(self)?;
        for tool in ["gcc", "clang", "llvm-profgen", "llvm-bolt", "genhtml"] {
            println!("{tool}: {}", workshop.version(tool).unwrap_or_else(|| "not found".into()));
        }
        let truth = LineCoverage::of_gcov(&mut workshop)?;
        let recipes = if self.recipes.is_empty() { Recipe::value_variants() } else { &self.recipes };
        println!("\n| Recipe | Functions with gcov's entries | Taken branches before | After |\n|---|---|---|---|");
        for recipe in recipes {
            println!("{}", recipe.follow(&mut workshop, &truth)?);
        }
        Ok(())
    }
}
