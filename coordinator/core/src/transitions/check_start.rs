//! Answers an attempt whose work has failed `verify`, and that wants to know whether its start
//! commit fails too. The fleet finds that out only once.

use laneway_proto::{Health, StartCheck, StartCheckRequest};

use crate::state::{StartCheckState, State, check_hash};

pub fn check_start(state: &mut State, request: &StartCheckRequest) -> StartCheck {
    let Some(lease) = state.lease_of(request.attempt.as_ref()) else {
        return StartCheck::default();
    };
    let fence = lease.fence;
    let key = blake3::Hasher::new()
        .update(check_hash(&state.batch(lease.batch).plan().spec(lease.lane)).as_bytes())
        .update(format!("{} {}", lease.owner, request.commit).as_bytes())
        .finalize();

    let found = request.found.map(|_| request.found());
    let check = match (found, state.start_checks_mut().take(key)) {
        // The attempt could not tell, so the next to ask makes the check.
        (Some(Health::Unknown), _) => return StartCheck::default(),
        (Some(health), _) | (None, Some(StartCheckState::Found(health))) => {
            StartCheckState::Found(health)
        }
        (None, Some(StartCheckState::Running(other))) if state.leases().contains(other) => {
            StartCheckState::Running(other)
        }
        (None, Some(StartCheckState::Running(_)) | None) => StartCheckState::Running(fence),
    };
    state.start_checks_mut().put(key, check);

    match check {
        StartCheckState::Found(health) => StartCheck {
            health: health.into(),
            is_yours: false,
        },
        StartCheckState::Running(maker) => StartCheck {
            is_yours: maker == fence,
            ..StartCheck::default()
        },
    }
}
