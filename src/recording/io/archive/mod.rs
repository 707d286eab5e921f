//! A tar file that holds a recording and the files that it needs.
//!
//! Nothing is unpacked. Once an archive is open, [`Files`] finds its members in place, under paths such
//! as `run.tar/root/usr/bin/gzip`.

mod members;

use std::io::Cursor;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use self::members::Member;
pub use self::members::Members;
use super::access;
use super::plain::PlainInput;
use crate::recording::error::COPY_AGAIN;
use crate::recording::perf::file::layout::MAGIC;
use crate::recording::{Bytes, Damage, Error, Files, Recording, limits};

/// The places in an archive. docs/commands/archive.md describes them.
pub mod place {
    pub const PERF_DATA: &str = "perf.data";
    /// A CoreSight snapshot or an LLDB bundle.
    pub const FOLDER: &str = "recording";
    pub const HOST: &str = "root";
    /// Where perf looks for its build-ID cache when it is given `--symfs root`.
    pub const CACHE: &str = "root/.debug";
    /// Has a root for each hypervisor's process ID.
    pub const GUESTS: &str = "guests";
    /// The root of any other guest.
    pub const ANY_GUEST: &str = "guest";
    /// These lie below a root.
    pub const KALLSYMS: &str = "proc/kallsyms";
    pub const VMLINUX: &str = "boot/vmlinux";
}

const PACK_AGAIN: &str = "make the archive again with `unspool archive`";

/// An archive that has been opened.
pub struct Archive {
    /// The path of the recording in it.
    pub recording: PathBuf,
    pub damage: Option<Damage>,
}

pub(super) fn is_tar(bytes: &[u8]) -> bool {
    !bytes.starts_with(MAGIC) && bytes.get(257..262) == Some(b"ustar")
}

impl Archive {
    /// `None` unless `path` is a tar file, or a folder into which one was unpacked.
    pub fn open(path: &Path, files: &Files) -> Result<Option<Archive>, Error> {
        let recording =
            || [place::PERF_DATA, place::FOLDER].map(|name| path.join(name)).into_iter().find(|it| files.exists(it));
        if path.is_dir() {
            let is_recording = ["data", "snapshot.ini", "trace.json"].iter().any(|name| path.join(name).is_file());
            let Some(recording) = recording().filter(|_| !is_recording) else { return Ok(None) };
            check_unpacked(path, files)?;
            if path.join(place::HOST).is_dir() {
                files.set_unpacked(path);
            }
            return Ok(Some(Archive { recording, damage: None }));
        }
        let Some(bytes) = files.map(path).ok().filter(|bytes| is_tar(bytes)) else { return Ok(None) };
        let damage = mount(path, &bytes, files)?;
        match recording() {
            Some(recording) => Ok(Some(Archive { recording, damage })),
            None if files.is_folder(&path.join(".build-id")) => {
                let remedy = "pass it with --buildid-dir, and its perf.data with -i";
                Err(Error::refused(path, 0, "this is the file of `perf archive`, which has only code", remedy))
            }
            None => Err(damage.map_or_else(
                || Error::refused(path, 0, "this archive has neither `perf.data` nor `recording/`", PACK_AGAIN),
                Error::Refused,
            )),
        }
    }
}

impl Recording {
    /// Makes the tar file of `perf archive` act as the build-ID cache that it holds.
    pub fn open_packed_cache(&mut self, path: &Path) -> Result<(), Error> {
        let plain = PlainInput::open(path, &self.files)?;
        let Some(bytes) = self.files.map(&plain.path).ok().filter(|bytes| is_tar(bytes)) else {
            let remedy = "give --buildid-dir a build-ID cache, or the file of `perf archive`";
            return Err(Error::Invalid {
                path: plain.path,
                problem: "it is neither a folder nor a tar file".into(),
                remedy,
            });
        };
        self.damage.extend(plain.damage.into_iter().chain(mount(path, &bytes, &self.files)?).take(1));
        Ok(())
    }
}

fn mount(path: &Path, bytes: &Bytes, files: &Files) -> Result<Option<Damage>, Error> {
    check_headers(path, bytes)?;
    let (members, damage) = read_members(path, bytes)?;
    files.mount(path, members);
    Ok(damage)
}

/// The places of an archive count as named by the user, who chose only the folder. Links below them are confined later.
fn check_unpacked(folder: &Path, files: &Files) -> Result<(), Error> {
    let guests = files.entries(&folder.join(place::GUESTS)).unwrap_or_default();
    let roots = [place::HOST, place::ANY_GUEST].map(|name| folder.join(name)).into_iter().chain(guests);
    let of_kernel = access::KERNEL_COPIES.map(|name| Path::new(place::KALLSYMS).with_file_name(name));
    let below = |root: PathBuf| {
        of_kernel.clone().map(|name| root.join(name)).into_iter().chain([root.join(place::VMLINUX), root])
    };
    let mut places =
        roots.flat_map(below).chain([place::PERF_DATA, place::FOLDER, place::GUESTS].map(|name| folder.join(name)));
    places.find(|path| !access::lies_in(folder, path)).map_or(Ok(()), |path| {
        let remedy = "name the recording itself with -i, and its code with --symfs";
        Err(Error::Invalid { path, problem: "a link leads out of the unpacked archive".into(), remedy })
    })
}

/// The tar library reads long names whole, so their sizes are checked first.
fn check_headers(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let mut archive = tar::Archive::new(Cursor::new(bytes));
    let entries = archive.entries_with_seek().map_err(Error::io(path))?.raw(true);
    for (count, entry) in entries.map_while(Result::ok).enumerate() {
        let (kind, offset) = (entry.header().entry_type(), entry.raw_header_position());
        let is_extension = matches!(kind, EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader);
        if count == limits::ARCHIVE_HEADERS {
            return Err(Error::past_limit(path, offset, limits::ARCHIVE_HEADERS, "headers in an archive"));
        } else if is_extension && entry.size() > limits::ARCHIVE_HEADER_BYTES {
            return Err(Error::past_limit(path, offset, limits::ARCHIVE_HEADER_BYTES, "bytes in an extended header"));
        }
    }
    Ok(())
}

fn read_members(path: &Path, bytes: &Bytes) -> Result<(Members, Option<Damage>), Error> {
    let (mut members, mut end) = (Members::default(), 0);
    let damage = |offset, lost: &str| Damage { file: path.to_owned(), offset, lost: lost.into(), remedy: COPY_AGAIN };
    let mut archive = tar::Archive::new(Cursor::new(&**bytes));
    for entry in archive.entries_with_seek().map_err(Error::io(path))? {
        let Ok(entry) = entry else {
            return Ok((members, Some(damage(end, "a header is damaged, and the files from it on are lost"))));
        };
        let (name, member) = read_member(&entry, bytes).map_err(|problem| {
            let name = String::from_utf8_lossy(&entry.path_bytes()).chars().take(200).collect::<String>();
            Error::refused(path, entry.raw_header_position(), format!("the member {name:?} {problem}"), PACK_AGAIN)
        })?;
        members.extend(name, member);
        end = entry.raw_file_position().saturating_add(entry.size()).checked_next_multiple_of(512).unwrap_or(u64::MAX);
    }
    let length = bytes.len() as u64;
    Ok((
        members,
        (end >= length).then(|| damage(length, "the archive is cut short, and the rest of its files is lost")),
    ))
}

/// A folder is no member: it is there if something is in it.
fn read_member(entry: &tar::Entry<'_, Cursor<&[u8]>>, bytes: &Bytes) -> Result<(PathBuf, Option<Member>), String> {
    let name = inside(Path::new(""), &entry.path().map_err(|error| error.to_string())?)?;
    let link = |folder| {
        let target = entry.link_name().ok().flatten().ok_or("is a link to nothing")?;
        inside(folder, &target).map(Member::Link).map_err(|problem| format!("is a link that {problem}"))
    };
    let member = match entry.header().entry_type() {
        EntryType::Regular | EntryType::Continuous => {
            let start = entry.raw_file_position() as usize;
            Some(Member::File(bytes.slice(start..start.saturating_add(entry.size() as usize))))
        }
        EntryType::Symlink => Some(link(name.parent().unwrap_or(Path::new("")))?),
        EntryType::Link => Some(link(Path::new(""))?),
        EntryType::Directory | EntryType::XGlobalHeader => None,
        _ => return Err("is a device, a pipe or a sparse file".into()),
    };
    Ok((name, member))
}

/// Where `path` leads from `folder`, with no `.` or `..`.
fn inside(folder: &Path, path: &Path) -> Result<PathBuf, String> {
    if path.as_os_str().len() > limits::ARCHIVE_PATH_BYTES {
        return Err(format!("has more than the limit of {} bytes in its path", limits::ARCHIVE_PATH_BYTES));
    }
    let mut whole = folder.to_owned();
    for part in path.components() {
        match part {
            Component::Normal(name) => whole.push(name),
            Component::CurDir => {}
            Component::ParentDir if whole.pop() => {}
            _ => return Err("leads out of the archive".into()),
        }
    }
    Ok(whole)
}
