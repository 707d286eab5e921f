//! Copies the code of the running kernel out of `/proc/kcore`, which only root may read and nobody can map.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, U64, pod};
use unspool_flow::Address;

use super::KernelFacts;
use super::kallsyms::{Kallsyms, loaded_modules};
use crate::dso::elf::{Elf, build_id_in_notes};
use crate::dso::find::binary::Binary;
use crate::dso::find::search::Root;
use crate::dso::text::TextFile;
use crate::recording::Files;

/// The headers of a kcore take a few KiB.
const HEADER_BYTES: u64 = 1 << 20;
/// More than the text of any kernel with its modules.
const MOST_BYTES: u64 = 1 << 30;
/// Beside the text: arm64's entry trampoline, and x86's unwind tables.
const OPTIONAL_PARTS: [[&str; 2]; 3] = [
    ["__entry_tramp_text_start", "__entry_tramp_text_end"],
    ["__start_orc_unwind_ip", "__stop_orc_unwind_ip"],
    ["__start_orc_unwind", "__stop_orc_unwind"],
];

/// Whether this machine runs the kernel of the recording: by its build ID or, without one, by its release.
pub(super) fn is_running(facts: &KernelFacts) -> bool {
    let build_id = || build_id_in_notes(&fs::read("/sys/kernel/notes").ok()?);
    let has_release = |release| fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|own| own.trim() == release);
    facts.root == Root::ThisMachine
        && facts.build_id.map_or_else(|| facts.release.as_deref().is_some_and(has_release), |id| build_id() == Some(id))
}

/// The kernel's text and modules as a small kcore, and its symbols, from the folder `proc`.
///
/// `None` if they cannot be read, or the kernel or any recorded module now lies elsewhere. What is copied depends on
/// the machine alone, so a recording cannot lead to any other memory.
pub(super) fn copy(files: &Files, proc: &Path, facts: &KernelFacts) -> Option<(Binary, Kallsyms)> {
    let (path, list) = (proc.join("kcore"), proc.join("kallsyms"));
    let kcore = File::open(&path).ok()?;
    let kallsyms = Kallsyms::new(list.clone(), TextFile::read(files, &list).ok()?);
    let (name, recorded) = facts.reference.as_ref()?;
    let (modules, _) = loaded_modules(files, &proc.join("modules"));
    let is_loaded = |start: &Address| modules.iter().any(|(_, module)| module.start == *start);
    if kallsyms.address_of(name) != Some(*recorded) || !facts.modules.iter().all(is_loaded) {
        return None;
    }
    let between = |[start, end]: [&str; 2]| Some(kallsyms.address_of(start)?..kallsyms.address_of(end)?);
    let mut parts = vec![between(["_stext", "_etext"])?];
    parts.extend(OPTIONAL_PARTS.into_iter().filter_map(between).chain(modules.into_iter().map(|(_, module)| module)));
    let code = excerpt(&kcore, &parts)?.into();
    let elf = Some(Elf::parse(Clone::clone(&code)).ok()?);
    Some((Binary { code, path, elf }, kallsyms))
}

/// An ELF file with a segment for each of `parts` that `kcore` has.
fn excerpt(kcore: &File, parts: &[Range<Address>]) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    kcore.take(HEADER_BYTES).read_to_end(&mut head).ok()?;
    let mut header = *FileHeader64::<LE>::parse(&head[..]).ok()?;
    let segments = header.program_headers(LE, &head[..]).ok()?;
    let cut = |part: &Range<Address>| {
        let size = part.end.0.checked_sub(part.start.0)?;
        let within = |segment: &ProgramHeader64<LE>| {
            let distance = part.start.0.checked_sub(segment.p_vaddr(LE))?;
            let is_inside = segment.p_type(LE) == elf::PT_LOAD && distance.checked_add(size)? <= segment.p_filesz(LE);
            let offset = segment.p_offset(LE).checked_add(distance).filter(|_| is_inside)?;
            let [p_offset, p_vaddr, size] = [offset, part.start.0, size].map(|value| U64::new(LE, value));
            Some(ProgramHeader64 { p_offset, p_vaddr, p_filesz: size, p_memsz: size, ..*segment })
        };
        segments.iter().find_map(within)
    };
    let mut kept: Vec<_> = parts.iter().filter_map(cut).collect();
    let headers = size_of_val(&header) + size_of_val(&kept[..]);
    let mut file = vec![0; headers];
    for segment in &mut kept {
        let start = file.len();
        let end = (start as u64).checked_add(segment.p_filesz(LE)).filter(|end| *end <= MOST_BYTES)?;
        file.resize(end as usize, 0);
        kcore.read_exact_at(&mut file[start..], segment.p_offset(LE)).ok()?;
        segment.p_offset.set(LE, start as u64);
    }
    header.e_phoff.set(LE, size_of_val(&header) as u64);
    header.e_phnum.set(LE, u16::try_from(kept.len()).ok().filter(|count| *count != 0)?);
    header.e_shoff.set(LE, 0);
    file[..headers].copy_from_slice(&[pod::bytes_of(&header), pod::bytes_of_slice(&kept)].concat());
    Some(file)
}

#[cfg(test)]
mod tests {
    use unspool_testkit::elf_file::{self, ElfFile, X86_64};

    use super::*;

    const TEXT: u64 = 0xffff_ffff_8120_0000;
    const MODULE: u64 = 0xffff_ffff_c000_0000;

    /// The address and the bytes of each segment that is copied for a recording with its text and a module there.
    fn copied(text: u64, module: u64) -> Option<Vec<(u64, Vec<u8>)>> {
        let proc = tempfile::tempdir().unwrap();
        let memory = ElfFile::new(X86_64).code("text", TEXT, b"textdata").code("modules", MODULE - 2, b"..code..");
        memory.write(proc.path().join("kcore"));
        elf_file::write(proc.path().join("kallsyms"), format!("{TEXT:x} T _stext\n{:x} T _etext\n", TEXT + 4));
        elf_file::write(proc.path().join("modules"), format!("sound 4 0 - Live {MODULE:#x}\n"));
        let facts = KernelFacts {
            recorded_kallsyms: None,
            name: "[kernel.kallsyms]".into(),
            build_id: None,
            release: None,
            reference: Some(("_stext".into(), Address(text))),
            end: None,
            modules: vec![Address(module)],
            is_traced: true,
            root: Root::ThisMachine,
            is_guest: false,
            vmlinux: None,
            kallsyms: Vec::new(),
        };
        let (Binary { code, elf, .. }, _) = copy(&Files::new(&[]), proc.path(), &facts)?;
        let segments = elf?.segments.into_iter();
        Some(segments.map(|it| (it.address, code[it.offset.0 as usize..][..it.file_size as usize].to_vec())).collect())
    }

    #[test]
    fn only_the_text_and_the_modules_are_copied() {
        assert_eq!(copied(TEXT, MODULE), Some(vec![(TEXT, b"text".to_vec()), (MODULE, b"code".to_vec())]));
    }

    #[test]
    fn another_boot_or_a_module_that_has_gone_gives_nothing() {
        assert_eq!([copied(TEXT + 0x20_0000, MODULE), copied(TEXT, MODULE + 0x1000)], [None, None]);
    }
}
