//! The identity of the namespaces that this process runs in.

use std::os::unix::fs::MetadataExt;

/// Returns the inode that identifies this process's namespace of type `kind`, such as `pid`.
pub fn get_own_inode(kind: &str) -> Option<u32> {
    Some(std::fs::metadata(format!("/proc/self/ns/{kind}")).ok()?.ino() as u32)
}

/// Returns whether this process is in the initial namespace of type `kind`; true if the kernel lacks that type.
pub fn is_in_initial(kind: &str) -> bool {
    // The initial namespaces have fixed inodes below this one (`include/linux/proc_ns.h`).
    const FIRST_DYNAMIC_INODE: u32 = 0xf000_0000;
    get_own_inode(kind).is_none_or(|inode| inode < FIRST_DYNAMIC_INODE)
}
