//! A real PostgreSQL server on loopback, with a password, one table, and TLS on a self-signed
//! certificate.

use std::net::TcpStream;

use super::process::Process;
use super::site::Site;
use super::{free_address, until};

pub const PASSWORD: &str = "the-database-password";

pub struct Postgres {
    pub url: String,
    server: Process,
    site: Site,
}

impl Postgres {
    pub fn start() -> Self {
        let (site, address) = (Site::with("password", PASSWORD), free_address());
        // It refuses to run as root.
        let user = "unshare --user --map-user=1000 --map-group=1000";
        site.shell(&format!("{user} initdb -D data -U app -A scram-sha-256 --pwfile password --no-sync && echo 'host all all 127.0.0.0/8 scram-sha-256' >> data/pg_hba.conf")).exits(0);
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        site.write("data/server.crt", made.cert.pem());
        site.write("data/server.key", made.signing_key.serialize_pem());
        site.shell("chmod 600 data/server.key").exits(0);
        let serve = format!(
            "exec {user} postgres -D data -F -l -k '' -h {} -p {}",
            address.ip(),
            address.port()
        );
        let server = Process::start(site.program("sh").args(["-c", &serve]));
        server.until_it_says("ready to accept connections");
        until("PostgreSQL listens", || TcpStream::connect(address).is_ok());
        let this = Self {
            url: format!("postgres://app:{PASSWORD}@{address}/postgres"),
            server,
            site,
        };
        this.query(
            "CREATE TABLE refunds AS SELECT n AS id, n * 10 AS cents FROM generate_series(1, 5) n",
        );
        this
    }

    pub fn query(&self, sql: &str) -> String {
        Process::start(self.site.program("psql").args(["-XAtc", sql, &self.url]))
            .finish()
            .exits(0)
            .stdout
            .trim()
            .into()
    }
}

impl Drop for Postgres {
    /// On this signal it frees its shared memory.
    fn drop(&mut self) {
        self.server.signal(rustix::process::Signal::INT);
        self.server.finish();
    }
}
