//! 5,000 lanes of `/bin/true` on 64 slots, with 5 ms added to each commit and without.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::measure::{ratios, whole};
use crate::support::alike;
use crate::support::etcd::Etcd;
use crate::support::fleet::Fleet;
use crate::support::site::Site;
use crate::{ROUNDS, seconds, spread};

const SLOW_SYNC: &str = "#include <sys/syscall.h>\n#include <unistd.h>
int fsync(int file) { usleep(5000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(5000); return syscall(SYS_fdatasync, file); }";

/// etcd makes its own system calls, so all that is sent to it is held back instead.
fn delayed(etcd: SocketAddr, delay: Duration) -> SocketAddr {
    let pass = |mut from: TcpStream, mut to: TcpStream, delay: Duration| {
        let ((queue, queued), mut buffer) = (
            std::sync::mpsc::channel::<(Instant, Vec<u8>)>(),
            vec![0; 1 << 16],
        );
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            queued.iter().try_for_each(|(due, bytes)| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            })
        });
        std::thread::spawn(move || {
            while let Ok(size @ 1..) = from.read(&mut buffer) {
                _ = queue.send((Instant::now() + delay, buffer[..size].into()));
            }
        });
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(etcd).unwrap();
            pass(near.try_clone().unwrap(), far.try_clone().unwrap(), delay);
            pass(far, near, Duration::ZERO);
        }
    });
    address
}

fn compare(store: &str, time: impl Fn(bool, usize) -> Duration) {
    let (quick, slow): (Vec<_>, Vec<_>) = (0..ROUNDS)
        .map(|round| (time(false, round), time(true, round)))
        .unzip();
    println!(
        "  {store}: {} s, and with 5 ms more {} s; rate kept {}",
        seconds(&quick),
        seconds(&slow),
        spread(ratios(&quick, &slow))
    );
}

pub fn slow_disk() {
    let site = Site::with(
        "b.yaml",
        &alike(5000, "run: [/bin/true], env: { LD_PRELOAD: '' }"),
    );
    site.write("slow.c", SLOW_SYNC);
    site.shell("cc -shared -fPIC -o slow.so slow.c").exits(0);
    compare("embedded", |is_slow, round| {
        let mut run = site.command(&format!(
            "run b.yaml --slots 64 --state-dir s{round}{is_slow}"
        ));
        run.envs(is_slow.then(|| ("LD_PRELOAD", site.path("slow.so"))));
        whole(run)
    });
    let etcd = Etcd::start(1);
    let fleets = [
        etcd.addresses[0],
        delayed(etcd.addresses[0], Duration::from_millis(5)),
    ]
    .map(|address| {
        let mut fleet = Fleet::on(
            Site::with("b.yaml", &site.read("b.yaml")),
            None,
            1,
            &format!("--etcd {address} --prefix /{}", address.port()),
        );
        fleet.add_worker("w", "--slots 64");
        fleet
    });
    compare("etcd", |is_slow, round| {
        whole(
            fleets[usize::from(is_slow)].command(&format!("submit b.yaml --wait --name b{round}")),
        )
    });
}
