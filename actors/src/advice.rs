//! Suggests the operator's next step for each usual way in which a server fails.

use greenroom_net::CallError;
use greenroom_protocol::spec::{ServerSpec, Slot, Transport};

use crate::upstream::StartError;

/// The advice for a server that ended by itself.
pub const DIED: &str =
    "It is started again by itself. If this keeps happening, its log may say why.";
/// The advice for a server that needs a login.
pub const LOG_IN: &str = "Run `greenroom login` with its name, and open the link.";
/// The advice for a server whose list could not be read.
pub const LIST_FAILED: &str = "The list is tried again by itself. A slow or large one needs a higher `timeouts.list` or `sizes.list`.";

const DENIED: &str = "Its sandbox may have refused that. `greenroom status` with its name lists the folders where it \
    cannot create files: move the gateway's files out of the one that it needs, or give it a `cwd` of its own. \
    A narrowed server needs the path in `sandbox.read` or `sandbox.write`. Podman, snaps and sudo need `sandbox: false`.";

/// Returns the command that attaches a server to this slot.
pub fn for_empty_slot(name: &str, slot: &Slot) -> String {
    let (name, user) = (name.replace('\'', r"'\''"), &slot.user);
    format!(
        "Where the server is, run `greenroom attach --name '{name}' -- COMMAND`, \
         with this gateway's URL in GREENROOM_URL and the key of {user} in GREENROOM_KEY."
    )
}

/// Returns true if the end of a server's stderr shows that it was refused a file or a system call.
fn was_denied(stderr: &[String]) -> bool {
    const SIGNS: [&str; 8] = [
        "erofs",
        "ebusy",
        "resource busy",
        "eacces",
        "eperm",
        "read-only file",
        "permission denied",
        "not permitted",
    ];
    stderr.iter().any(|line| SIGNS.iter().any(|sign| line.to_lowercase().contains(sign)))
}

/// Returns the advice for a server that failed to start with this error.
pub fn for_start(error: &StartError, spec: &ServerSpec) -> &'static str {
    let is_sandboxed = matches!(&spec.transport, Transport::Stdio(it) if it.sandbox.is_some());
    let cause = match (error, &spec.transport) {
        (_, Transport::Invalid(_)) => {
            return "Put its entry right, or set the variable in `envFile`. It starts when that file is saved.";
        }
        (_, Transport::Tunnel(_)) => {
            return "The output of `greenroom attach` says why. A slow start needs a higher `timeouts.start`.";
        }
        (StartError::NoSandbox(_), _) => {
            return "Run the gateway where the kernel offers Landlock or user namespaces. If you trust this \
                    server with the gateway's keys, give it `sandbox: false`.";
        }
        (StartError::Failed { stderr, .. }, _) if is_sandboxed && was_denied(stderr) => {
            return DENIED;
        }
        (StartError::Unrunnable(_), _) => {
            return "Install the command or give its full path, check `cwd`, then restart the server. \
                    The gateway's PATH may be shorter than your shell's.";
        }
        (StartError::TimedOut | StartError::Moved, Transport::Stdio(_)) => {
            return "Run its command by hand, and see whether it waits for something. \
                    If it is only slow, as a first download is, raise `timeouts.start`.";
        }
        (StartError::TimedOut | StartError::Moved, Transport::Http(_)) => {
            return "Check that `url` is its MCP endpoint and that `type` is its transport, or raise `timeouts.start`.";
        }
        (StartError::Failed { .. }, Transport::Stdio(_)) => {
            return "Its last lines of stderr usually say why. Put its `args` or `env` right, then restart it.";
        }
        (StartError::Failed { cause, .. }, Transport::Http(_)) => cause,
    };
    match cause {
        CallError::Unauthorized | CallError::NeedsScope => LOG_IN,
        CallError::Status(401 | 403) => {
            "It refuses the credentials. Put a valid token in its `headers`, or give it an `oauth` block."
        }
        CallError::Status(429) => "It is limiting requests. The gateway keeps trying.",
        CallError::Status(500..) => "The fault is on its side. The gateway keeps trying.",
        CallError::Status(300..=399) => "It redirects elsewhere. Put the final address in `url`.",
        CallError::Status(_) | CallError::InvalidResponse(_) => {
            "Check the path in `url`, and leave out `type` and `protocol` so that the transport is found by trying."
        }
        CallError::Unreachable(_) => {
            "Check that it is running, that `url` is right, and for a private certificate, `caFile`."
        }
        _ => {
            "Check the server's own log, and that `url` has the right scheme. The gateway keeps trying."
        }
    }
}
