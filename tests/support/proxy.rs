//! A TCP relay that a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct State {
    /// Connections numbered below this stay open and carry nothing.
    silent_below: AtomicUsize,
    accepted: AtomicUsize,
    open: Mutex<Vec<TcpStream>>,
    closed: AtomicBool,
    /// For the answers; 0 for no limit.
    bytes_a_second: AtomicUsize,
}

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for near in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.closed.load(SeqCst))
            {
                let number = state.accepted.fetch_add(1, SeqCst);
                let Ok(far) = TcpStream::connect(target) else {
                    continue;
                };
                for (from, to, is_the_answer) in [(&near, &far, false), (&far, &near, true)] {
                    to.set_nodelay(true).unwrap();
                    let ends = [from, to].map(|end| end.try_clone().unwrap());
                    let state = state.clone();
                    std::thread::spawn(move || {
                        let speed = || {
                            if is_the_answer {
                                state.bytes_a_second.load(SeqCst)
                            } else {
                                0
                            }
                        };
                        relay(&ends, || number < state.silent_below.load(SeqCst), speed);
                    });
                }
                state.open.lock().unwrap().extend([near, far]);
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Both ends of every connection see it close.
    pub fn reset(&self) {
        self.state
            .open
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|end| _ = end.shutdown(Shutdown::Both));
    }

    /// The connections that are open carry nothing more, and nobody is told. New ones work.
    pub fn swallow_open(&self) {
        self.state.silent_below.store(self.accepted(), SeqCst);
    }

    /// As [`Proxy::swallow_open`], for new connections too.
    pub fn cut(&self) {
        self.state.silent_below.store(usize::MAX, SeqCst);
    }

    pub fn slow_answers_to(&self, bytes_a_second: usize) {
        self.state.bytes_a_second.store(bytes_a_second, SeqCst);
    }

    pub fn mend(&self) {
        self.swallow_open();
        self.reset();
    }

    pub fn accepted(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }
}

fn relay([from, to]: &[TcpStream; 2], is_silent: impl Fn() -> bool, speed: impl Fn() -> usize) {
    let (mut from, mut to, mut buffer) = (from, to, vec![0; 1 << 16]);
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        if !is_silent() && to.write_all(&buffer[..size]).is_err() {
            break;
        }
        std::thread::sleep(Duration::from_millis(
            (size * 1000).checked_div(speed()).unwrap_or(0) as u64,
        ));
    }
    if !is_silent() {
        _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        _ = TcpStream::connect(self.address);
        self.reset();
    }
}
