//! Sits between a coordinator and its provider, records what is asked, and can spoil the next
//! `create`.
//!
//! It is steered by files in the site, so that a `command` provider's script can do the same. `tap`
//! says how: `late` holds the request, `unheard` holds the answer, and `lost` drops the answer.
//! `tapped` appears when that has happened, and removing it lets go.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Around the script that is its first argument. It outlives a coordinator that is killed.
pub const SCRIPT: &str = r#"
how=$(cat $SITE/tap 2>/dev/null && rm $SITE/tap || true)
hold() { touch $SITE/tapped; while [ -e $SITE/tapped ]; do sleep 0.05; done; }
start=$(tee -a $SITE/traffic)
[ "$how" != late ] || hold
printf '%s\n' "$start" | "$1" create
[ "$how" != unheard ] || hold
[ "$how" != lost ] || { touch $SITE/tapped; exit 1; }
"#;

fn hold(site: &Path) {
    std::fs::write(site.join("tapped"), "").unwrap();
    while site.join("tapped").exists() {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// `target` is an http URL or a socket's path, and `create` is how that request begins. Gives the
/// tap's URL.
pub fn to(target: &str, create: &'static str, site: &Path) -> String {
    let (listener, target, site) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        target.to_owned(),
        site.to_owned(),
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = match target.strip_prefix("http://") {
                Some(address) => TcpStream::connect(address).map(OwnedFd::from),
                None => UnixStream::connect(&target).map(OwnedFd::from),
            };
            let site = site.clone();
            far.into_iter()
                .for_each(|far| relay(near.try_clone().unwrap(), far.into(), create, site.clone()));
        }
    });
    url
}

/// A caller that dies does not take its request back.
fn relay(mut near: TcpStream, mut far: std::fs::File, create: &'static str, site: PathBuf) {
    let how = Arc::new(Mutex::new(String::new()));
    let (mut back, mut answers, told, folder) = (
        near.try_clone().unwrap(),
        far.try_clone().unwrap(),
        how.clone(),
        site.clone(),
    );
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(size @ 1..) = near.read(&mut buffer) {
            let traffic = std::fs::File::options()
                .create(true)
                .append(true)
                .open(site.join("traffic"));
            traffic.into_iter().for_each(|mut traffic| {
                traffic
                    .write_all(String::from_utf8_lossy(&buffer[..size]).as_bytes())
                    .unwrap()
            });
            if buffer.starts_with(create.as_bytes())
                && std::fs::rename(site.join("tap"), site.join("tap-taken")).is_ok()
            {
                *how.lock().unwrap() = std::fs::read_to_string(site.join("tap-taken")).unwrap();
                if *how.lock().unwrap() == "late" {
                    hold(&site);
                }
            }
            _ = far.write_all(&buffer[..size]);
        }
    });
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(size @ 1..) = answers.read(&mut buffer) {
            let how = told.lock().unwrap().clone();
            match &*how {
                "unheard" => hold(&folder),
                "lost" => std::fs::write(folder.join("tapped"), "").unwrap(),
                _ if back.write_all(&buffer[..size]).is_ok() => continue,
                _ => {}
            }
            break;
        }
        _ = back.shutdown(Shutdown::Both);
    });
}
