//! Boots the guest once for several scripts, and makes a folder of what each left.

use super::root::Roots;
use super::{Arch, mappings};
use crate::common::files;
use crate::tasks::commands::{command, repository, run_to_end};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Under `-icount shift=0` all vCPUs share one thread and each instruction takes a nanosecond, which the plugin needs.
const QEMU_OPTIONS: &str = "-nodefaults -nic none -display none -no-reboot -accel tcg -icount shift=0 -m 2G";
/// A vCPU's turn lasts until the next timer, and one that spins with interrupts off sets none. This filter, on a hub that
/// leads nowhere, is there only for its timer.
const TURN_TIMER: &str = "-netdev hubport,id=nowhere,hubid=0 -netdev hubport,id=peer,hubid=1,netdev=nowhere \
    -object filter-buffer,id=turns,netdev=nowhere,interval=1000";
const KERNEL_OPTIONS: &str = "quiet panic=-1 cryptomgr.notests";

/// A simulated computer.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Platform {
    /// Skylake with Intel PT, page table isolation, retpolines and return thunks
    Pt,
    /// Cortex-A72 with KPTI, the kernel at EL1, ETMv4, one ETR, and timestamps on a clock of their own
    Etr,
    /// Neoverse N1 with KPTI, the kernel at EL2, ETE, a TRBE for each CPU, and timestamps on perf's clock
    Trbe,
}

impl Platform {
    pub fn arch(self) -> Arch {
        if self == Platform::Pt { Arch::X86 } else { Arch::Arm64 }
    }

    fn qemu_options(self) -> &'static str {
        match self {
            // perf reads the crystal clock's ratio with CPUID leaf 0x15.
            Platform::Pt => "-machine q35 -cpu Skylake-Client,level=0x16,erms=off,check=off",
            Platform::Etr => "-machine virt,gic-version=3 -cpu cortex-a72,cntfrq=62500000",
            Platform::Trbe => "-machine virt,gic-version=3,virtualization=on -cpu neoverse-n1,cntfrq=62500000",
        }
    }

    /// Those in capitals reach the guest's init, which hands them to the driver.
    fn kernel_options(self) -> &'static str {
        match self {
            Platform::Pt => "console=ttyS0 tsc=reliable tsc_early_khz=1000000 pti=on spectre_v2=retpoline",
            Platform::Etr => "console=ttyAMA0 kpti=1 OTHER_CLOCK=1",
            Platform::Trbe => "console=ttyAMA0 kpti=1 ETE=1",
        }
    }
}

/// What every boot can be told.
#[derive(clap::Args)]
pub struct BootOptions {
    /// Where the Debian roots are unpacked: about 2 GB for each architecture [default: target/system]
    #[arg(long, value_name = "FOLDER", env = "SYSTEM_WORK")]
    work: Option<PathBuf>,
    /// The number of CPUs
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=32))]
    cpus: u8,
    /// Give up on a boot after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    timeout: u32,
}

/// A shell script for the guest, and the name of the folder that it fills.
pub struct Job {
    pub name: String,
    pub script: String,
}

pub fn run(options: &BootOptions, platform: Platform, kernel_options: &str, jobs: &[Job], out: &Path) -> Result<()> {
    let work = options.work.clone().unwrap_or_else(|| repository().join("target/system"));
    let roots = Roots::prepare(&work, platform.arch())?;
    fs::create_dir_all(out)?;
    // It is kept if the boot fails, for the sake of the console.
    let shared = tempfile::Builder::new().prefix(".boot-").tempdir_in(out.canonicalize()?)?.keep();
    for job in jobs {
        ensure!(!out.join(&job.name).exists(), "{} exists already", out.join(&job.name).display());
        files::write(&shared.join(&job.name).join("case"), &job.script)?;
    }
    files::write(&shared.join("cases"), jobs.iter().map(|job| format!("{}\n", job.name)).collect::<String>())?;

    let mut qemu = qemu(options, platform, &roots, &shared)?;
    qemu.arg("-append").arg(format!("{KERNEL_OPTIONS} {} {kernel_options}", platform.kernel_options()));
    run_to_end(&mut qemu)?;
    for job in jobs {
        let folder = shared.join(&job.name);
        collect(&folder, &roots.guest).with_context(|| format!("see {}/console", shared.display()))?;
        fs::rename(folder, out.join(&job.name))?;
        println!("{}", out.join(&job.name).display());
    }
    Ok(fs::remove_dir_all(shared)?)
}

/// Builds the plugin with the profile and into the folder of this program.
fn plugin() -> Result<PathBuf> {
    let mut cargo = command("cargo", "build --quiet --package unspool-simulators --example system_plugin");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    run_to_end(cargo.arg("--manifest-path").arg(repository().join("Cargo.toml")))?;
    Ok(std::env::current_exe()?.with_file_name("libsystem_plugin.so"))
}

/// QEMU runs from its root without `chroot`, by way of that root's loader.
fn qemu(options: &BootOptions, platform: Platform, roots: &Roots, shared: &Path) -> Result<Command> {
    // QEMU's option lists take a comma twice.
    let quoted = |path: &Path| path.display().to_string().replace(',', ",,");
    let (program, arch) = match platform.arch() {
        Arch::X86 => ("usr/bin/qemu-system-x86_64", "x86"),
        Arch::Arm64 => ("usr/bin/qemu-system-aarch64", "arm64"),
    };
    let libraries = roots.tools.join("usr/lib/x86_64-linux-gnu");
    let mut qemu = command("timeout", &format!("--foreground {}", options.timeout));
    qemu.arg(libraries.join("ld-linux-x86-64.so.2")).arg("--library-path").arg(&libraries);
    qemu.arg(roots.tools.join(program)).env("QEMU_MODULE_DIR", libraries.join("qemu"));
    qemu.args(QEMU_OPTIONS.split(' ')).args(TURN_TIMER.split(' ')).args(platform.qemu_options().split(' '));
    qemu.arg("-smp").arg(options.cpus.to_string());
    qemu.arg("-L").arg(roots.tools.join("usr/share/qemu")).arg("-L").arg(roots.tools.join("usr/share/seabios"));
    qemu.arg("-plugin").arg(format!("{},arch={arch},out={}", quoted(&plugin()?), quoted(&shared.join("truth"))));
    qemu.arg("-serial").arg(format!("file:{}", shared.join("console").display()));
    for (path, tag) in [(roots.guest.as_path(), "root,readonly=on"), (shared, "out")] {
        qemu.arg("-virtfs").arg(format!("local,path={},security_model=none,mount_tag={tag}", quoted(path)));
    }
    qemu.arg("-kernel").arg(roots.kernel()?).arg("-initrd").arg(roots.guest.join("rig/initramfs"));
    Ok(qemu)
}

/// Unpacks what a script left, and copies the files that it mapped to `root`, for `--symfs`.
fn collect(folder: &Path, guest: &Path) -> Result<()> {
    let results = folder.join("results.tar");
    run_to_end(command("tar", "--no-same-owner -xf").arg(&results).arg("-C").arg(folder))?;
    fs::remove_file(results)?;
    let root = folder.join("root");
    fs::create_dir_all(&root)?;
    if folder.join(".debug").exists() {
        run_to_end(command("find", "").arg(folder.join(".debug")).args(["-xtype", "l", "-delete"]))?;
        // Under --symfs, perf looks for its cache in there.
        fs::rename(folder.join(".debug"), root.join(".debug"))?;
        run_to_end(command("ln", "-s root/.debug").arg(folder.join(".debug")))?;
    }
    if folder.join("truth").exists() && folder.join("perf.data").exists() {
        for mapping in mappings::read(folder)? {
            let (from, to) = (guest.join(&mapping.path), root.join(&mapping.path));
            if from.is_file() && !to.exists() {
                files::write(&to, files::read(&from)?)?;
            }
        }
    }
    Ok(())
}
