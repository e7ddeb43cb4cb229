//! Name lookups in a binary that has glibc linked in.
//!
//! glibc would load the modules in `/etc/nsswitch.conf`. Those are built for the machine's own
//! glibc, and can crash another.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
}

/// Makes glibc use only its built-in lookups. It must be called before any thread starts.
pub fn use_built_in_lookups() {
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both strings end in null, and no other thread is looking anything up.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
