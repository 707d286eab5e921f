//! A QEMU TCG plugin (API version 1) that logs the translation blocks a guest executes.
//!
//! QEMU's own `-d exec` log costs a system call for each block, which is too slow for benchmark-sized traces.
//! The arguments are `dir=FOLDER`, `max=INSTRUCTIONS` and `buffered=false`, for a guest that will die of a signal.
//! Only the first thread of the first process is logged.

#![cfg(target_os = "linux")]
#![expect(unsafe_code, reason = "QEMU's plugin interface is a C ABI")]

mod log;

use log::Log;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ops::ControlFlow;
use std::sync::Mutex;

type Opaque = *mut c_void;
type PluginId = u64;

const NO_REGISTERS_READ: c_int = 0;
const X86_64_MMAP: i64 = 9;
const I386_MMAP2: i64 = 192;

unsafe extern "C" {
    safe fn qemu_plugin_register_vcpu_tb_trans_cb(id: PluginId, callback: unsafe extern "C" fn(PluginId, Opaque));
    safe fn qemu_plugin_register_vcpu_syscall_ret_cb(id: PluginId, callback: extern "C" fn(PluginId, c_uint, i64, i64));
    safe fn qemu_plugin_register_atexit_cb(id: PluginId, callback: extern "C" fn(PluginId, usize), data: usize);
    fn qemu_plugin_register_vcpu_tb_exec_cb(tb: Opaque, callback: extern "C" fn(c_uint, u64), flags: c_int, data: u64);
    fn qemu_plugin_tb_n_insns(tb: Opaque) -> usize;
    fn qemu_plugin_tb_vaddr(tb: Opaque) -> u64;
    fn qemu_plugin_tb_get_insn(tb: Opaque, index: usize) -> Opaque;
    fn qemu_plugin_insn_haddr(insn: Opaque) -> Opaque;
    safe fn _exit(status: c_int) -> !;
}

#[unsafe(export_name = "qemu_plugin_version")]
static API_VERSION: c_int = 1;

static LOG: Mutex<Option<Log>> = Mutex::new(None);

fn with_log<T>(action: impl FnOnce(&mut Log) -> T) -> T {
    action(LOG.lock().expect("no callback has panicked").as_mut().expect("the plugin is installed"))
}

unsafe extern "C" fn on_translate(_: PluginId, tb: Opaque) {
    // SAFETY: QEMU keeps `tb` valid during this callback, and a block has at least one instruction.
    unsafe {
        let (address, insns) = (qemu_plugin_tb_vaddr(tb), qemu_plugin_tb_n_insns(tb) as u64);
        let host_address = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(tb, 0)) as u64;
        let block = with_log(|log| log.translated(address, insns, host_address));
        qemu_plugin_register_vcpu_tb_exec_cb(tb, on_execute, NO_REGISTERS_READ, insns << 32 | u64::from(block));
    }
}

extern "C" fn on_execute(vcpu: c_uint, insns_and_block: u64) {
    if vcpu == 0
        && with_log(|log| log.executed(insns_and_block as u32, insns_and_block >> 32)) == ControlFlow::Break(())
    {
        _exit(0);
    }
}

extern "C" fn on_syscall_return(_: PluginId, vcpu: c_uint, number: i64, result: i64) {
    with_log(|log| {
        log.forget_host_maps();
        // On the other architecture these are other calls, but the reader ignores results that start no module.
        match (vcpu, number) {
            (0, X86_64_MMAP) => log.mapped(result as u64),
            (0, I386_MMAP2) => log.mapped(u64::from(result as u32)),
            _ => {}
        }
    });
}

extern "C" fn on_exit(_: PluginId, _: usize) {
    with_log(Log::flush);
}

/// # Safety
/// `argv` must hold `argc` C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(id: PluginId, _: Opaque, argc: c_int, argv: *const *const c_char) -> c_int {
    // SAFETY: QEMU passes `argc` C strings, which outlive this call.
    let argument = |index: usize| unsafe { CStr::from_ptr(*argv.add(index)) }.to_string_lossy();
    let value = |key: &str| (0..argc as usize).find_map(|index| Some(argument(index).strip_prefix(key)?.to_owned()));
    let (Some(folder), Some(Ok(max_insns))) = (value("dir="), value("max=").map(|text| text.parse())) else {
        return 1;
    };
    let is_buffered = value("buffered=").is_none_or(|text| text != "false");
    *LOG.lock().expect("no callback has run") = Some(Log::new(folder.into(), max_insns, is_buffered));
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, on_syscall_return);
    qemu_plugin_register_atexit_cb(id, on_exit, 0);
    0
}
