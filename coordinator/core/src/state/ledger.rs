//! What has been spent, by day. An open reservation belongs to no day, which is how it carries into
//! the next.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use laneway_model::ids::BatchId;
use laneway_model::time::{Boot, Day, Now, Wall};
use laneway_proto::Cost;

use crate::codec::keys::{self, DailyScope, Key};
use crate::effects::{Effects, Write};
use crate::state::{Scope, Scoped, State};

const CLOCK_SKEW: Duration = Duration::from_secs(600);

pub struct Ledger {
    days: BTreeMap<Day, Scoped<Cost>>,
    today: Day,
    /// When today ends.
    ends: Wall,
    /// The same moment on the clock that never jumps. It is `None` while the date is not known.
    ends_by_boot_clock: Option<Boot>,
    /// Later days that already had spending when today began. A clock that was ahead booked that
    /// money, so it counts as spent today.
    booked_ahead: Vec<Day>,
}

/// Whose money an attempt or a sandbox spends.
#[derive(Clone, Copy)]
pub struct Spender<'a> {
    pub owner: &'a str,
    /// As [`crate::state::Batch::series`] gives it. It is empty in a lease from before format 5.
    pub series: &'a str,
    pub account: Option<&'a str>,
}

impl<'a> Spender<'a> {
    /// The scopes that count this money by the day, the narrowest first.
    pub fn daily_scopes(self) -> impl Iterator<Item = DailyScope<'a>> + Clone {
        [
            laneway_model::if_set(self.series).map(DailyScope::Series),
            Some(DailyScope::Owner(self.owner)),
            self.account.map(DailyScope::Account),
            Some(DailyScope::Fleet),
        ]
        .into_iter()
        .flatten()
    }

    /// Every scope that counts this money when it is spent in this batch, the narrowest first.
    pub fn scopes(self, batch: BatchId) -> impl Iterator<Item = Scope<'a>> + Clone {
        std::iter::once(Scope::Batch(batch)).chain(self.daily_scopes().map(Scope::from))
    }
}

pub fn day_of(zone: &TimeZone, at: Wall) -> Day {
    let date = zone.to_datetime(at.timestamp());
    Day(
        (i32::from(date.year()) * 10_000 + i32::from(date.month()) * 100 + i32::from(date.day()))
            .max(0) as u32,
    )
}

impl Ledger {
    pub(super) fn new(days: BTreeMap<Day, Scoped<Cost>>) -> Self {
        Self {
            days,
            today: Day::default(),
            ends: Wall::default(),
            ends_by_boot_clock: None,
            booked_ahead: Vec::new(),
        }
    }

    pub fn days(&self) -> &BTreeMap<Day, Scoped<Cost>> {
        &self.days
    }

    pub fn today(&self) -> Day {
        self.today
    }

    pub fn end_of_today(&self) -> Wall {
        self.ends
    }

    pub fn spent_today(&self, scope: Scope<'_>) -> Cost {
        let days = self
            .booked_ahead
            .iter()
            .chain([&self.today])
            .filter_map(|day| self.days.get(day));
        days.fold(Cost::default(), |sum, day| sum + day.get(scope))
    }

    /// Makes the next turn read the date afresh, as after a change of the time zone.
    pub(super) fn forget_the_date(&mut self) {
        self.ends_by_boot_clock = None;
    }

    /// True if it is another day than at the last call, or if the day now ends at another time.
    fn turn(&mut self, zone: &TimeZone, now: Now) -> bool {
        if let Some(left) = self.ends_by_boot_clock.map(|ends| ends - now.boot) {
            let expected = now.wall + left;
            if !left.is_zero() && (expected - self.ends).max(self.ends - expected) > CLOCK_SKEW {
                // The clock has jumped. The day lasts as long as it would have, so that no cap is
                // renewed.
                self.ends = expected;
                return true;
            }
            if now.wall < self.ends && self.ends - expected <= CLOCK_SKEW {
                return false;
            }
        }

        // A day that an earlier leader has begun does not end again because this leader's clock is
        // behind.
        let has_begun = self.days.contains_key(&day_of(zone, now.wall + CLOCK_SKEW));
        let at = if has_begun {
            now.wall + CLOCK_SKEW
        } else {
            now.wall
        };
        let midnight = at
            .timestamp()
            .to_zoned_datetime(zone.clone())
            .tomorrow()
            .and_then(|day| day.start_of_day());
        self.ends = midnight.map_or(Wall::NEVER, |midnight| {
            Wall(midnight.timestamp().as_microsecond())
        });
        self.today = day_of(zone, at);

        let is_first_reading = self
            .ends_by_boot_clock
            .replace(now.boot + (self.ends - now.wall))
            .is_none();
        self.booked_ahead.clear();
        if is_first_reading {
            self.booked_ahead
                .extend(self.days.keys().filter(|day| **day > self.today));
        }
        true
    }
}

impl State {
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn turn_the_day(&mut self, now: Now) {
        if self.ledger.turn(self.fleet.zone(), now) {
            self.scheduling.request_pass();
        }
    }

    /// Stores that today has begun. This comes before money is reserved against today's caps.
    pub(crate) fn begin_today(&mut self, out: &mut Effects) {
        let today = self.ledger.today;
        self.ledger.days.entry(today).or_insert_with(|| {
            out.put(Key::Ledger(today, DailyScope::Fleet), &Cost::default());
            Scoped::default()
        });
    }

    /// Replaces one figure for what something has cost by another, in that day's books.
    pub(crate) fn book(
        &mut self,
        day: Day,
        spender: Spender<'_>,
        old: Cost,
        new: Cost,
        out: &mut Effects,
    ) {
        self.scheduling.request_pass();
        if old == new {
            return;
        }
        let books = self.ledger.days.entry(day).or_default();
        for scope in spender.daily_scopes() {
            let total = books.get(scope.into()) + new - old;
            books.set(scope.into(), total);
            out.put(Key::Ledger(day, scope), &total);
        }
    }

    pub(crate) fn remove_day(&mut self, day: Day, out: &mut Effects) {
        self.ledger.days.remove(&day);
        out.write(Write::DeletePrefix(keys::ledger_prefix(day)));
    }
}
