//! The outcome of one check.

use serde::Serialize;

use crate::obstacle::Obstacle;
use crate::system::is_root;

/// From best to worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Usability {
    Ready,
    /// Takes a step that `nvfio sweep` does by itself, as root.
    Setup,
    Blocked,
}

impl Usability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Setup => "setup",
            Self::Blocked => "blocked",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Usability,
    pub found: String,
    pub remedy: Option<String>,
}

/// A check that has a name and awaits its outcome.
pub(super) struct Named(pub(super) &'static str);

impl Named {
    pub(super) fn ready(self, found: impl Into<String>) -> Check {
        Check { name: self.0, status: Usability::Ready, found: found.into(), remedy: None }
    }

    pub(super) fn setup(self, found: impl Into<String>, remedy: impl Into<String>) -> Check {
        Check { status: Usability::Setup, remedy: Some(remedy.into()), ..self.ready(found) }
    }

    /// In the driver's own words, which the engine would refuse with: a cause, and a line of remedy.
    pub(super) fn refused(self, error: &impl std::error::Error) -> Check {
        let error = error.to_string();
        let (found, remedy) = error.split_once(".\n").unwrap_or((&error, ""));
        self.blocked(found, remedy)
    }

    pub(super) fn blocked(self, found: impl Into<String>, remedy: impl Into<String>) -> Check {
        Check { status: Usability::Blocked, ..self.setup(found, remedy) }
    }
}

impl Check {
    /// What stands in the way of a sweep by this user.
    pub(super) fn obstacle(self) -> Option<Obstacle> {
        let stands =
            self.status == Usability::Blocked || self.status == Usability::Setup && !is_root();
        Some(Obstacle::new(self.found, self.remedy.filter(|_| stands)?))
    }
}
