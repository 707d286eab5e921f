//! Gets at the bytes of a recording: a file, a directory of files, or a pipe.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::access::{self, Access};
use super::files;
use crate::recording::perf::file::layout::MAGIC;
use crate::recording::{Bytes, Damage, Error, Files, limits};

pub struct InputFile {
    pub path: PathBuf,
    pub bytes: Bytes,
}

pub struct Input {
    /// The file with the header.
    pub main: InputFile,
    /// The `data.N` files of `perf record --threads`, which hold only records.
    pub more: Vec<InputFile>,
    pub kcore_dir: Option<PathBuf>,
    /// The parts of a directory that are not read, because they are links out of it.
    pub refused: Vec<Damage>,
}

impl Input {
    pub fn open(path: &Path, files: &Files) -> Result<Input, Error> {
        let access = Access::new(path, files);
        let file = match path.join("trace.json") {
            _ if !files.is_folder(path) => path.to_owned(),
            bundle if files.is_file(&bundle) && !files.exists(&path.join("data")) => access.admit("trace.json")?,
            _ => return Input::open_directory(path, &access),
        };
        Ok(Input {
            main: InputFile::open_regular(files, &file)?,
            more: Vec::new(),
            kcore_dir: None,
            refused: Vec::new(),
        })
    }

    fn open_directory(path: &Path, access: &Access) -> Result<Input, Error> {
        let files = &access.files;
        if !files.is_file(&path.join("data")) {
            let remedy = "name a perf.data, a snapshot, an unpacked archive, or a directory that `perf record` made";
            return Err(Error::refused(path, 0, "this directory has no file called `data`", remedy));
        }
        let (mut numbered, mut refused, mut kcore_dir) = (Vec::new(), Vec::new(), None);
        for file in files.entries(path).map_err(Error::io(path))? {
            let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let lost = "it is not read, as a link leads out of the recording's folder";
            let mut refuse = |remedy| refused.push(Damage { file: file.clone(), offset: 0, lost: lost.into(), remedy });
            if let Some(number) = name.strip_prefix("data.").and_then(|number| number.parse::<u32>().ok()) {
                match access.admit(name) {
                    Ok(file) => numbered.extend(files.is_file(&file).then_some((number, file))),
                    Err(_) => refuse("copy the file there, or name the folder that holds it with --search-dir"),
                }
            } else if name.starts_with("kcore_dir") && !access::kernel_copy_lies_in(path, &file.join("kallsyms")) {
                refuse("copy the files there, or name its kallsyms with --kallsyms or --guestkallsyms");
            } else if name == "kcore_dir" && files.is_folder(&file) {
                kcore_dir = Some(file);
            }
        }
        if numbered.len() > limits::DATA_FILES {
            return Err(Error::past_limit(path, 0, limits::DATA_FILES, "data files"));
        }
        numbered.sort();
        Ok(Input {
            main: InputFile::open_regular(files, &access.admit("data")?)?,
            more: numbered.iter().map(|(_, file)| InputFile::open_regular(files, file)).collect::<Result<_, _>>()?,
            kcore_dir,
            refused,
        })
    }
}

impl InputFile {
    /// For bare trace, which may start with anything. It is a file, a pipe or `-`.
    pub fn open_raw(files: &Files, path: &Path) -> Result<InputFile, Error> {
        let mut path = path.to_owned();
        if is_stream(files, &path) {
            let (name, stream) = open_stream(&path)?;
            let mut file = tempfile::tempfile().map_err(Error::spool(&name))?;
            io::copy(&mut stream.take(limits::FILE_BYTES), &mut file).map_err(Error::spool(&name))?;
            files.hold(&name, &Bytes::map(&file).map_err(Error::spool(&name))?);
            path = name;
        }
        let file = InputFile::open_regular(files, &path)?;
        if file.bytes.starts_with(MAGIC) {
            return Err(Error::refused(&file.path, 0, "it is a perf.data, not bare trace", "pass it with -i"));
        }
        Ok(file)
    }

    /// For a file that another names: opening a FIFO would wait for ever.
    pub fn open_regular(files: &Files, path: &Path) -> Result<InputFile, Error> {
        let bytes = files.map(path).map_err(Error::io(path))?;
        if bytes.len() as u64 >= limits::FILE_BYTES {
            return Err(Error::past_limit(path, 0, limits::FILE_BYTES, "bytes in a file"));
        }
        Ok(InputFile { path: path.to_owned(), bytes })
    }
}

/// Whether a path that the user gave is to be read as a pipe.
pub(super) fn is_stream(files: &Files, path: &Path) -> bool {
    path == Path::new("-") || !files.is_folder(path) && !files.is_file(path)
}

/// Also returns what messages call it.
pub(super) fn open_stream(path: &Path) -> Result<(PathBuf, Box<dyn Read>), Error> {
    if path == Path::new("-") {
        files::protect(Path::new("/dev/stdin"));
        return Ok(("standard input".into(), Box::new(io::stdin().lock())));
    }
    Ok((path.to_owned(), Box::new(File::open(path).map_err(Error::io(path))?)))
}

/// A temporary file for what cannot be read in place, because it was piped, compressed or had to be repaired.
#[derive(Default)]
pub struct Spool {
    file: Option<BufWriter<File>>,
    len: u64,
}

impl Spool {
    /// Returns the offset of `record`.
    pub fn append(&mut self, record: &[u8]) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::with_capacity(1 << 18, tempfile::tempfile()?)),
        };
        if self.len >= limits::FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        file.write_all(record)?;
        self.len += record.len() as u64;
        Ok(self.len - record.len() as u64)
    }

    pub fn finish(self) -> io::Result<Bytes> {
        match self.file {
            Some(file) => Bytes::map(&file.into_inner()?),
            None => Ok(Vec::new().into()),
        }
    }
}
