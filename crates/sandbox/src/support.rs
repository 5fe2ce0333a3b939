//! Finds out which of the sandbox's kernel features this machine allows.

use std::path::Path;

use greenroom_protocol::sandbox::SandboxPolicy;
use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use crate::{mounts, namespace};

/// The versions of Landlock that added something which the sandbox uses, newest first.
const LANDLOCK_VERSIONS: [u8; 6] = [9, 6, 5, 3, 2, 1];

/// The kernel features that a sandbox can use here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Support {
    /// True if a process can get a mount namespace, and mount in it.
    pub namespace: bool,
    /// The version of Landlock's ABI to use, or 0 without Landlock.
    pub landlock: u8,
}

impl Support {
    /// Tries each feature on the calling process, which is of no further use afterwards.
    pub(crate) fn probe() -> Self {
        let landlock = landlock_version();
        // Ubuntu lets a process into a user namespace, and then refuses every mount.
        let namespace = namespace::enter(landlock > 0).is_ok()
            && mounts::bind(CWD, Path::new("/dev/null"), Path::new("/dev/null")).is_ok()
            && mounts::tmpfs(Path::new("/dev"), 0).is_ok();
        Self { namespace, landlock }
    }

    /// Returns why this machine cannot enforce the policy, if it cannot.
    pub(crate) fn lack(self, policy: &SandboxPolicy) -> Option<&'static str> {
        match (self.landlock, self.namespace, &policy.paths) {
            (0, false, _) => Some("this machine allows neither Landlock nor a mount namespace"),
            (0, true, Some(_)) => Some("`read` and `write` need Landlock, which this kernel lacks"),
            _ => None,
        }
    }

    /// Returns the version of Landlock's ABI to use.
    pub(crate) fn abi(self) -> ABI {
        ABI::from(i32::from(self.landlock))
    }

    /// Returns whether Landlock can keep signals inside the sandbox, which it does from Linux 6.12.
    pub(crate) fn scopes_signals(self) -> bool {
        self.abi() >= ABI::V6
    }
}

/// Returns the highest version whose features the kernel accepts in a ruleset.
fn landlock_version() -> u8 {
    let accepts = |version: &u8| {
        let abi = ABI::from(i32::from(*version));
        let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = ruleset.handle_access(AccessFs::from_all(abi));
        let scopes = Scope::from_all(abi);
        let ruleset =
            if scopes.is_empty() { ruleset } else { ruleset.and_then(|it| it.scope(scopes)) };
        ruleset.and_then(Ruleset::create).is_ok()
    };
    LANDLOCK_VERSIONS.into_iter().find(accepts).unwrap_or(0)
}
