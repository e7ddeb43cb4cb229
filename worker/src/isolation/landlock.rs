//! Enforces a sandbox as a Landlock ruleset. Landlock can only allow, so a folder that holds a
//! hidden path is allowed entry by entry.

use std::path::Path;

use anyhow::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::rules::{Access, View};
use super::seccomp;

/// The first version of Landlock lets no file move from one folder to another, so it is of no use.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V9;
/// The devices that a lane may use. Terminals and shared memory are among them, since test suites
/// use both.
const DEVICES: [&str; 9] = [
    "null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm",
];

/// Returns the newest version of Landlock that the kernel has, up to `most`.
pub fn version(most: u8) -> Option<u8> {
    let has = |version: &u8| {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let abi = ABI::from(i32::from(*version));
        let handled = strict.handle_access(AccessFs::from_all(abi));
        let scoped = if abi >= ABI::V6 {
            handled.and_then(|it| it.scope(Scope::from_all(abi)))
        } else {
            handled
        };
        scoped.and_then(Ruleset::create).is_ok()
    };
    // The other versions add nothing that is used here.
    [NEWEST, ABI::V6, ABI::V5, ABI::V3, OLDEST]
        .map(|abi| abi as u8)
        .into_iter()
        .filter(|it| *it <= most)
        .find(has)
}

pub fn restrict(view: &View, home: &Path, version: u8) -> Result<()> {
    let abi = ABI::from(i32::from(version));
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::from_all(abi))?;
    }

    let mut allowed = Allowed {
        ruleset: ruleset.create()?,
        abi,
        view,
    };

    let read = AccessFs::from_read(abi);
    let all = AccessFs::from_all(abi);
    allowed.around_hidden("/".as_ref(), read)?;
    for (path, access) in &view.paths {
        match access {
            Access::Hidden => {}
            Access::Exposed if path.starts_with("/dev") => allowed.whole(path, all)?,
            Access::Exposed => allowed.around_hidden(path, read | (all & AccessFs::ResolveUnix))?,
            Access::Read | Access::ReadOnly => allowed.around_hidden(path, read)?,
            Access::Write => allowed.around_hidden(path, all)?,
        }
    }

    allowed.whole(home, all)?;
    for device in DEVICES {
        allowed.whole(
            &Path::new("/dev").join(device),
            all & !AccessFs::ResolveUnix,
        )?;
    }

    allowed.ruleset.restrict_self()?;

    // A worker that is root would pass its powers on.
    let none = CapabilitySet::empty();
    set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )
    .context("cannot drop capabilities")?;
    if abi < NEWEST {
        seccomp::make_up_for(abi).context("cannot set a seccomp filter")?;
    }
    Ok(())
}

/// Blocks abstract sockets. They belong to the network, which bubblewrap shares. An older kernel
/// leaves them open.
pub fn shut_out_abstract_sockets() -> Result<()> {
    if version(ABI::V6 as u8) == Some(ABI::V6 as u8) {
        Ruleset::default()
            .scope(Scope::AbstractUnixSocket)?
            .create()?
            .restrict_self()?;
    }
    Ok(())
}

struct Allowed<'a> {
    ruleset: RulesetCreated,
    abi: ABI,
    view: &'a View,
}

impl Allowed<'_> {
    fn whole(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        let Ok(opened) = PathFd::new(path) else {
            return Ok(());
        };
        let access = if path.is_dir() {
            access
        } else {
            access & AccessFs::from_file(self.abi)
        };
        (&mut self.ruleset).add_rule(PathBeneath::new(opened, access))?;
        Ok(())
    }

    fn around_hidden(&mut self, path: &Path, access: BitFlags<AccessFs>) -> Result<()> {
        let hidden: Vec<&Path> = self
            .view
            .hidden()
            .filter(|hidden| hidden.starts_with(path))
            .collect();
        if hidden.is_empty() && path != Path::new("/") {
            return self.whole(path, access);
        }

        // The right to list a folder holds for all below it.
        if !hidden.iter().any(|hidden| hidden.is_dir()) {
            self.whole(path, AccessFs::ReadDir.into())?;
        }

        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_a_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            // `/dev` is not allowed as a whole, since the disks are among the devices.
            if !is_a_link
                && self.view.paths.get(&path) != Some(&Access::Hidden)
                && path != Path::new("/dev")
            {
                self.around_hidden(&path, access)?;
            }
        }
        Ok(())
    }
}
