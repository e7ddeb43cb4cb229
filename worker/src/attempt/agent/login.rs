//! Lets an isolated agent use the user's login. The agent's own folder has links to the login file
//! and the settings, so the rest of the user's folder, with all the user's conversations, stays
//! hidden.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use laneway_runtime::clock;

use crate::agents::Agent;
use crate::attempt_dir::open_within;
use crate::isolation::{Access, Sandbox};

const LOGIN_BYTES: u64 = 1 << 20;

pub struct LinkedLogin {
    agent: &'static Agent,
    users: PathBuf,
    own: PathBuf,
}

impl LinkedLogin {
    pub fn new(agent: &'static Agent, users: PathBuf, own: &Path) -> io::Result<Self> {
        for name in agent
            .settings
            .iter()
            .chain([&agent.login_file])
            .filter(|name| users.join(name).exists())
        {
            std::os::unix::fs::symlink(users.join(name), own.join(name))?;
        }
        Ok(Self {
            agent,
            users,
            own: own.into(),
        })
    }

    pub fn show(&self, sandbox: &mut Sandbox) {
        sandbox.add(
            Access::Read,
            self.agent.settings.iter().map(|name| self.users.join(name)),
        );
        sandbox.add(Access::Write, [self.users.join(self.agent.login_file)]);
    }

    /// Copies a refreshed login back to the user's file. An agent that refreshes its token may put
    /// a file in place of the link, and the old token is then spent. The user's file is written in
    /// place, since other sandboxes hold that very file.
    pub fn take_back(&self) -> io::Result<()> {
        let name = Path::new(self.agent.login_file);
        let mut stored = Vec::new();
        let Ok(file) = open_within(&self.own, name) else {
            return Ok(());
        };
        file.take(LOGIN_BYTES).read_to_end(&mut stored)?;
        let parsed = serde_json::from_slice(&stored).unwrap_or_default();
        if (self.agent.read_login)(&parsed, clock::wall()).is_none() {
            return Ok(());
        }

        let mut users = fs::File::options()
            .write(true)
            .open(self.users.join(name))?;
        users.write_all(&stored)?;
        users.set_len(stored.len() as u64)?;
        users.sync_data()?;
        let link = self.own.with_file_name("login-link");
        std::os::unix::fs::symlink(self.users.join(name), &link)?;
        fs::rename(link, self.own.join(name))
    }
}
