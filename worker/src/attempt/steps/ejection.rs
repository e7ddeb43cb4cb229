//! Tells an agent why its change has come back from the merge queue or from the forge.

use laneway_proto::EjectionKind;

use super::Steps;
use crate::attempt::agent::{Feedback, Remedy};

impl Steps<'_> {
    /// It is `None` if the change needs no turn of its agent.
    pub(super) async fn feedback_on_ejection(&mut self) -> Option<Feedback> {
        self.conversation.as_ref()?;
        let workspace = self.workspace.as_ref()?;
        let ejection = workspace.ejection?;

        let conflict = workspace.tree.progress.conflict.as_ref();
        let files = conflict.map_or(&[][..], |conflict| &conflict.files);
        let landed = workspace.landed_meanwhile(files).await.unwrap_or_default();
        let clashes = match &*landed {
            "" => String::new(),
            commits => format!("\n\nThese have landed since you began, newest first:\n\n{commits}"),
        };

        let feedback = match (ejection.kind(), self.open_conflict()) {
            (EjectionKind::Stale | EjectionKind::Conflict, conflict) => conflict?.feedback(),
            (EjectionKind::Failed | EjectionKind::RedCheck, conflict) => Feedback {
                cause: match conflict {
                    Some(conflict) => {
                        format!("{}; besides, {}", ejection.cause, conflict.report.detail)
                    }
                    None => ejection.cause.clone(),
                },
                output: self.processes.environment.mask.text(&ejection.output),
                remedy: Remedy::Mend,
            },
        };

        let remark = format!("its change has come back: {}", ejection.cause);
        self.processes.remark(&remark).await;
        self.parts().1.set_done(false);

        Some(Feedback {
            output: feedback.output + &clashes,
            ..feedback
        })
    }
}
