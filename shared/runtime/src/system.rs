//! What the operating system supplies: the user's name, and random ids.

use laneway_model::ids::{check_id, to_id};

/// Returns the user who runs this process, in the form of an owner's name.
pub fn user_name() -> String {
    let uid = rustix::process::getuid().as_raw().to_string();
    let listed = || {
        let users = std::fs::read_to_string("/etc/passwd").ok()?;
        let line = users
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&uid))?;
        line.split(':').next().map(String::from)
    };
    let name = ["USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
        .or_else(listed);
    name.map(|name| to_id(&name))
        .filter(|name| check_id(name).is_ok())
        .unwrap_or_else(|| format!("user-{uid}"))
}

pub fn random_number() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}

/// Returns 32 random hex digits.
pub fn random_uid() -> String {
    format!("{:016x}{:016x}", random_number(), random_number())
}
