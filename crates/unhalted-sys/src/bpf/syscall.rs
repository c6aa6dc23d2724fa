//! The few commands of bpf(2) that the probe needs.

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};
use std::ffi::{CStr, c_char};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

fn create_zeroed_attr() -> bpf_attr {
    // SAFETY: the union holds only integers, and the kernel wants its unused bytes zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Every address in `attr` must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: `attr` is valid for its size; the caller vouches for the addresses in it.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attr as *mut bpf_attr, size_of::<bpf_attr>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `attr`.
    let fd = unsafe { bpf(command, attr) }?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The name that `bpftool` shows.
fn encode_object_name(name: &str) -> [c_char; 16] {
    let mut field = [0; 16];
    field[..15].iter_mut().zip(b"uh_".iter().chain(name.as_bytes())).for_each(|(to, from)| *to = *from as c_char);
    field
}

pub fn create_map(name: &str, map: &aya_obj::Map) -> io::Result<OwnedFd> {
    let mut attr = create_zeroed_attr();
    attr.__bindgen_anon_1.map_type = map.map_type();
    attr.__bindgen_anon_1.key_size = map.key_size();
    attr.__bindgen_anon_1.value_size = map.value_size();
    attr.__bindgen_anon_1.max_entries = map.max_entries();
    attr.__bindgen_anon_1.map_flags = map.map_flags();
    attr.__bindgen_anon_1.map_name = encode_object_name(name);
    // SAFETY: this command takes no addresses and returns a descriptor.
    unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr) }
}

/// # Safety
/// `map` must have keys of 4 bytes, and values of the length of `value`.
pub unsafe fn update_element(map: BorrowedFd, key: u32, value: &[u8]) -> io::Result<()> {
    let mut attr = create_zeroed_attr();
    attr.__bindgen_anon_2.map_fd = map.as_raw_fd() as u32;
    attr.__bindgen_anon_2.key = &raw const key as u64;
    attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
    // SAFETY: the caller vouches for the sizes.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}

/// Creates the one-element map behind a section of constants, fills it and freezes it.
pub fn create_constants(map: &aya_obj::Map) -> io::Result<OwnedFd> {
    assert_eq!((map.key_size(), map.value_size() as usize), (4, map.data().len()));
    let fd = create_map("config", map)?;
    // SAFETY: the key and the value have the map's sizes, as asserted above.
    unsafe { update_element(fd.as_fd(), 0, map.data()) }?;
    let mut freeze = create_zeroed_attr();
    freeze.__bindgen_anon_2.map_fd = fd.as_raw_fd() as u32;
    // SAFETY: this command takes no addresses.
    unsafe { bpf(bpf_cmd::BPF_MAP_FREEZE, &mut freeze) }?;
    Ok(fd)
}

/// Loads a raw tracepoint program; one with typed arguments if `tracepoint_type` is given.
/// The verifier explains itself in `log`, unless that is empty.
pub fn load_program(
    name: &str,
    code: &[bpf_insn],
    license: &CStr,
    tracepoint_type: Option<u32>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let mut attr = create_zeroed_attr();
    attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
    attr.__bindgen_anon_3.prog_name = encode_object_name(name);
    attr.__bindgen_anon_3.insns = code.as_ptr() as u64;
    attr.__bindgen_anon_3.insn_cnt = code.len() as u32;
    attr.__bindgen_anon_3.license = license.as_ptr() as u64;
    if let Some(id) = tracepoint_type {
        attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
        attr.__bindgen_anon_3.expected_attach_type = bpf_attach_type::BPF_TRACE_RAW_TP as u32;
        attr.__bindgen_anon_3.attach_btf_id = id;
    }
    if !log.is_empty() {
        attr.__bindgen_anon_3.log_level = 1;
        attr.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
        attr.__bindgen_anon_3.log_size = log.len() as u32;
    }
    // SAFETY: the code, the licence and the log outlive the call, with the lengths given.
    unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) }
}

/// Runs `program` at a tracepoint until the result is closed. A typed program already names its own.
pub fn attach(program: BorrowedFd, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
    let mut attr = create_zeroed_attr();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    attr.raw_tracepoint.name = tracepoint.map_or(0, |name| name.as_ptr() as u64);
    // SAFETY: the name is null or a C string that outlives the call.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}
