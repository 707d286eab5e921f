//! What a filter can ask about the sample in hand.

use std::ffi::{CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Isa};

use super::abi::CPlace;
use super::samples::FilterEvents;
use crate::analysis::Resolver;
use crate::decode::Task;

/// The sample that the filter has been called for.
#[derive(Clone, Copy)]
pub struct FilterSubject {
    pub task: Task,
    pub ip: Address,
    /// `None` unless it is an address of code.
    pub addr: Option<Address>,
    pub length: u8,
    /// An index for [`FilterEvents`].
    pub event: usize,
    /// The options that select by task or code leave it out.
    pub is_filtered: bool,
}

pub struct FilterContext<'a> {
    /// `None` in `start` and `stop`.
    pub subject: Option<FilterSubject>,
    pub events: FilterEvents,
    /// Ends with a null pointer.
    pub argument_pointers: Vec<*mut c_char>,
    /// Not `CString`s: a filter may split its arguments in place.
    _arguments: Vec<Vec<u8>>,
    resolver: Resolver<'a>,
    /// Names of the session, by where they lie. Filters keep these pointers from one sample to the next.
    names: FxHashMap<(usize, usize), CString>,
    source_files: FxHashMap<Arc<str>, CString>,
    ip_place: CPlace,
    addr_place: CPlace,
    instruction: [u8; Isa::LONGEST],
}

/// Up to the first zero byte, which is all that C would see.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

impl<'a> FilterContext<'a> {
    pub fn new(resolver: Resolver<'a>, events: FilterEvents, arguments: &[OsString]) -> FilterContext<'a> {
        let mut arguments: Vec<_> = arguments.iter().map(|argument| [argument.as_bytes(), &[0]].concat()).collect();
        let pointers = arguments.iter_mut().map(|argument| argument.as_mut_ptr().cast());
        FilterContext {
            subject: None,
            events,
            argument_pointers: pointers.chain([null_mut()]).collect(),
            _arguments: arguments,
            resolver,
            names: FxHashMap::default(),
            source_files: FxHashMap::default(),
            ip_place: CPlace::NOWHERE,
            addr_place: CPlace::NOWHERE,
            instruction: [0; Isa::LONGEST],
        }
    }

    fn name(&mut self, name: &'a str) -> *const c_char {
        self.names.entry((name.as_ptr().addr(), name.len())).or_insert_with(|| c_string(name)).as_ptr()
    }

    pub fn place_of(&mut self, address: Address) -> Option<CPlace> {
        let (session, spot) = (self.resolver.session, self.resolver.resolve(self.subject?.task, address));
        let mut place = CPlace {
            addr: spot.location.map_or(address.0, |at| at.offset.0),
            is_kernel_ip: session.machine.is_kernel(address).into(),
            ..CPlace::NOWHERE
        };
        if let Some(dso) = spot.dso(session) {
            let id = dso.build_id().map(|id| id.as_bytes());
            place.dso = self.name(dso.name());
            place.is_64_bit = dso.is_64_bit().unwrap_or(address.0 > u32::MAX.into()).into();
            (place.buildid, place.buildid_size) = id.map_or((null(), 0), |id| (id.as_ptr(), id.len() as u32));
        }
        if let Some((symbol, offset)) = spot.symbol.zip(spot.symbol_offset()) {
            (place.sym, place.symoff) = (self.name(symbol.name()), offset as u32);
            (place.sym_start, place.sym_end, place.sym_binding) = (symbol.start.0, symbol.end.0, symbol.elf_binding());
        }
        Some(place)
    }

    pub fn place_of_ip(&mut self) -> Option<&CPlace> {
        let FilterSubject { task, ip, is_filtered, .. } = self.subject?;
        let machine = &self.resolver.session.machine;
        let comm = self.name(task.thread().map_or(":-1", |thread| machine.comm(thread, task.moment).value));
        self.ip_place = CPlace { comm, filtered: is_filtered.into(), ..self.place_of(ip)? };
        Some(&self.ip_place)
    }

    pub fn place_of_addr(&mut self) -> Option<&CPlace> {
        self.addr_place = self.place_of(self.subject?.addr?)?;
        Some(&self.addr_place)
    }

    pub fn instruction(&mut self) -> Option<&[u8]> {
        let FilterSubject { task, ip, length, .. } = self.subject?;
        Some(self.resolver.instruction(task, ip, length, &mut self.instruction))
    }

    pub fn source_line(&mut self) -> Option<(*const c_char, u32)> {
        let FilterSubject { task, ip, .. } = self.subject?;
        let at = self.resolver.resolve(task, ip).location?;
        let line = self.resolver.session.machine.dso(at.dso).line(at.offset)?;
        Some((self.source_files.entry(line.file).or_insert_with_key(|file| c_string(file)).as_ptr(), line.line))
    }

    pub fn attr(&mut self) -> Option<&mut [u64]> {
        Some(self.events.attr(self.subject?.event))
    }

    /// Up to `length` bytes, as they were at the time of the sample.
    pub fn code(&mut self, address: Address, length: u32) -> Option<Vec<u8>> {
        let (machine, task) = (&self.resolver.session.machine, self.subject?.task);
        let mapped = task.map(machine, address)?.end - address;
        let mut code = vec![0; mapped.min(length.into()).min(i32::MAX as u64) as usize];
        let read = task.read(machine, address, &mut code);
        code.truncate(read);
        (read != 0 || length == 0).then_some(code)
    }
}
