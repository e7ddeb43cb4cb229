//! The levels of isolation, and which workers can meet each.

use laneway_proto::Offer;

/// The program's name among a worker's offers.
pub const BWRAP: &str = "bwrap";

/// What a lane asks of its worker, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    None,
    Any,
    Bwrap,
    /// Bubblewrap, with a network of the lane's own.
    Network,
}

impl Isolation {
    pub fn is_met_by(self, offers: &[Offer]) -> bool {
        let mut working = offers.iter().filter(|offer| offer.isolates);
        match self {
            Self::None => true,
            Self::Any => working.next().is_some(),
            Self::Bwrap => working.any(|offer| offer.program == BWRAP),
            Self::Network => working.any(|offer| offer.limits_the_network),
        }
    }
}
