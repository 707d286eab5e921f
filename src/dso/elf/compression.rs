//! Decompression of kernel modules and debug sections, with a bound on the result.

use std::io::{self, Read};

use crate::recording::Bytes;

/// The most that one module or section may grow to. The largest modules with debug data are under 1 GiB.
const LIMIT: u64 = 4 << 30;
/// Below that, it may grow to [`FREE_EXPANSION`] bytes plus this many times its size.
const EXPANSION: u64 = 1024;
const FREE_EXPANSION: u64 = 16 << 20;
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

    /// Fails if the result would be longer than `stated_size` or the limits.
    pub fn expand(self, packed: &[u8], stated_size: Option<u64>) -> io::Result<Bytes> {
        let too_large = |limit| io::Error::other(format!("it expands to more than {limit} bytes"));
        let most = LIMIT.min(FREE_EXPANSION + EXPANSION * packed.len() as u64);
        let limit = stated_size.unwrap_or(most);
        if limit > most {
            return Err(too_large(most));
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

#[test]
fn a_small_input_cannot_take_much_memory() {
    let zeros = |size: u64| zstd::encode_all(io::repeat(0).take(size), 1).unwrap();
    assert_eq!(Compression::Zstd.expand(&zeros(FREE_EXPANSION), None).unwrap().len() as u64, FREE_EXPANSION);
    let packed = zeros(2 * FREE_EXPANSION);
    let refusal = format!("it expands to more than {} bytes", (16 << 20) + 1024 * packed.len());
    for stated_size in [None, Some(2 * FREE_EXPANSION)] {
        assert_eq!(Compression::Zstd.expand(&packed, stated_size).err().unwrap().to_string(), refusal);
    }
}
