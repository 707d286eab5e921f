//! Addresses with their symbols and files.

use unspool_flow::Address;

use super::fields::Fields;
use crate::analysis::AddrLocation;
use crate::decode::Session;
use crate::dso::Dso;
use crate::output::terminal::push_name;
use crate::output::text::Text;

/// Writes what is known of an address.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub session: &'a Session,
    /// File names are padded or cut to this many bytes.
    pub name_width: Option<usize>,
}

impl Places<'_> {
    /// The address, and the fields that describe it.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, fields: Fields, address: Address, spot: &AddrLocation<'_>) {
        out.hex(address.0, 16);
        if fields.contains(Fields::SYM) {
            out.push(b' ');
            write_symbol(out, spot, fields.contains(Fields::SYMOFF));
        }
        self.write_file(out, fields, spot);
    }

    /// The file in parentheses, if `fields` ask for it.
    #[inline]
    pub fn write_file(&self, out: &mut Vec<u8>, fields: Fields, spot: &AddrLocation<'_>) {
        if !fields.contains(Fields::DSO) {
            return;
        }
        out.text(" (");
        let with_offset = spot.location.filter(|_| fields.contains(Fields::DSOFF));
        match with_offset.and_then(|at| self.session.machine.dso(at.dso).printed_offset(at.offset)) {
            Some((name, offset)) => {
                self.write_padded(out, &name);
                out.text("+0x");
                out.hex(offset, 0);
            }
            None => self.write_file_name(out, spot),
        }
        out.push(b')');
    }

    /// The file as it stands before the indentation of a call.
    pub fn write_source_file(&self, out: &mut Vec<u8>, spot: &AddrLocation<'_>) {
        out.push(b'(');
        self.write_file_name(out, spot);
        out.text(")\t");
    }

    #[inline]
    pub fn write_file_name(&self, out: &mut Vec<u8>, spot: &AddrLocation<'_>) {
        self.write_padded(out, spot.dso(self.session).map_or("[unknown]", |dso| self.name_of(dso)));
    }

    /// perf shows the path of a kernel module only if the recording's list of build IDs has it.
    #[inline]
    pub fn name_of<'d>(&self, dso: &'d Dso) -> &'d str {
        let is_listed =
            || self.session.recording.header.build_ids.iter().any(|entry| entry.path.as_os_str() == dso.path());
        if dso.is_module() && !is_listed() { dso.short_name() } else { dso.name() }
    }

    #[inline]
    fn write_padded(&self, out: &mut Vec<u8>, name: &str) {
        let end = self.name_width.map(|width| out.len() + width);
        push_name(out, name);
        end.into_iter().for_each(|end| out.resize(end, b' '));
    }
}

#[inline]
pub fn write_symbol(out: &mut Vec<u8>, spot: &AddrLocation<'_>, with_offset: bool) {
    push_name(out, spot.symbol.map_or("[unknown]", |symbol| symbol.name()));
    if let Some(offset) = spot.symbol_offset().filter(|_| with_offset) {
        out.text("+0x");
        out.hex(offset, 0);
    }
}
