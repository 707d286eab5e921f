//! The QEMU plugin of the whole-system simulator, for version 7 of the plugin interface (QEMU 11.1).
//!
//! Its arguments are `arch=x86|arm64` and `out=FOLDER`. It needs `-icount shift=0`, under which all vCPUs share one
//! thread.

#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "QEMU's plugin interface is a C ABI")]

use clap::ValueEnum;
use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::OnceLock;
use unspool_simulators::machine::{Arch, Guest, Insn, Machine, Register, TakenException};

type Opaque = *mut c_void;
type OnDiscontinuity = extern "C" fn(c_uint, c_int, u64, u64, Opaque);

const READS_REGISTERS: c_int = 1;
const WRITES_REGISTERS: c_int = 2;
/// The kinds of discontinuity. On x86 the first is the delivery of any exception too.
const INTERRUPT: c_int = 1;
const EXCEPTION: c_int = 2;

/// GLib's `GArray` and `GByteArray`.
#[repr(C)]
struct GArray<T> {
    data: *mut T,
    len: c_uint,
}

/// QEMU's `qemu_plugin_reg_descriptor`.
#[repr(C)]
struct RegisterDescriptor {
    handle: Opaque,
    name: *const c_char,
    feature: *const c_char,
    is_read_only: bool,
}

unsafe extern "C" {
    safe fn qemu_plugin_reset(id: u64, then: extern "C" fn(Opaque), data: Opaque);
    safe fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, call: unsafe extern "C" fn(Opaque, Opaque), data: Opaque);
    safe fn qemu_plugin_register_vcpu_discon_cb(id: u64, kinds: c_int, call: OnDiscontinuity, data: Opaque);
    fn qemu_plugin_register_vcpu_insn_exec_cb(
        insn: Opaque,
        call: unsafe extern "C" fn(c_uint, Opaque),
        flags: c_int,
        data: Opaque,
    );
    fn qemu_plugin_tb_n_insns(block: Opaque) -> usize;
    fn qemu_plugin_tb_get_insn(block: Opaque, index: usize) -> Opaque;
    fn qemu_plugin_insn_vaddr(insn: Opaque) -> u64;
    fn qemu_plugin_insn_data(insn: Opaque, to: *mut u8, len: usize) -> usize;
    fn qemu_plugin_get_registers() -> *mut GArray<RegisterDescriptor>;
    fn qemu_plugin_read_register(handle: Opaque, to: *mut GArray<u8>) -> bool;
    fn qemu_plugin_write_register(handle: Opaque, from: *mut GArray<u8>) -> bool;
    fn qemu_plugin_read_memory_vaddr(address: u64, to: *mut GArray<u8>, len: usize) -> bool;
    fn qemu_plugin_write_memory_vaddr(address: u64, from: *mut GArray<u8>) -> bool;
    safe fn g_byte_array_new() -> *mut GArray<u8>;
    fn g_byte_array_set_size(array: *mut GArray<u8>, len: c_uint) -> Opaque;
    fn g_byte_array_append(array: *mut GArray<u8>, bytes: *const u8, len: c_uint) -> Opaque;
    fn dlsym(library: Opaque, name: *const c_char) -> *mut Opaque;

    // These two and `current_cpu` are no part of the interface, but a QEMU that is built with modules exports them.
    fn cpus_get_elapsed_ticks() -> u64;
    safe fn qemu_get_cpu(index: c_int) -> Opaque;
}

#[unsafe(export_name = "qemu_plugin_version")]
static API_VERSION: c_int = 7;

/// What QEMU said when it loaded the plugin.
struct Settings {
    id: u64,
    arch: Arch,
    folder: PathBuf,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn settings() -> &'static Settings {
    SETTINGS.get().expect("the plugin is installed")
}

thread_local! {
    static MACHINE: RefCell<Machine> = RefCell::new(Machine::new(settings().arch, settings().folder.clone()));
    static GUEST: OnceCell<RunningCpu> = const { OnceCell::new() };
}

/// Whichever vCPU is in a callback. It is made and used only in callbacks that may read registers.
struct RunningCpu {
    handles: Vec<Option<Opaque>>,
    scratch: *mut GArray<u8>,
    cpus: Vec<Opaque>,
    current_cpu: *mut Opaque,
}

impl RunningCpu {
    fn new() -> RunningCpu {
        // SAFETY: in such a callback QEMU returns an array of descriptors, whose names are C strings.
        let known: Vec<_> = unsafe {
            let list = &*qemu_plugin_get_registers();
            let list = std::slice::from_raw_parts(list.data, list.len as usize);
            list.iter().map(|register| (CStr::from_ptr(register.name).to_bytes(), register.handle)).collect()
        };
        let handle = |name: &String| known.iter().find(|(known, _)| *known == name.as_bytes()).map(|found| found.1);
        // SAFETY: the name is a C string, and the null handle searches the whole program.
        let current_cpu = unsafe { dlsym(null_mut(), c"current_cpu".as_ptr()) };
        assert!(!current_cpu.is_null(), "this QEMU does not export current_cpu");
        RunningCpu {
            handles: Register::names().iter().map(handle).collect(),
            scratch: g_byte_array_new(),
            cpus: (0..).map(|index| qemu_get_cpu(index)).take_while(|cpu| !cpu.is_null()).collect(),
            current_cpu,
        }
    }

    /// QEMU passes an instruction's callback the vCPU that translated it, not the one that runs it.
    fn index(&self) -> usize {
        // SAFETY: this is the address of a variable of this thread.
        let current = unsafe { *self.current_cpu };
        self.cpus.iter().position(|&cpu| cpu == current).expect("a vCPU is running")
    }

    fn handle(&self, register: Register) -> Opaque {
        self.handles[register.index()].unwrap_or_else(|| panic!("QEMU has no register {register:?}"))
    }

    fn scratch(&self, bytes: &[u8]) -> *mut GArray<u8> {
        // SAFETY: the array is GLib's and is never freed. It copies the bytes.
        unsafe {
            g_byte_array_set_size(self.scratch, 0);
            if !bytes.is_empty() {
                g_byte_array_append(self.scratch, bytes.as_ptr(), bytes.len() as c_uint);
            }
        }
        self.scratch
    }

    fn scratch_word(&self) -> u64 {
        // SAFETY: the array has been filled, so it has `len` bytes at `data`.
        let bytes = unsafe { std::slice::from_raw_parts((*self.scratch).data, (*self.scratch).len as usize) };
        u64::from_le_bytes(*bytes.first_chunk().expect("a 64-bit value"))
    }
}

impl Guest for RunningCpu {
    fn get(&self, register: Register) -> u64 {
        // SAFETY: the handle is QEMU's, and the array is GLib's.
        assert!(unsafe { qemu_plugin_read_register(self.handle(register), self.scratch(&[])) });
        self.scratch_word()
    }

    fn set(&self, register: Register, value: u64) {
        // SAFETY: as in `get`. The array has the register's size.
        assert!(unsafe { qemu_plugin_write_register(self.handle(register), self.scratch(&value.to_le_bytes())) });
    }

    fn load(&self, address: u64) -> Option<u64> {
        // SAFETY: QEMU checks the address, and sizes the array.
        unsafe { qemu_plugin_read_memory_vaddr(address, self.scratch(&[]), 8) }.then(|| self.scratch_word())
    }

    fn store(&self, address: u64, bytes: &[u8]) {
        // SAFETY: QEMU checks the address, and the array is GLib's.
        assert!(bytes.is_empty() || unsafe { qemu_plugin_write_memory_vaddr(address, self.scratch(bytes)) });
    }

    fn clock(&self) -> u64 {
        // QEMU refuses to count a running vCPU's instructions in the middle of a block, so the vCPU is hidden from it.
        // SAFETY: the variable is this thread's, and is restored before anything else reads it.
        unsafe {
            let current = self.current_cpu.replace(null_mut());
            let ticks = cpus_get_elapsed_ticks();
            self.current_cpu.write(current);
            ticks
        }
    }
}

/// Has QEMU translate everything afresh if `action` changes what is watched.
fn with_machine(action: impl FnOnce(&mut Machine, &RunningCpu) -> anyhow::Result<()>) {
    MACHINE.with_borrow_mut(|machine| {
        let was_watching = machine.is_watching();
        GUEST.with(|guest| action(machine, guest.get_or_init(RunningCpu::new))).expect("simulating the trace hardware");
        if machine.is_watching() != was_watching {
            qemu_plugin_reset(settings().id, register_callbacks, null_mut());
        }
    });
}

extern "C" fn register_callbacks(_: Opaque) {
    let Settings { id, arch, .. } = *settings();
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, null_mut());
    let kinds = if arch == Arch::X86 { INTERRUPT } else { INTERRUPT | EXCEPTION };
    qemu_plugin_register_vcpu_discon_cb(id, kinds, on_discontinuity, null_mut());
}

unsafe extern "C" fn on_translation(block: Opaque, _: Opaque) {
    let mut previous = None;
    // SAFETY: QEMU keeps the block and its instructions valid during this callback. Each `Insn` is leaked, since
    // nothing says when QEMU drops the block.
    unsafe {
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let (handle, mut bytes) = (qemu_plugin_tb_get_insn(block, index), [0; 16]);
            let len = qemu_plugin_insn_data(handle, bytes.as_mut_ptr(), bytes.len());
            let address = qemu_plugin_insn_vaddr(handle);
            previous = MACHINE.with_borrow(|machine| machine.translate(address, &bytes[..len], index == 0, previous));
            if let Some(insn) = previous {
                let flags = if insn.writes_registers() { WRITES_REGISTERS } else { READS_REGISTERS };
                qemu_plugin_register_vcpu_insn_exec_cb(handle, on_insn, flags, Box::into_raw(Box::new(insn)).cast());
            }
        }
    }
}

unsafe extern "C" fn on_insn(_: c_uint, insn: Opaque) {
    // SAFETY: this is the pointer that `on_translation` leaked.
    let insn = unsafe { *insn.cast::<Insn>() };
    with_machine(|machine, guest| machine.step(guest.index(), insn, guest));
}

extern "C" fn on_discontinuity(cpu: c_uint, kind: c_int, from: u64, to: u64, _: Opaque) {
    if MACHINE.with_borrow(Machine::is_watching) {
        // SAFETY: no block is running, so QEMU can count all instructions.
        let now = unsafe { cpus_get_elapsed_ticks() };
        let exception = TakenException { from, to, is_interrupt: kind == INTERRUPT, now };
        with_machine(|machine, guest| machine.exception(cpu as usize, exception, guest));
    }
}

/// # Safety
/// `argv` must hold `argc` C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(id: u64, _: Opaque, argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: QEMU passes `argc` C strings, which outlive this call.
    let argument = |index: usize| unsafe { CStr::from_ptr(*argv.add(index)) }.to_string_lossy();
    let value = |key: &str| (0..argc as usize).find_map(|index| Some(argument(index).strip_prefix(key)?.to_owned()));
    let (Some(Ok(arch)), Some(folder)) = (value("arch=").map(|name| Arch::from_str(&name, false)), value("out="))
    else {
        return 1;
    };
    SETTINGS.get_or_init(|| Settings { id, arch, folder: folder.into() });
    register_callbacks(null_mut());
    0
}
