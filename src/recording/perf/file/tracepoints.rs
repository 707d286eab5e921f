//! The formats of tracepoints, from the TRACING_DATA section: where each field lies in a sample's raw data.

use rustc_hash::FxHashMap;

use crate::recording::io::cursor::{ByteCursor, text};

#[derive(Default)]
pub struct Tracepoints {
    by_id: FxHashMap<u64, Tracepoint>,
}

pub struct Tracepoint {
    /// `system:event`.
    pub name: String,
    /// Without the `common_` fields that all tracepoints have.
    pub fields: Vec<Field>,
    /// The C expression with which the kernel prints it.
    pub print_format: String,
}

pub struct Field {
    pub name: String,
    /// The C declaration, such as `char comm[16]`.
    pub declaration: String,
    pub signed: bool,
    offset: usize,
    size: usize,
}

impl Tracepoints {
    /// `id` is the `config` of the event.
    pub fn get(&self, id: u64) -> Option<&Tracepoint> {
        self.by_id.get(&id)
    }

    pub fn read(&mut self, mut input: ByteCursor<'_>) -> Option<()> {
        input.array::<10>().filter(|magic| magic == b"\x17\x08\x44tracing")?;
        let _version = input.c_string()?;
        let _byte_order_long_size_page_size = input.take(6)?;
        for _ring_buffer_header in 0..2 {
            input.c_string()?;
            let len = input.u64()?;
            input.take(len)?;
        }
        self.read_system(&mut input, "ftrace")?;
        for _ in 0..input.u32()? {
            // Every name repeats it, so its length must not be free.
            let system = input.c_string().filter(|name| name.len() <= 255)?;
            self.read_system(&mut input, &text(system))?;
        }
        Some(())
    }

    fn read_system(&mut self, input: &mut ByteCursor<'_>, system: &str) -> Option<()> {
        for _ in 0..input.u32()? {
            let len = input.u64()?;
            let format = text(input.take(len)?);
            let value = |key| format.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
            let fields = format.lines().filter_map(Field::parse).filter(|field| !field.name.starts_with("common_"));
            let tracepoint = Tracepoint {
                name: format!("{system}:{}", value("name:")?),
                fields: fields.collect(),
                print_format: value("print fmt:").unwrap_or_default().to_owned(),
            };
            self.by_id.insert(value("ID:")?.parse().ok()?, tracepoint);
        }
        Some(())
    }
}

impl Tracepoint {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Field {
    /// From a line such as `field:char comm[16]; offset:8; size:16; signed:1;`.
    fn parse(line: &str) -> Option<Field> {
        let value = |key| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let declaration = value("field:")?;
        let named = if declaration.ends_with(']') { declaration.rsplit_once('[')?.0 } else { declaration };
        Some(Field {
            name: named.rsplit([' ', '*']).next()?.to_owned(),
            declaration: declaration.to_owned(),
            signed: value("signed:") == Some("1"),
            offset: value("offset:")?.parse().ok()?,
            size: value("size:")?.parse().ok()?,
        })
    }

    /// The field's bytes in the raw data of a sample. A field of variable length holds their place.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let mut field = ByteCursor(ByteCursor::at(raw, self.offset).take(self.size as u64)?);
        let base = match self.declaration.split(' ').next() {
            Some("__data_loc") => 0,
            Some("__rel_loc") => self.offset + self.size,
            _ => return Some(field.0),
        };
        let (offset, len) = (field.u16()?, field.u16()?);
        ByteCursor::at(raw, base + usize::from(offset)).take(len.into())
    }

    /// The value of an integer, extended by its sign if it has one.
    pub fn integer(&self, raw: &[u8]) -> Option<i128> {
        let bytes = self.bytes(raw).filter(|bytes| matches!(bytes.len(), 1 | 2 | 4 | 8))?;
        let negative = self.signed && bytes[bytes.len() - 1] >= 0x80;
        let mut wide = [if negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        Some(i128::from_le_bytes(wide))
    }
}
