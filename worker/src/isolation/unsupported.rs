//! `laneway confine` on a system that has no mechanism for it.

pub fn main(_: &[std::ffi::OsString]) -> std::process::ExitCode {
    eprintln!("laneway: isolation needs Linux");
    std::process::ExitCode::FAILURE
}
