//! The inbox beside `status`, with 10,000 finished batches and a million lanes.

use crate::measure::time;
use crate::{ROUNDS, history, seconds};

pub fn inbox() {
    let fleet = history::fleet_with(10_000, 100);
    fleet.run("status").exits(0);
    println!(
        "  the first inbox of a leader: {} s",
        seconds(&[time(&fleet, "$LANEWAY inbox")])
    );
    println!("  items: {}", fleet.json("inbox")["total"]);

    for command in ["status", "inbox"] {
        let times =
            Vec::from_iter((0..ROUNDS).map(|_| time(&fleet, &format!("$LANEWAY {command}"))));
        println!("  {command}: {} s", seconds(&times));
    }
}
