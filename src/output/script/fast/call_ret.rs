//! The lines of `--call-trace` and `--call-ret-trace`, from text that is rendered once for each function.
//!
//! Their padding depends on all the lines before, so they are only noted at first, and written when that is settled.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Flags};

use super::branches::CACHEABLE;
use crate::analysis::Function;
use crate::decode::Session;
use crate::machine::DsoId;
use crate::output::script::format::fields::Fields;
use crate::output::script::format::flags::write_flags;
use crate::output::script::format::head::Head;
use crate::output::script::format::places::Places;
use crate::output::terminal::push_name;
use crate::output::text::{Text, hex};
use crate::synth::CallRetSample;

/// The fields that such lines can have.
pub const CALL_RET_FIELDS: Fields = CACHEABLE.difference(Fields::IP.union(Fields::ADDR)).union(Fields::CALLINDENT);
/// Pieces are padded with spaces to a multiple of this, and copied so onto spaces.
const CHUNK: usize = 64;
const ADDRESS_WIDTH: usize = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct TextPiece {
    chunk: u32,
    len: u32,
}

#[derive(Default)]
struct TextPieces(Vec<u8>);

impl TextPieces {
    #[inline]
    fn add(&mut self, render: impl FnOnce(&mut Vec<u8>)) -> TextPiece {
        let start = self.0.len();
        render(&mut self.0);
        let len = self.0.len() - start;
        self.0.resize(start + len.max(1).next_multiple_of(CHUNK), b' ');
        TextPiece { chunk: (start / CHUNK) as u32, len: len as u32 }
    }

    /// Returns where the piece ends in `out`.
    #[inline(always)]
    fn copy(&self, piece: TextPiece, out: &mut [u8], at: usize) -> usize {
        let (chunks, mut done) = (self.0.as_chunks::<CHUNK>().0, 0);
        loop {
            out[at + done..][..CHUNK].copy_from_slice(&chunks[piece.chunk as usize + done / CHUNK]);
            done += CHUNK;
            if done >= piece.len as usize {
                return at + piece.len as usize;
            }
        }
    }
}

#[derive(Clone, Copy)]
struct FunctionLabel {
    /// Empty for code without symbols.
    name: TextPiece,
    /// What precedes the indentation of a call from the function, and of a return.
    lead: [TextPiece; 2],
}

struct CallRetLine {
    lead: TextPiece,
    name: TextPiece,
    /// It stands in for an empty name.
    address: Address,
    indent: u32,
    /// That of the indentation and the name, and once settled with the padding.
    width: u32,
}

#[derive(Default)]
pub struct CallRetLines {
    /// By the index of a function.
    labels: Vec<FunctionLabel>,
    texts: TextPieces,
    /// The leads of each file.
    leads: FxHashMap<Option<DsoId>, [TextPiece; 2]>,
    heads: TextPieces,
    lines: Vec<CallRetLine>,
    /// About how much text the lines will make.
    pub bytes: usize,
}

impl CallRetLines {
    /// Returns the head that the lines share, and their numbers.
    #[inline]
    pub fn note(
        &mut self,
        head: &Head,
        call_rets: &[CallRetSample],
        session: &Session,
        places: Places<'_>,
        fields: Fields,
    ) -> (TextPiece, Range<u32>) {
        let last = call_rets.iter().map(|it| it.source.index().max(it.function.index())).max().unwrap_or(0);
        while self.labels.len() <= last {
            self.add_label(session, places, fields);
        }
        let (first, labels, mut bytes) = (self.lines.len() as u32, &self.labels, 0);
        self.lines.extend(call_rets.iter().map(|call_ret| {
            let (lead, name) = (labels[call_ret.source.index()].lead, labels[call_ret.function.index()].name);
            // A return lines up with its call.
            let indent = 4 * (call_ret.depth + u32::from(call_ret.is_return));
            let width = indent + if name.len == 0 { ADDRESS_WIDTH as u32 } else { name.len };
            bytes += width as usize + 2 * CHUNK;
            CallRetLine { lead: lead[usize::from(call_ret.is_return)], name, address: call_ret.address, indent, width }
        }));
        self.bytes += bytes;
        let (text, len) = head.padded();
        (self.heads.add(|out| out.extend_from_slice(&text[..len])), first..self.lines.len() as u32)
    }

    #[inline(never)]
    fn add_label(&mut self, session: &Session, places: Places<'_>, fields: Fields) {
        let entry = Function::numbered(session, self.labels.len()).spot(session);
        let mut lead = |kind: Flags| {
            self.texts.add(|out| {
                if fields.contains(Fields::FLAGS) {
                    write_flags(out, Flags::BRANCH | kind);
                }
                if fields.contains(Fields::DSO) {
                    places.write_source_file(out, &entry);
                }
            })
        };
        let file = entry.location.map(|at| at.dso);
        let lead = *self.leads.entry(file).or_insert_with(|| [lead(Flags::CALL), lead(Flags::RETURN)]);
        let name = self.texts.add(|out| {
            push_name(out, entry.symbol.filter(|symbol| !symbol.is_made_up()).map_or("", |symbol| symbol.name()))
        });
        self.labels.push(FunctionLabel { name, lead });
    }

    /// `padding` gives the spaces that follow a field of some width.
    #[inline]
    pub fn settle(&mut self, lines: Range<u32>, mut padding: impl FnMut(usize) -> usize) {
        for line in &mut self.lines[lines.start as usize..lines.end as usize] {
            line.width += padding(line.width as usize) as u32;
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, head: TextPiece, lines: Range<u32>) {
        let lines = &self.lines[lines.start as usize..lines.end as usize];
        let size: usize = lines.iter().map(|line| (head.len + line.lead.len + line.width + 1) as usize).sum();
        let mut end = out.len();
        out.spaces(size + CHUNK);
        for line in lines {
            let at = self.heads.copy(head, out, end);
            let at = self.texts.copy(line.lead, out, at);
            if line.name.len == 0 {
                let (digits, count) = hex(line.address.0);
                let name = &mut out[at + line.indent as usize + ADDRESS_WIDTH - count..];
                name[..ADDRESS_WIDTH].copy_from_slice(&digits);
                name[count..][..ADDRESS_WIDTH].fill(b' ');
            } else {
                self.texts.copy(line.name, out, at + line.indent as usize);
            }
            end = at + line.width as usize + 1;
            out[end - 1] = b'\n';
        }
        out.truncate(end);
    }

    /// Forgets the lines, once they are written.
    pub fn clear(&mut self) {
        self.heads.0.clear();
        self.lines.clear();
        self.bytes = 0;
    }
}
