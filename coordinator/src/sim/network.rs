//! Workers' streams. Like TCP, a stream keeps its order, and loses a message only along with all
//! that follow it.

use laneway_proto::{from_worker, to_worker};

use super::world::{Event, LEASE_TTL, MS, World};
use super::{coordinator, worker};

#[derive(Clone, Copy)]
pub enum Toward {
    Coordinator,
    Worker,
}

pub struct Stream {
    /// Each end, with its generation.
    pub worker: (usize, u64),
    pub coordinator: (usize, u64),
    /// For each direction, when its last message arrives. `None` once it carries nothing more.
    pub last_arrival: [Option<u64>; 2],
}

impl World {
    pub fn send_up(&mut self, stream: usize, message: Option<from_worker::Message>) {
        let (node, generation) = self.streams[stream].coordinator;
        for delay in self.deliveries(stream, Toward::Coordinator) {
            self.after(
                delay,
                Event::Coordinator(
                    node,
                    generation,
                    coordinator::Event::Stream(stream, message.clone()),
                ),
            );
        }
    }

    /// `None` closes the stream.
    pub fn send_down(&mut self, stream: usize, message: Option<to_worker::Message>) {
        let (node, generation) = self.streams[stream].worker;
        for delay in self.deliveries(stream, Toward::Worker) {
            self.after(
                delay,
                Event::Worker(
                    node,
                    generation,
                    worker::Event::Stream(stream, message.clone()),
                ),
            );
        }
    }

    /// The delays after which a message arrives: none if it is lost, two if it is repeated.
    fn deliveries(&mut self, stream: usize, toward: Toward) -> impl Iterator<Item = u64> + use<> {
        let lost = self.workers[self.streams[stream].worker.0].cut
            || self.chance(self.weather.lost_message);
        let slowest = if self.chance(self.weather.slow_message) {
            2 * LEASE_TTL
        } else {
            3 * MS
        };
        let (arrival, repeated) = (
            self.time + self.rng.u64(50..slowest),
            self.chance(self.weather.repeated_message),
        );
        let last = &mut self.streams[stream].last_arrival[toward as usize];
        *last = last.filter(|_| !lost).map(|last| last.max(arrival));
        let delay = last.map(|arrival| arrival - self.time);
        delay.into_iter().chain(delay.filter(|_| repeated))
    }
}
