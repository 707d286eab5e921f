//! Unpacks the Debian roots that hold QEMU, the compilers and the guest, and builds the guest's programs in them.
//!
//! Nothing is installed. On x86 one root holds it all; on arm64 the guest's root lies inside that of the tools.

use super::Arch;
use crate::tasks::commands::{command, read_output, repository, run_to_end};
use anyhow::{Context, Result};
use std::fs;
use std::io::BufRead;
use std::path::{Path, PathBuf};

const GUEST_PACKAGES: &str =
    "linux-perf/trixie-backports busybox-static kmod xz-utils base-files dash coreutils grep sed gzip";
const TOOL_PACKAGES: &str = "qemu-system-common/trixie-backports qemu-system-data/trixie-backports kmod cpio xz-utils \
    base-files dash bash coreutils findutils diffutils grep sed mawk make golang-go";
const X86_PACKAGES: &str = "qemu-system-x86/trixie-backports seabios/trixie-backports linux-image-amd64 \
    linux-headers-amd64 gcc g++ libc6-dev";
const ARM64_TOOL_PACKAGES: &str = "qemu-system-arm/trixie-backports gcc-aarch64-linux-gnu g++-aarch64-linux-gnu";
const ARM64_GUEST_PACKAGES: &str = "linux-image-arm64 linux-headers-arm64 libstdc++6";

/// perf walks all modules whenever it starts, which takes minutes in the guest. Only these are kept.
const OTHER_MODULES: &str = "-type f -name *.ko* ! -name 9p* ! -name netfs.* ! -name ts_kmp.*";

/// The folders of one architecture.
pub struct Roots {
    pub tools: PathBuf,
    pub guest: PathBuf,
}

impl Roots {
    /// Unpacks them under `work` unless they are there, and brings the driver and the programs up to date.
    pub fn prepare(work: &Path, arch: Arch) -> Result<Roots> {
        let (name, guest) = match arch {
            Arch::X86 => ("x86", ""),
            Arch::Arm64 => ("arm64", "guest"),
        };
        fs::create_dir_all(work)?;
        let tools = work.canonicalize()?.join(name);
        if !tools.exists() {
            let unfinished = tempfile::tempdir_in(work)?;
            let root = unfinished.path().join("root");
            match arch {
                Arch::X86 => unpack(&root, "amd64", &[GUEST_PACKAGES, TOOL_PACKAGES, X86_PACKAGES])?,
                Arch::Arm64 => unpack_arm64(&root, &unfinished.path().join("guest"))?,
            }
            configure(&root, &root.join(guest))?;
            fs::rename(root, &tools)?;
        }
        let roots = Roots { guest: tools.join(guest), tools };
        let sources = repository().join("tools/simulators/guest/.");
        run_to_end(command("cp", "--recursive --update").arg(sources).arg(roots.guest.join("rig")))?;
        let mut make = command("chroot", "");
        make.arg(&roots.tools).args(["make", "--quiet", "-C"]).arg(Path::new("/").join(guest).join("rig"));
        run_to_end(make.arg(format!("TARGET={name}")))?;
        Ok(roots)
    }

    pub fn kernel(&self) -> Result<PathBuf> {
        Ok(self.guest.join("boot").join(entry(&self.guest.join("boot"), "vmlinuz-")?))
    }
}

/// The name in `folder` that starts with `prefix`.
fn entry(folder: &Path, prefix: &str) -> Result<String> {
    let mut names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.find(|name| name.starts_with(prefix)).with_context(|| format!("{} has no {prefix}*", folder.display()))
}

fn unpack(root: &Path, architecture: &str, packages: &[&str]) -> Result<()> {
    let mut list = command("apt-get", "indextargets --format $(REPO_URI)");
    let mirrors = read_output(list.arg("Label: Debian"), |lines| Ok(lines.lines().collect::<Result<Vec<_>, _>>()?))?;
    let mirror = mirrors.first().context("apt knows no Debian mirror; run `apt-get update`")?;
    let mut mmdebstrap = command("mmdebstrap", "--quiet --variant=extract");
    mmdebstrap.arg(format!("--architectures={architecture}")).arg(format!("--include={}", packages.join(" ")));
    mmdebstrap.arg("trixie").arg(root);
    run_to_end(mmdebstrap.args(["trixie", "trixie-backports"].map(|suite| format!("deb {mirror} {suite} main"))))
}

/// The driver is cross-compiled, which takes the guest's headers and the same version's build tools for the host.
fn unpack_arm64(root: &Path, guest: &Path) -> Result<()> {
    unpack(guest, "arm64", &[GUEST_PACKAGES, ARM64_GUEST_PACKAGES])?;
    let kbuild = entry(&guest.join("usr/lib"), "linux-kbuild-")?;
    unpack(root, "amd64", &[TOOL_PACKAGES, ARM64_TOOL_PACKAGES, &kbuild])?;
    for headers in fs::read_dir(guest.join("usr/src"))? {
        let headers = headers?;
        fs::rename(headers.path(), root.join("usr/src").join(headers.file_name()))?;
    }
    Ok(fs::rename(guest, root.join("guest"))?)
}

/// Does what the packages' own scripts would have done.
fn configure(tools: &Path, guest: &Path) -> Result<()> {
    let modules = guest.join("usr/lib/modules");
    run_to_end(command("find", "").arg(&modules).args(OTHER_MODULES.split(' ')).arg("-delete"))?;
    run_to_end(command("find", "").arg(&modules).args(["-type", "d", "-empty", "-delete"]))?;
    fs::create_dir_all(guest.join("mnt"))?;
    run_to_end(command("ln", "-sf mawk").arg(tools.join("usr/bin/awk")))?;
    if !tools.join("dev/null").exists() {
        run_to_end(command("mknod", "-m 666").arg(tools.join("dev/null")).args(["c", "1", "3"]))?;
    }
    let inside = Path::new("/").join(guest.strip_prefix(tools)?);
    run_to_end(command("chroot", "").arg(tools).args(["depmod", "-b"]).arg(inside).arg(entry(&modules, "")?))
}
