//! Where in an archive each file goes, so that the search finds it there again.

mod content;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use self::content::PackedContent;
use super::search::{Root, Search};
use super::{apk, debug_file};
use crate::dso::dwarf::Companions;
use crate::dso::dwarf::source_lines::LINE_SECTIONS;
use crate::dso::elf::Elf;
use crate::dso::kernel::{Kernel, KernelCode};
use crate::dso::text::TextFile;
use crate::dso::{Dso, DsoOrigin, Sources};
use crate::recording::archive::place;
use crate::recording::{BuildId, Bytes, Files, access};

/// A file for an archive.
pub struct Packed {
    pub place: ArchivePlace,
    pub bytes: Bytes,
}

pub enum ArchivePlace {
    Path(PathBuf),
    /// An entry of the build-ID cache: the path as recorded, and `elf`, `debug`, `vdso` or `kallsyms`.
    Cache {
        name: PathBuf,
        id: BuildId,
        leaf: &'static str,
    },
}

impl Packed {
    /// What may be packed of a file in a recording's `kcore_dir`.
    pub fn kernel_copy(path: &Path, bytes: Bytes) -> Option<Bytes> {
        PackedContent::of_kernel_copy(path.file_name()?.to_str()?)?.keep(bytes)
    }
}

impl Search {
    /// Puts the places of an archive first. The folders that they displace still supply what it lacks, by build ID.
    pub fn within(mut self, files: &Files, archive: &Path) -> Search {
        let held = |name: &str| Some(archive.join(name)).filter(|path| files.exists(path));
        let below = |root: &str, name: &str| held(&format!("{root}/{name}"));
        // A root with nothing in it still keeps this machine's files out.
        let displaced = [self.symfs.replace(archive.join(place::HOST)), self.buildid_dir.take()];
        self.search_dirs.extend(displaced.into_iter().flatten());
        Search {
            vmlinux: self.vmlinux.or_else(|| below(place::HOST, place::VMLINUX)),
            kallsyms: self.kallsyms.or_else(|| below(place::HOST, place::KALLSYMS)),
            guest_mount: self.guest_mount.or_else(|| held(place::GUESTS)),
            guest_vmlinux: self.guest_vmlinux.or_else(|| below(place::ANY_GUEST, place::VMLINUX)),
            guest_kallsyms: self.guest_kallsyms.or_else(|| below(place::ANY_GUEST, place::KALLSYMS)),
            ..self
        }
    }
}

/// As below a root: `..` stops at the top.
fn relative(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut inside, part| {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => _ = inside.pop(),
            _ => {}
        }
        inside
    })
}

impl Dso {
    /// All the files that were found for it: code, names and debug data. Images belong to the recording, and have none.
    pub fn packed(&self) -> Vec<Packed> {
        let binary = self.binary().ok();
        let code = binary.map(|binary| binary.elf.as_ref().map_or(&binary.code, |elf| &elf.bytes).clone());
        let code = if self.is_jit_dump() { code } else { code.and_then(|code| PackedContent::Program.keep(code)) };
        let apk = apk::split_path(&self.name).filter(|_| code.is_some() && self.build_id.is_none());
        let apk = apk.and_then(|(path, _)| {
            Some((path, self.finder.files.map(&self.root.resolve_apk(&self.finder.files, path)?).ok()?))
        });
        let own: Vec<_> = match &self.origin {
            // A record may give only an offset in the APK, which then has to say whose that is.
            _ if apk.is_some() => apk.map(|(path, bytes)| self.by_path(path, bytes)).into_iter().collect(),
            DsoOrigin::Image(_) | DsoOrigin::KernelGenerated { .. } => return Vec::new(),
            DsoOrigin::Kernel(kernel) => self.packed_kernel(kernel),
            DsoOrigin::Vdso(_) => code.map(|code| self.by_build_id("vdso", &self.name, code)).into_iter().collect(),
            DsoOrigin::Anonymous { .. } => {
                let names = self.perf_map().and_then(|path| PackedContent::PerfMap.keep(self.text_at(&path)?));
                names.map(|names| self.by_path(&self.name, names)).into_iter().collect()
            }
            _ => code.map(|code| self.by_build_id("elf", &self.name, code)).into_iter().collect(),
        };
        own.into_iter().chain(self.packed_debug_data().into_iter().flatten()).collect()
    }

    /// Whether its code was found in a file that is not packed, because nothing shows that it is a program.
    pub fn is_unfit_to_pack(&self) -> bool {
        matches!(self.origin, DsoOrigin::File { .. } | DsoOrigin::Vdso(_))
            && self.code().is_ok_and(|code| !access::is_program(code))
    }

    /// The source file that its debug data calls `path`, if that may be read.
    pub fn packed_source(&self, sources: &Sources, path: &Arc<str>) -> Option<Packed> {
        Some(self.by_path(&**path, sources.bytes(self, path)?))
    }

    fn text_at(&self, path: &Path) -> Option<Bytes> {
        Some(TextFile::read(&self.finder.files, path).ok()?.0)
    }

    pub fn is_jit_dump(&self) -> bool {
        matches!(self.origin, DsoOrigin::Jit(_))
    }

    pub fn is_kernel_proper(&self) -> bool {
        matches!(self.origin, DsoOrigin::Kernel(_))
    }

    fn by_path(&self, path: impl AsRef<Path>, bytes: Bytes) -> Packed {
        let root = match &self.root {
            root if *root == self.finder.host() => PathBuf::from(place::HOST),
            Root::Folder(folder) => Path::new(place::GUESTS).join(folder.file_name().unwrap_or_default()),
            _ => PathBuf::from(place::ANY_GUEST),
        };
        Packed { place: ArchivePlace::Path(root.join(relative(path.as_ref()))), bytes }
    }

    fn cached(&self, id: BuildId, leaf: &'static str, bytes: Bytes) -> Packed {
        Packed { place: ArchivePlace::Cache { name: relative(self.name.as_ref()), id, leaf }, bytes }
    }

    /// At `path` if the recording has no build ID for it.
    fn by_build_id(&self, leaf: &'static str, path: &str, bytes: Bytes) -> Packed {
        match self.build_id {
            Some(id) => self.cached(id, leaf, bytes),
            None => self.by_path(path, bytes),
        }
    }

    fn packed_kernel(&self, kernel: &Kernel) -> Vec<Packed> {
        let code = match &kernel.code {
            KernelCode::Kcore(binary) => {
                Some(self.by_path(Path::new(place::KALLSYMS).with_file_name("kcore"), binary.code.clone()))
            }
            KernelCode::Vmlinux { binary, .. } if kernel.facts.is_guest && kernel.facts.vmlinux.is_some() => {
                let place = ArchivePlace::Path(Path::new(place::ANY_GUEST).join(place::VMLINUX));
                Some(Packed { place, bytes: binary.code.clone() })
            }
            KernelCode::Vmlinux { binary, .. } => Some(self.by_build_id("elf", place::VMLINUX, binary.code.clone())),
            KernelCode::Absent(_) => None,
        };
        let names =
            kernel.kallsyms().and_then(|(list, _)| Some((&list.path, PackedContent::Kallsyms.keep(list.bytes())?)));
        let names = names.into_iter().flat_map(|(path, names)| {
            let modules = kernel.facts.is_guest.then(|| self.text_at(&path.with_file_name("modules"))).flatten();
            let modules =
                modules.and_then(|text| Some(self.by_path("proc/modules", PackedContent::Modules.keep(text)?)));
            let cached = self.build_id.map(|id| self.cached(id, "kallsyms", names.clone()));
            [Some(self.by_path(place::KALLSYMS, names)), cached, modules].into_iter().flatten()
        });
        code.into_iter().chain(names).collect()
    }

    fn packed_debug_data(&self) -> Option<Vec<Packed>> {
        let binary = self.binary().ok()?;
        let elf = binary.elf.as_ref()?;
        let has_lines = LINE_SECTIONS.iter().any(|name| elf.section(name).is_some());
        let lines = (!has_lines).then(|| LINE_SECTIONS.iter().find_map(|name| self.debug_file(name))).flatten();
        let symbols = elf.section(".symtab").is_none().then(|| self.debug_file(".symtab")).flatten();
        let symbols = symbols.filter(|_| lines.as_ref().is_none_or(|lines| lines.section(".symtab").is_none()));
        let separate = lines.iter().chain(&symbols).enumerate();
        let mut packed: Vec<_> = separate.filter_map(|(nth, file)| self.packed_debug_file(elf, nth, file)).collect();

        let (finder, root) = (self.finder.clone(), self.root.clone());
        let companions = Companions { finder, root, recorded: self.name.clone().into(), found: binary.path.clone() };
        let more = companions.files(lines.as_ref().unwrap_or(elf));
        packed.extend(more.into_iter().map(|(path, bytes)| self.by_path(path, bytes)));
        Some(packed)
    }

    /// Symbols and lines may come from two files, which need two places.
    fn packed_debug_file(&self, elf: &Elf, nth: usize, file: &Elf) -> Option<Packed> {
        let bytes = file.bytes.clone();
        Some(match elf.build_id {
            Some(id) if nth == 0 => self.cached(id, "debug", bytes),
            Some(id) => self.by_path(debug_file::installed_path(&id), bytes),
            None => {
                let (name, _) = debug_file::debug_link(elf)?;
                self.by_path(Path::new(&self.name).with_file_name(".debug").join(name), bytes)
            }
        })
    }
}
