//! The C structures of perf's dlfilter interface, as its manual page `perf-dlfilter(1)` gives them.
//!
//! Later versions only add fields at the ends, and each structure states its size.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

/// `perf_dlfilter_sample`.
#[repr(C)]
pub struct CSample {
    pub size: u32,
    pub ins_lat: u16,
    pub p_stage_cyc: u16,
    pub ip: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub id: u64,
    pub stream_id: u64,
    pub period: u64,
    pub weight: u64,
    pub transaction: u64,
    pub insn_cnt: u64,
    pub cyc_cnt: u64,
    pub cpu: i32,
    pub flags: u32,
    pub data_src: u64,
    pub phys_addr: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub cgroup: u64,
    pub cpumode: u8,
    pub addr_correlates_sym: u8,
    pub misc: u16,
    pub raw_size: u32,
    pub raw_data: *const u8,
    pub brstack_nr: u64,
    pub brstack: *const [u64; 3],
    pub raw_callchain_nr: u64,
    pub raw_callchain: *const u64,
    pub event: *const c_char,
    pub machine_pid: i32,
    pub vcpu: i32,
}

/// `perf_dlfilter_al`. The first version ends before `private`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CPlace {
    pub size: u32,
    pub symoff: u32,
    pub sym: *const c_char,
    pub addr: u64,
    pub sym_start: u64,
    pub sym_end: u64,
    pub dso: *const c_char,
    pub sym_binding: u8,
    pub is_64_bit: u8,
    pub is_kernel_ip: u8,
    pub buildid_size: u32,
    pub buildid: *const u8,
    pub filtered: u8,
    pub comm: *const c_char,
    pub private: *const c_void,
}

impl CPlace {
    pub const NOWHERE: CPlace = CPlace {
        size: size_of::<CPlace>() as u32,
        symoff: 0,
        sym: null(),
        addr: 0,
        sym_start: 0,
        sym_end: 0,
        dso: null(),
        sym_binding: 0,
        is_64_bit: 0,
        is_kernel_ip: 0,
        buildid_size: 0,
        buildid: null(),
        filtered: 0,
        comm: null(),
        private: null(),
    };
}

/// What a filter gets as `ctx`, and passes back.
pub type Handle = *mut c_void;

/// The start of `perf_dlfilter_fns`. The rest is reserved, and stays zero.
#[repr(C)]
pub struct Callbacks {
    pub resolve_ip: unsafe extern "C" fn(Handle) -> *const CPlace,
    pub resolve_addr: unsafe extern "C" fn(Handle) -> *const CPlace,
    pub args: unsafe extern "C" fn(Handle, *mut c_int) -> *mut *mut c_char,
    pub resolve_address: unsafe extern "C" fn(Handle, u64, *mut CPlace) -> i32,
    pub insn: unsafe extern "C" fn(Handle, *mut u32) -> *const u8,
    pub srcline: unsafe extern "C" fn(Handle, *mut u32) -> *const c_char,
    pub attr: unsafe extern "C" fn(Handle) -> *mut u64,
    pub object_code: unsafe extern "C" fn(Handle, u64, *mut u8, u32) -> i32,
    pub al_cleanup: unsafe extern "C" fn(Handle, *mut CPlace),
}

pub type StartFn = unsafe extern "C" fn(*mut *mut c_void, Handle) -> c_int;
pub type StopFn = unsafe extern "C" fn(*mut c_void, Handle) -> c_int;
pub type FilterEvent = unsafe extern "C" fn(*mut c_void, *const CSample, Handle) -> c_int;

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<CSample>() == 208 && size_of::<CPlace>() == 88);
