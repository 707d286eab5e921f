//! The ini files of a snapshot. Names ignore case, and a key may repeat.

use std::path::{Path, PathBuf};

use crate::recording::error::DamageLog;
use crate::recording::io::access::Access;
use crate::recording::{Error, limits};

const REMEDY: &str = "correct the file; docs/coresight.md describes a snapshot";

pub(super) struct Ini {
    pub path: PathBuf,
    /// In bytes.
    pub len: usize,
    pub sections: Vec<IniSection>,
    /// That of the whole snapshot.
    pub access: Access,
}

pub(super) struct IniSection {
    /// In lower case.
    pub name: String,
    pub entries: Vec<IniEntry>,
    offset: u64,
}

pub(super) struct IniEntry {
    /// In lower case.
    pub key: String,
    pub value: String,
    offset: u64,
}

impl Ini {
    /// Reads the ini file that a value of this one names.
    pub fn read_named(&self, name: &str) -> Result<Ini, Error> {
        Ini::read(&self.file(name)?, self.access.clone())
    }

    pub fn read(path: &Path, access: Access) -> Result<Ini, Error> {
        let bytes = access.files.map(path).map_err(Error::io(path))?;
        if bytes.len() as u64 > limits::INI_BYTES {
            let problem = format!("this is no regular file of at most {} bytes", limits::INI_BYTES);
            return Err(Error::refused(path, 0, problem, REMEDY));
        }
        Ini::parse(path, &encoding_rs::UTF_8.decode(&bytes).0, access)
    }

    fn parse(path: &Path, text: &str, access: Access) -> Result<Ini, Error> {
        let mut ini = Ini { path: path.to_owned(), len: text.len(), sections: Vec::new(), access };
        for line in text.split(['\n', '\r']) {
            let offset = (line.as_ptr().addr() - text.as_ptr().addr()) as u64;
            let line = without_comment(line).trim();
            if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                ini.sections.push(IniSection { name: name.trim().to_lowercase(), entries: Vec::new(), offset });
            } else if let (Some((key, value)), Some(section)) = (line.split_once('='), ini.sections.last_mut()) {
                let value = value.trim().trim_matches(['"', '\'']).to_owned();
                section.entries.push(IniEntry { key: key.trim().to_lowercase(), value, offset });
            } else if !line.is_empty() {
                return Err(ini.error(offset, format!("{line:?} is neither a [section] nor a key=value in one")));
            }
        }
        Ok(ini)
    }

    fn error(&self, offset: u64, problem: String) -> Error {
        Error::refused(&self.path, offset, problem, REMEDY)
    }

    /// An error that quotes an entry.
    pub fn refuse(&self, entry: &IniEntry, problem: &str) -> Error {
        self.error(entry.offset, format!("{}={}: {problem}", entry.key, entry.value))
    }

    /// The entries of all sections with this name.
    pub fn entries(&self, section: &str) -> impl Iterator<Item = &IniEntry> {
        let name = section.to_lowercase();
        self.sections.iter().filter(move |section| section.name == name).flat_map(|section| &section.entries)
    }

    pub fn need(&self, section: &str, key: &str) -> Result<&IniEntry, Error> {
        let entry = self.entries(section).find(|entry| entry.has_key(key));
        self.filled(entry.ok_or_else(|| self.error(0, format!("there is no `{key}` under [{section}]")))?)
    }

    pub fn filled<'a>(&self, entry: &'a IniEntry) -> Result<&'a IniEntry, Error> {
        if entry.value.is_empty() { Err(self.refuse(entry, "the value is missing")) } else { Ok(entry) }
    }

    /// Reports an entry that has no effect.
    pub fn skip(&self, entry: &IniEntry, problem: &str, log: &mut DamageLog) {
        log.file.clone_from(&self.path);
        log.report_with_remedy(entry.offset, format!("{}={} is skipped: {problem}", entry.key, entry.value), REMEDY);
    }

    pub fn need_in<'a>(&self, section: &'a IniSection, key: &str) -> Result<&'a IniEntry, Error> {
        section
            .get(key)
            .ok_or_else(|| self.error(section.offset, format!("there is no `{key}` under [{}]", section.name)))
    }

    /// Decimal, or hexadecimal after `0x`.
    pub fn number(&self, entry: &IniEntry) -> Result<u64, Error> {
        let text = entry.value.to_lowercase();
        let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        number.map_err(|_| self.refuse(entry, "this is no number; write it in decimal, or in hexadecimal after 0x"))
    }

    /// The file that a value names, which may be written as on Windows.
    pub fn file(&self, name: &str) -> Result<PathBuf, Error> {
        self.access.admit_beside(&self.path, name.trim().replace('\\', "/"))
    }
}

impl IniSection {
    pub fn get(&self, key: &str) -> Option<&IniEntry> {
        self.entries.iter().find(|entry| entry.has_key(key))
    }
}

impl IniEntry {
    /// A register's name may be followed by notes in brackets.
    pub fn has_key(&self, key: &str) -> bool {
        self.key.split('(').next().is_some_and(|name| name.trim_end().eq_ignore_ascii_case(key))
    }
}

/// A comment starts a line or follows a space, so that a file's name may hold its marks.
fn without_comment(line: &str) -> &str {
    let starts_word = |&(index, _): &(usize, &str)| line[..index].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices([';', '#']).find(starts_word).map_or(line, |(index, _)| &line[..index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_spaces_comments_and_line_ends_do_not_matter() {
        let text = "; made by hand\r\n[ Regs ]\r\n\r\n TRCIDR0(0x078) = 0X2A ; why\r\nfile = \"dumps\\a#1 b.bin\"";
        let ini = Ini::parse(Path::new("top/a.ini"), text, Access::default()).unwrap();
        assert_eq!(ini.number(ini.need("regs", "TRCIDR0").unwrap()).unwrap(), 42);
        assert_eq!(ini.file(&ini.need("REGS", "File").unwrap().value).unwrap(), Path::new("top/dumps/a#1 b.bin"));
    }

    #[test]
    fn errors_name_the_file_the_offset_and_the_text() {
        let error = Ini::parse(Path::new("a.ini"), "[a]\nb 1\n", Access::default()).err().unwrap().to_string();
        assert!(error.starts_with("a.ini, offset 0x4: \"b 1\" is neither"), "{error}");
    }
}
