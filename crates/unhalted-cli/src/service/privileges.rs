//! Drops every privilege that a running service no longer needs.

use rustix::io::Errno;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet as Caps, CapabilitySets};
use unhalted_collect::can_open_sampling_timer;
use unhalted_model::{Error, Result};

const NOBODY: u32 = 65_534;

fn wrap_error(error: Errno) -> Error {
    Error::System { call: "dropping privileges", error: error.into() }
}

fn set_capabilities(effective: Caps, permitted: Caps) -> Result<(), Errno> {
    thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable: Caps::empty() })
}

/// Leaves the calling thread, and those that it starts later, only the capability that opening a perf event on `cpu`
/// takes here, and names it. Root also becomes `user`, given as a user id and a group id, with `nobody` in place of
/// an id of 0. It stays root if it lacks the capabilities for that. Call it with no other thread.
pub fn drop_privileges(cpu: Option<u32>, user: Option<(u32, u32)>) -> Result<Option<&'static str>> {
    let initial = thread::capabilities(None).map_err(wrap_error)?;
    // Debian's and Ubuntu's kernels know no lesser capability above paranoid level 2.
    let choices =
        [(Caps::empty(), None), (Caps::PERFMON, Some("CAP_PERFMON")), (Caps::SYS_ADMIN, Some("CAP_SYS_ADMIN"))];
    let is_sufficient = |(caps, _): &(Caps, _)| {
        cpu.is_some_and(|cpu| set_capabilities(*caps, initial.permitted).is_ok() && can_open_sampling_timer(cpu))
    };
    let (kept, name) = choices.into_iter().find(is_sufficient).unwrap_or(choices[0]);
    set_capabilities(initial.effective, initial.permitted).map_err(wrap_error)?;
    retain_capabilities(kept, user)?;
    Ok(name)
}

/// Drops all capabilities but `kept`. `user` is as for [`drop_privileges`].
pub fn retain_capabilities(kept: Caps, user: Option<(u32, u32)>) -> Result<()> {
    // This takes CAP_SETPCAP. Without it, `no_new_privs` still keeps anything from being gained.
    for capability in (0..64).map(|bit| Caps::from_bits_retain(1 << bit)).filter(|cap| !kept.contains(*cap)) {
        let _ = thread::remove_capability_from_bounding_set(capability);
    }
    if let Some(ids) = user.filter(|_| rustix::process::geteuid().is_root()) {
        let [user, group] = [ids.0, ids.1].map(|id| if id == 0 { NOBODY } else { id });
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        thread::set_keep_capabilities(true).map_err(wrap_error)?;
        let results = [
            thread::set_thread_groups(&[]),
            thread::set_thread_res_gid(group, group, group),
            thread::set_thread_res_uid(user, user, user),
        ];
        // EINVAL means that the user namespace does not map the id.
        let is_impossible = |result: &Result<(), Errno>| matches!(result, Err(Errno::PERM | Errno::INVAL));
        results.into_iter().filter(|result| !is_impossible(result)).collect::<Result<(), _>>().map_err(wrap_error)?;
    }
    set_capabilities(kept, kept).and_then(|()| thread::set_no_new_privs(true)).map_err(wrap_error)
}
