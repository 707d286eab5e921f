//! What a filter can ask about the sample in hand.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_flow::{Address, Isa};

use super::abi::CPlace;
use super::samples::FilterEvents;
use crate::analysis::Resolver;
use crate::decode::{Session, Task};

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

/// The filter and its caller both hold it, so it is only ever shared. What changes lies in a cell, and a pointer that the
/// filter was given stays good while it asks for more.
pub struct FilterContext<'a> {
    /// `None` in `start` and `stop`.
    pub subject: Cell<Option<FilterSubject>>,
    pub events: FilterEvents,
    /// Ends with a null pointer.
    pub argument_pointers: Vec<Cell<*mut c_char>>,
    /// Not `CString`s: a filter may split its arguments in place.
    _arguments: Vec<Vec<u8>>,
    session: &'a Session,
    resolver: RefCell<Resolver<'a>>,
    /// Names of the session, by where they lie. Filters keep these pointers from one sample to the next.
    names: RefCell<FxHashMap<(usize, usize), CString>>,
    source_files: RefCell<FxHashMap<Arc<str>, CString>>,
    ip_place: Cell<CPlace>,
    addr_place: Cell<CPlace>,
    instruction: Cell<[u8; Isa::LONGEST]>,
}

/// Up to the first zero byte, which is all that C would see.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

impl<'a> FilterContext<'a> {
    pub fn new(session: &'a Session, events: FilterEvents, arguments: &[OsString]) -> FilterContext<'a> {
        let mut arguments: Vec<_> = arguments.iter().map(|argument| [argument.as_bytes(), &[0]].concat()).collect();
        let pointers = arguments.iter_mut().map(|argument| argument.as_mut_ptr().cast());
        FilterContext {
            subject: Cell::new(None),
            events,
            argument_pointers: pointers.chain([null_mut()]).map(Cell::new).collect(),
            _arguments: arguments,
            session,
            resolver: RefCell::new(Resolver::new(session)),
            names: RefCell::default(),
            source_files: RefCell::default(),
            ip_place: Cell::new(CPlace::NOWHERE),
            addr_place: Cell::new(CPlace::NOWHERE),
            instruction: Cell::new([0; Isa::LONGEST]),
        }
    }

    fn name(&self, name: &'a str) -> *const c_char {
        self.names.borrow_mut().entry((name.as_ptr().addr(), name.len())).or_insert_with(|| c_string(name)).as_ptr()
    }

    pub fn place_of(&self, address: Address) -> Option<CPlace> {
        let (session, spot) = (self.session, self.resolver.borrow_mut().resolve(self.subject.get()?.task, address));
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

    pub fn place_of_ip(&self) -> Option<*const CPlace> {
        let FilterSubject { task, ip, is_filtered, .. } = self.subject.get()?;
        let machine = &self.session.machine;
        let comm = self.name(task.thread().map_or(":-1", |thread| machine.comm(thread, task.moment).value));
        self.ip_place.set(CPlace { comm, filtered: is_filtered.into(), ..self.place_of(ip)? });
        Some(self.ip_place.as_ptr())
    }

    pub fn place_of_addr(&self) -> Option<*const CPlace> {
        self.addr_place.set(self.place_of(self.subject.get()?.addr?)?);
        Some(self.addr_place.as_ptr())
    }

    /// Its bytes and how many they are, if there are any.
    pub fn instruction(&self) -> Option<(*const u8, u32)> {
        let FilterSubject { task, ip, length, .. } = self.subject.get()?;
        let mut bytes = [0; Isa::LONGEST];
        let length = self.resolver.borrow_mut().instruction(task, ip, length, &mut bytes).len();
        self.instruction.set(bytes);
        (length != 0).then(|| (self.instruction.as_ptr().cast_const().cast(), length as u32))
    }

    pub fn source_line(&self) -> Option<(*const c_char, u32)> {
        let FilterSubject { task, ip, .. } = self.subject.get()?;
        let at = self.resolver.borrow_mut().resolve(task, ip).location?;
        let line = self.session.machine.dso(at.dso).line(at.offset)?;
        Some((
            self.source_files.borrow_mut().entry(line.file).or_insert_with_key(|file| c_string(file)).as_ptr(),
            line.line,
        ))
    }

    pub fn attr(&self) -> Option<&[Cell<u64>]> {
        Some(self.events.attr(self.subject.get()?.event))
    }

    /// Up to `length` bytes, as they were at the time of the sample.
    pub fn code(&self, address: Address, length: u32) -> Option<Vec<u8>> {
        let (machine, task) = (&self.session.machine, self.subject.get()?.task);
        let mapped = task.map(machine, address)?.end - address;
        let mut code = vec![0; mapped.min(length.into()).min(i32::MAX as u64) as usize];
        let read = task.read(machine, address, &mut code);
        code.truncate(read);
        (read != 0 || length == 0).then_some(code)
    }
}
