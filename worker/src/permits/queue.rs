//! The queues in which an attempt can wait. Time in a queue counts toward no timeout.

#[derive(Clone, Copy)]
pub enum Queue {
    Active,
    Heavy,
    Login,
    StartCheck,
    Budget,
}

impl Queue {
    /// Returns the phase under which a report books the wait.
    pub fn phase(self) -> &'static str {
        match self {
            Self::Active => "active_wait",
            Self::Heavy => "heavy_wait",
            Self::Login => "login_wait",
            Self::StartCheck => "start_check_wait",
            Self::Budget => "budget_wait",
        }
    }

    /// Returns the words that follow "waits for".
    pub fn awaited(self) -> &'static str {
        match self {
            Self::Active => "an --active permit",
            Self::Heavy => "a --heavy permit",
            Self::Login => "another lane to refresh the login",
            Self::StartCheck => "another lane to verify the commit that it started from",
            Self::Budget => "money",
        }
    }
}
