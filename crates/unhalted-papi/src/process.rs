//! The description of the calling process: its executable and its memory.

use crate::call::{require_pointer, run_for_pointer, run_for_status, to_c_array};
use crate::library::require_init;
use crate::status::Result;
use std::ffi::{c_int, c_longlong, c_void};
use std::sync::LazyLock;
use unhalted::Root;
use unhalted_collect::kernel::task::parse_status_number;

/// `PAPI_exe_info_t`.
#[repr(C)]
pub struct ExecutableInfo {
    path: [u8; 1_024],
    name: [u8; 1_024],
    /// The start and end addresses of each.
    text: [usize; 2],
    data: [usize; 2],
    bss: [usize; 2],
}

pub static EXECUTABLE_INFO: LazyLock<ExecutableInfo> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_default();
    let mut info = ExecutableInfo {
        path: to_c_array(&path.to_string_lossy()),
        name: to_c_array(&path.file_name().unwrap_or_default().to_string_lossy()),
        text: [0; 2],
        data: [0; 2],
        bss: [0; 2],
    };
    // SAFETY: the callback expects this pointer, and uses it only during the call.
    unsafe { libc::dl_iterate_phdr(Some(store_segments), (&raw mut info).cast()) };
    info
});

/// Stores the segments of `object` in `output`, an [`ExecutableInfo`]. Returns 1, which ends the iteration at the first
/// object: the executable.
unsafe extern "C" fn store_segments(object: *mut libc::dl_phdr_info, _size: usize, output: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid object, and the caller's pointer.
    let (object, info) = unsafe { (&*object, &mut *output.cast::<ExecutableInfo>()) };
    // SAFETY: the object has this many program headers.
    let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
        let start = (object.dlpi_addr + header.p_vaddr) as usize;
        let file_end = start + header.p_filesz as usize;
        if header.p_flags & libc::PF_X != 0 {
            info.text = [start, file_end];
        } else if header.p_flags & libc::PF_W != 0 {
            info.data = [start, file_end];
            info.bss = [file_end, start + header.p_memsz as usize];
        }
    }
    1
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_executable_info() -> Option<&'static ExecutableInfo> {
    run_for_pointer(|| require_init().map(|()| &*EXECUTABLE_INFO))
}

/// Returns the fields of `PAPI_dmem_info_t`.
fn read_memory_info() -> Result<[c_longlong; 12]> {
    let mut file = Root::default().open_cached("proc/self/status")?;
    let status = file.read()?;
    let get_kib = |key| parse_status_number(status, key);
    let values = [
        get_kib("VmPeak:"),
        get_kib("VmSize:"),
        get_kib("VmRSS:"),
        get_kib("VmHWM:"),
        get_kib("RssFile:").zip(get_kib("RssShmem:")).map(|(file, shared)| file + shared),
        get_kib("VmExe:"),
        get_kib("VmLib:"),
        get_kib("VmData:"),
        get_kib("VmLck:"),
        get_kib("VmStk:"),
        Some(rustix::param::page_size() as u64),
        get_kib("VmPTE:"),
    ];
    Ok(values.map(|value| value.map_or(-1, |value| value as c_longlong)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_dmem_info(info: Option<&mut [c_longlong; 12]>) -> c_int {
    run_for_status(|| {
        *require_pointer(info, "info")? = read_memory_info()?;
        Ok(())
    })
}
