//! Gets at the bytes of a recording: a file, a directory of files, or a pipe.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::layout::MAGIC;
use super::{Bytes, Error, files, limits};

pub(super) struct InputFile {
    pub path: PathBuf,
    pub bytes: Bytes,
}

pub(super) struct Input {
    /// The file with the header.
    pub main: InputFile,
    /// The `data.N` files of `perf record --threads`, which hold only records.
    pub more: Vec<InputFile>,
    pub kcore_dir: Option<PathBuf>,
}

impl Input {
    pub fn open(path: &Path) -> Result<Input, Error> {
        let file = match path.join("trace.json") {
            _ if path == Path::new("-") || !files::is_folder(path) => path.to_owned(),
            bundle if files::is_file(&bundle) && !files::exists(&path.join("data")) => bundle,
            _ => return Input::open_directory(path),
        };
        Ok(Input { main: InputFile::open(&file, MAGIC)?, more: Vec::new(), kcore_dir: None })
    }

    fn open_directory(path: &Path) -> Result<Input, Error> {
        if !files::is_file(&path.join("data")) {
            let remedy = "name a perf.data file, or a directory that `perf record --kcore` or `--threads` made";
            return Err(Error::refused(path, 0, "this directory has no file called `data`", remedy));
        }
        let mut numbered = Vec::new();
        for file in files::entries(path).map_err(Error::io(path))? {
            let number = file.file_name().and_then(|name| name.to_str()?.strip_prefix("data.")?.parse::<u32>().ok());
            numbered.extend(number.filter(|_| files::is_file(&file)).map(|number| (number, file)));
        }
        if numbered.len() > limits::DATA_FILES {
            return Err(Error::past_limit(path, 0, limits::DATA_FILES, "data files"));
        }
        numbered.sort();
        Ok(Input {
            main: InputFile::open_regular(&path.join("data"))?,
            more: numbered.iter().map(|(_, file)| InputFile::open_regular(file)).collect::<Result<_, _>>()?,
            kcore_dir: Some(path.join("kcore_dir")).filter(|folder| files::is_folder(folder)),
        })
    }
}

impl InputFile {
    /// A file, a pipe or `-`. A pipe that does not start with `magic` may never end, so only its start is taken.
    pub fn open(path: &Path, magic: &[u8]) -> Result<InputFile, Error> {
        if path == Path::new("-") {
            files::protect(Path::new("/dev/stdin"));
            return spool(Path::new("standard input"), io::stdin().lock(), magic);
        }
        if files::is_file(path) {
            return InputFile::open_regular(path);
        }
        spool(path, File::open(path).map_err(Error::io(path))?, magic)
    }

    /// For a file that another names: opening a FIFO would wait for ever.
    pub fn open_regular(path: &Path) -> Result<InputFile, Error> {
        InputFile::new(path, files::map(path))
    }

    fn new(path: &Path, bytes: io::Result<Bytes>) -> Result<InputFile, Error> {
        let bytes = bytes.map_err(Error::io(path))?;
        if bytes.len() as u64 >= limits::FILE_BYTES {
            return Err(Error::past_limit(path, 0, limits::FILE_BYTES, "bytes in a file"));
        }
        Ok(InputFile { path: path.to_owned(), bytes })
    }
}

/// Copies a stream to a temporary file.
fn spool(path: &Path, mut stream: impl Read, magic: &[u8]) -> Result<InputFile, Error> {
    let mut start = Vec::new();
    stream.by_ref().take(magic.len() as u64).read_to_end(&mut start).map_err(Error::io(path))?;
    if start != magic {
        return Ok(InputFile { path: path.to_owned(), bytes: start.into() });
    }
    let mut file = tempfile::tempfile().map_err(Error::spool(path))?;
    file.write_all(&start).map_err(Error::spool(path))?;
    io::copy(&mut stream.take(limits::FILE_BYTES), &mut file).map_err(Error::spool(path))?;
    InputFile::new(path, Bytes::map(&file).inspect(|bytes| files::note(path, bytes)))
}

/// A temporary file for records that cannot be read in place, because they were compressed or had to be repaired.
#[derive(Default)]
pub(super) struct Spool {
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
