//! A real etcd cluster on loopback.

use std::net::SocketAddr;
use std::process::Command;

use etcd_client::{Client, GetOptions};
use tempfile::TempDir;

use super::process::Process;
use super::{block_on, free_address};

pub struct Etcd {
    pub members: Vec<Process>,
    pub addresses: Vec<SocketAddr>,
    commands: Vec<Command>,
    scheme: &'static str,
    _data: TempDir,
}

impl Etcd {
    pub fn start(members: usize) -> Self {
        Self::start_with((0..members).map(|_| free_address()).collect(), "")
    }

    pub fn start_with(addresses: Vec<SocketAddr>, flags: &str) -> Self {
        let data = tempfile::Builder::new()
            .prefix("laneway-etcd-")
            .tempdir()
            .unwrap();
        let scheme = if flags.contains("--cert-file") {
            "https"
        } else {
            "http"
        };
        let peers: Vec<String> = addresses
            .iter()
            .map(|_| format!("http://{}", free_address()))
            .collect();
        let cluster: Vec<String> = peers
            .iter()
            .enumerate()
            .map(|(member, peer)| format!("m{member}={peer}"))
            .collect();
        let command = |(member, peer): (usize, &String)| {
            let client = format!("{scheme}://{}", addresses[member]);
            let mut command = Command::new("etcd");
            command
                .env_clear()
                .env("PATH", std::env::var_os("PATH").unwrap());
            command
                .args(["--name", &format!("m{member}"), "--data-dir"])
                .arg(data.path().join(member.to_string()));
            command.args([
                "--listen-client-urls",
                &client,
                "--advertise-client-urls",
                &client,
                "--initial-cluster",
                &cluster.join(","),
            ]);
            command
                .args([
                    "--listen-peer-urls",
                    peer,
                    "--initial-advertise-peer-urls",
                    peer,
                ])
                .args(flags.split_whitespace());
            command
        };
        let mut commands: Vec<Command> = peers.iter().enumerate().map(command).collect();
        let members: Vec<Process> = commands.iter_mut().map(Process::start).collect();
        members
            .iter()
            .for_each(|member| member.until_it_says("ready to serve client requests"));
        Self {
            members,
            addresses,
            commands,
            scheme,
            _data: data,
        }
    }

    pub fn urls(&self) -> String {
        self.addresses
            .iter()
            .map(|address| format!("{}://{address}", self.scheme))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn restart(&mut self, member: usize) {
        self.members[member].kill();
        self.members[member] = Process::start(&mut self.commands[member]);
    }

    pub fn call<T>(
        &self,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> T {
        block_on(async {
            call(
                &mut Client::connect([self.addresses[0].to_string()], None)
                    .await
                    .unwrap(),
            )
            .await
            .unwrap()
        })
    }

    /// The kinds of key under the default prefix, such as `lanes`.
    pub fn kinds(&self) -> Vec<String> {
        let found = self.call(async |etcd| {
            etcd.get(
                "/laneway/",
                Some(GetOptions::new().with_prefix().with_keys_only()),
            )
            .await
        });
        let mut kinds: Vec<String> = found
            .kvs()
            .iter()
            .map(|found| found.key_str().unwrap().split('/').nth(2).unwrap().into())
            .collect();
        kinds.dedup();
        kinds
    }
}
