//! Decompression of kernel modules and debug sections, with a bound on the result.

use std::io::{self, Read};

use crate::recording::Bytes;

/// The most that one module or section may grow to. The largest modules with debug data are under 1 GiB.
const LIMIT: u64 = 4 << 30;
/// `xz -9` needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zlib,
    Zstd,
}

impl Compression {
    /// The endings that the kernel's build adds to `.ko`.
    pub const OF_MODULES: [(&str, Compression); 3] = [(".gz", Self::Gzip), (".xz", Self::Xz), (".zst", Self::Zstd)];

    pub fn of_module(name: &str) -> Option<Compression> {
        let (_, ending) = name.rsplit_once(".ko")?;
        Self::OF_MODULES.iter().find(|(known, _)| *known == ending).map(|&(_, compression)| compression)
    }

    /// Fails if the result would be longer than `stated_size`.
    pub fn expand(self, packed: &[u8], stated_size: Option<u64>) -> io::Result<Bytes> {
        let too_large = |limit| io::Error::other(format!("it expands to more than {limit} bytes"));
        let limit = stated_size.unwrap_or(LIMIT);
        if limit > LIMIT {
            return Err(too_large(LIMIT));
        }
        let reader: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let mut expanded = Vec::new();
        reader.take(limit + 1).read_to_end(&mut expanded)?;
        if expanded.len() as u64 > limit { Err(too_large(limit)) } else { Ok(expanded.into()) }
    }
}
