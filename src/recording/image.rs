//! Code that the user, not a record, places in memory.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::{Object, ObjectKind, ObjectSection, ObjectSegment};
use unspool_flow::{Address, Offset};

use super::io::input::InputFile;
use super::{BuildId, Bytes, Damage, Error, Files, Recording};

/// Two files that share fewer bytes of memory than this may differ in all of them by design, as a patch does.
const PATCH_BYTES: usize = 256;

/// A part of a file that is mapped for the whole recording.
#[derive(Clone)]
pub struct Image {
    /// `None`: in every thread.
    pub pid: Option<i32>,
    /// Opened as it is, with no symfs.
    pub path: PathBuf,
    pub kind: ImageKind,
    pub start: Address,
    pub len: u64,
    pub offset: Offset,
}

/// How the file of an [`Image`] is read.
#[derive(Clone)]
pub enum ImageKind {
    /// Bytes of memory, whatever they start with.
    Dump,
    Elf,
    /// An ELF file that gives only the names. These are its bytes as dumps show them to have been in memory.
    Patched(Bytes),
}

/// An image as the command line names it.
#[derive(Clone, Debug)]
pub struct GivenImage {
    pub path: PathBuf,
    /// That of an ELF file's first loadable segment, or of any other file's first byte. `None`: as it was linked.
    pub address: Option<Address>,
}

/// A part of a file that is loaded.
struct LoadedPart {
    /// From the address of the first part.
    distance: u64,
    offset: u64,
    len: u64,
    is_code: bool,
}

/// The parts of a file that are loaded: an ELF file's segments, or all of any other file.
pub(super) struct CodeFile {
    path: PathBuf,
    pub bytes: Bytes,
    parts: Vec<LoadedPart>,
    pub kind: ImageKind,
    /// The address that the first segment was linked at.
    linked: Option<Address>,
    /// Whether it can run only there.
    pub is_fixed: bool,
    pub build_id: Option<BuildId>,
}

/// A dump of a program's memory starts with the program's header too, but lacks the table of sections.
fn whole_elf(bytes: &[u8]) -> Option<object::File<'_>> {
    let elf = object::File::parse(bytes).ok()?;
    let has_names = elf.sections().any(|section| section.name().is_ok_and(|name| name.ends_with("strtab")));
    (has_names || elf.sections().next().is_none()).then_some(elf)
}

impl CodeFile {
    pub fn open(files: &Files, path: &Path) -> Result<CodeFile, Error> {
        let bytes = InputFile::open_regular(files, path)?.bytes;
        let mut file = CodeFile {
            path: path.to_owned(),
            bytes: bytes.clone(),
            parts: vec![LoadedPart { distance: 0, offset: 0, len: bytes.len() as u64, is_code: true }],
            kind: ImageKind::Dump,
            linked: None,
            is_fixed: false,
            build_id: None,
        };
        if let Some(elf) = whole_elf(&bytes) {
            let first = elf.segments().next().map_or(0, |segment| segment.address());
            let parts = elf.segments().map(|segment| LoadedPart {
                distance: segment.address().wrapping_sub(first),
                offset: segment.file_range().0,
                len: segment.file_range().1,
                is_code: segment.permissions().executable(),
            });
            file.parts = parts.collect();
            (file.kind, file.linked) = (ImageKind::Elf, Some(Address(first)));
            file.is_fixed = elf.kind() != ObjectKind::Dynamic;
            file.build_id = elf.build_id().ok().flatten().map(BuildId::new);
        }
        file.parts.retain(|part| part.len != 0);
        if file.parts.is_empty() { Err(file.refuse("it has nothing to load")) } else { Ok(file) }
    }

    /// For a file that cannot be a dump of a program.
    pub fn whole(self) -> Result<CodeFile, Error> {
        let is_cut = !self.is_elf() && self.bytes.starts_with(b"\x7fELF");
        if is_cut { Err(self.refuse("it is a damaged ELF file")) } else { Ok(self) }
    }

    fn refuse(&self, problem: &str) -> Error {
        Error::Invalid { path: self.path.clone(), problem: problem.into(), remedy: "name the whole binary that ran" }
    }

    pub fn is_elf(&self) -> bool {
        self.linked.is_some()
    }

    pub fn linked_address(&self) -> Result<Address, Error> {
        self.linked.ok_or_else(|| Error::Invalid {
            path: self.path.clone(),
            problem: "it is no whole ELF file, so nothing says where it lies in memory".into(),
            remedy: "give it as FILE@ADDRESS",
        })
    }

    pub fn place(&self, pid: Option<i32>, address: Address) -> impl Iterator<Item = Image> {
        self.parts.iter().map(move |part| Image {
            pid,
            path: self.path.clone(),
            kind: self.kind.clone(),
            start: address + part.distance,
            len: part.len,
            offset: Offset(part.offset),
        })
    }

    /// The code of this file, placed at `address`, that `other` covers: as an image, and as the other's bytes.
    fn under(&self, files: &Files, address: Address, other: &Image) -> Vec<(Image, Bytes)> {
        let Ok(theirs) = files.map(&other.path) else { return Vec::new() };
        let code = self.place(other.pid, address).zip(&self.parts).filter(|(_, part)| part.is_code);
        let shared = code.filter_map(|(own, _)| {
            let start = own.start.max(other.start);
            let len = own.end().min(other.end()).0.checked_sub(start.0)?;
            let (own, other) = (own.part(start, len), other.part(start, len));
            let theirs = theirs.slice(other.file_range());
            (len != 0 && theirs.len() == self.bytes.get(own.file_range())?.len()).then_some((own, theirs))
        });
        shared.collect()
    }
}

impl Image {
    pub fn end(&self) -> Address {
        Address(self.start.0.saturating_add(self.len))
    }

    fn part(&self, start: Address, len: u64) -> Image {
        Image { start, len, offset: Offset(self.offset.0.saturating_add(start - self.start)), ..self.clone() }
    }

    fn file_range(&self) -> Range<usize> {
        self.offset.0 as usize..self.offset.0.saturating_add(self.len) as usize
    }
}

/// An ELF file that the user gave, and what lies over it in one memory.
struct NamedCode<'a> {
    file: &'a CodeFile,
    address: Address,
    /// For each image of the memory, the parts of the file that are the same code.
    alike: Vec<Vec<Image>>,
    kind: ImageKind,
    /// An image that holds other code in its place.
    rival: Option<PathBuf>,
}

impl<'a> NamedCode<'a> {
    fn new(files: &Files, file: &'a CodeFile, address: Address, images: &[Image]) -> NamedCode<'a> {
        let (mut alike, mut patched, mut rival) = (Vec::new(), None, None);
        let end = file.parts.iter().map(|part| part.offset.saturating_add(part.len)).max().unwrap_or(0);
        for image in images {
            let mut shared = file.under(files, address, image);
            let words = |(own, theirs): &(Image, Bytes)| {
                let pairs = file.bytes[own.file_range()].chunks(4).zip(theirs.chunks(4));
                (pairs.len(), pairs.filter(|(own, theirs)| own == theirs).count())
            };
            let (all, same) = shared.iter().map(words).fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
            // A kernel patches a few of its instructions in a hundred, and other code has hardly any in common.
            if 2 * same < all {
                rival = rival.or((4 * all >= PATCH_BYTES).then(|| image.path.clone()));
                shared.clear();
            } else if same < all {
                let patched = patched.get_or_insert_with(|| file.bytes.slice(0..end as usize).to_vec());
                shared.iter().for_each(|(own, theirs)| patched[own.file_range()].copy_from_slice(theirs));
            }
            alike.push(shared.into_iter().map(|(own, _)| own).collect());
        }
        let kind = patched.map_or(ImageKind::Elf, |bytes| ImageKind::Patched(bytes.into()));
        NamedCode { file, address, alike, kind, rival }
    }

    fn own(&self, image: Image) -> Image {
        Image { kind: self.kind.clone(), ..image }
    }
}

impl Recording {
    /// Adds code to every memory. A dump covers what the recording holds, and both cover an ELF file, which still
    /// names what is the same code in them.
    pub fn add_images(&mut self, given: &[GivenImage]) -> Result<(), Error> {
        let place = |image: &GivenImage| {
            let file = CodeFile::open(&self.files, &image.path)?;
            Ok((image.address.map_or_else(|| file.linked_address(), Ok)?, file))
        };
        let placed = given.iter().map(place).collect::<Result<Vec<_>, Error>>()?;
        if placed.is_empty() {
            return Ok(());
        }
        let (programs, dumps): (Vec<_>, Vec<_>) = placed.iter().partition(|(_, file)| file.is_elf());
        let recorded = std::mem::take(&mut self.images);
        // For each program, whether it names any image, and one that it does not.
        let mut verdicts = vec![(false, None); programs.len()];
        for pid in recorded.iter().map(|image| image.pid).chain([None]).collect::<BTreeSet<_>>() {
            let held = recorded.iter().filter(|image| image.pid == pid).cloned();
            let images: Vec<_> = held.chain(dumps.iter().flat_map(|(at, file)| file.place(pid, *at))).collect();
            let named: Vec<_> =
                programs.iter().map(|(at, file)| NamedCode::new(&self.files, file, *at, &images)).collect();
            for (code, (names_any, rival)) in named.iter().zip(&mut verdicts) {
                self.images.extend(code.file.place(pid, code.address).map(|image| code.own(image)));
                *names_any |= code.alike.iter().any(|parts| !parts.is_empty());
                *rival = rival.take().or_else(|| code.rival.clone());
            }
            for (index, image) in images.into_iter().enumerate() {
                self.images.push(image);
                for code in &named {
                    self.images.extend(code.alike[index].iter().map(|image| code.own(image.clone())));
                }
            }
        }
        for ((_, file), verdict) in programs.iter().zip(verdicts) {
            let (false, Some(rival)) = verdict else { continue };
            self.damage.push(Damage {
                file: file.path.clone(),
                offset: 0,
                lost: format!("it is not used where {} lies, which holds other code there", rival.display()),
                remedy: "name the build that ran, at the address of its first loadable segment",
            });
        }
        Ok(())
    }
}
