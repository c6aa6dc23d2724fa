//! The calling thread's CPU affinity, with no fixed limit on CPU numbers.

use libc::c_ulong;
use std::io;

const WORD_BITS: u32 = c_ulong::BITS;
/// Eight times the largest `NR_CPUS` that Linux can be built with.
const MASK_WORDS: usize = (65_536 / WORD_BITS) as usize;

/// Returns the CPUs that the calling thread may run on, in ascending order.
pub fn get_allowed_cpus() -> io::Result<Vec<u32>> {
    let mut mask: Vec<c_ulong> = vec![0; MASK_WORDS];
    // SAFETY: the kernel writes at most the given number of bytes to `mask`.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&*mask), mask.as_mut_ptr().cast()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let mut cpus = Vec::new();
    for (word_index, &word) in mask.iter().enumerate().filter(|(_, word)| **word != 0) {
        let set_bits = (0..WORD_BITS).filter(|bit| word >> bit & 1 == 1);
        cpus.extend(set_bits.map(|bit| word_index as u32 * WORD_BITS + bit));
    }
    Ok(cpus)
}

/// Restricts the calling thread to `cpus`.
pub fn set_affinity(cpus: impl IntoIterator<Item = u32>) -> io::Result<()> {
    let mut mask: Vec<c_ulong> = vec![0; MASK_WORDS];
    for cpu in cpus {
        *mask.get_mut((cpu / WORD_BITS) as usize).ok_or(io::ErrorKind::InvalidInput)? |= 1 << (cpu % WORD_BITS);
    }
    // SAFETY: the kernel reads at most the given number of bytes from `mask`.
    if unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
