//! Finds servers that are fetched with no exact version, so that any restart may bring new code.

use std::path::Path;

use greenroom_protocol::spec::{ServerSpec, Transport};

#[derive(Clone, Copy)]
enum Registry {
    Npm,
    Python,
    Images,
}

/// These words begin a command that fetches what it runs.
const RUNNERS: [(&[&str], Registry); 11] = [
    (&["npx"], Registry::Npm),
    (&["bunx"], Registry::Npm),
    (&["pnpx"], Registry::Npm),
    (&["npm", "exec"], Registry::Npm),
    (&["pnpm", "dlx"], Registry::Npm),
    (&["yarn", "dlx"], Registry::Npm),
    (&["uvx"], Registry::Python),
    (&["uv", "tool", "run"], Registry::Python),
    (&["pipx", "run"], Registry::Python),
    (&["docker", "run"], Registry::Images),
    (&["podman", "run"], Registry::Images),
];

/// These options of the runners take no value. Any other is taken to have one.
const SWITCHES: &str = "-- -y --yes -q --quiet --silent -i -t -it -ti --interactive --tty --rm --init \
    --read-only --privileged --bun --isolated --refresh --offline --no-cache --prefer-online \
    --prefer-offline --native-tls --ignore-scripts";

/// Returns a warning if the server's command fetches a package with no exact version.
pub fn unpinned(spec: &ServerSpec) -> Option<String> {
    let Transport::Stdio(command) = &spec.transport else { return None };
    let program = Path::new(&command.program).file_name()?.to_str()?;
    let words: Vec<_> =
        [program].into_iter().chain(command.args.iter().map(String::as_str)).collect();
    let (args, registry) = (RUNNERS.iter())
        .find_map(|(runner, registry)| Some((words.strip_prefix(*runner)?, *registry)))?;
    let package = registry.package(args)?;
    // Paths and URLs have no version of this kind, and a URL may hold a secret.
    let is_plain = !package.starts_with(['.', '/']) && !package.contains("://");
    if !is_plain || spec.secrets.iter().any(|secret| package.contains(secret)) {
        return None;
    }
    let example = registry.pin(package)?;
    Some(format!("{package} is not pinned, so a restart may run new code; write {example}"))
}

impl Registry {
    fn package<'a>(self, args: &[&'a str]) -> Option<&'a str> {
        let naming: &[&str] = match self {
            Self::Npm => &["-p", "--package"],
            Self::Python => &["--from", "--spec"],
            Self::Images => &[],
        };
        let mut args = args.iter().copied();
        while let Some(arg) = args.next() {
            if !arg.starts_with('-') {
                return Some(arg);
            }
            if !SWITCHES.split(' ').any(|switch| switch == arg) {
                let (option, value) = arg.split_once('=').or_else(|| Some((arg, args.next()?)))?;
                if naming.contains(&option) {
                    return Some(value);
                }
            }
        }
        None
    }

    /// Returns how to pin the package, or None if it is pinned.
    fn pin(self, package: &str) -> Option<String> {
        let is_exact = |version: &str, parts| {
            let numbered = |part: &&str| part.starts_with(|c: char| c.is_ascii_digit());
            version.split('.').take_while(numbered).count() >= parts && !version.contains('*')
        };
        match self {
            Self::Npm => {
                let split = package.rsplit_once('@').filter(|(name, _)| !name.is_empty());
                let (name, version) = split.unwrap_or((package, ""));
                (!is_exact(version, 3)).then(|| format!("{name}@VERSION"))
            }
            Self::Python => {
                let split = package.split_once("==").or(package.split_once('@'));
                let name = package.split(['=', '@', '<', '>', '~', '!']).next()?;
                let pinned = split.is_some_and(|(_, version)| is_exact(version, 1));
                (!pinned).then(|| format!("{name}==VERSION"))
            }
            Self::Images => {
                let name = package.strip_suffix(":latest").unwrap_or(package);
                let tagged = name.rsplit('/').next()?.contains(':');
                (!tagged).then(|| format!("{name}:TAG"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use greenroom_protocol::spec::Command;

    use super::*;

    #[test]
    fn only_an_exact_version_pins_a_package() {
        for (line, advice) in [
            ("npx -y @scope/server /srv", Some("@scope/server@VERSION")),
            ("/usr/bin/npx server@latest", Some("server@VERSION")),
            ("npx -y server@^1.2.3", Some("server@VERSION")),
            ("npx -y server@1.2.x", Some("server@VERSION")),
            ("npx --registry r -p server bin@1.2.3", Some("server@VERSION")),
            ("npx -y @scope/server@2026.1.14-rc.1 other", None),
            ("npx --package=server@1.2.3 bin", None),
            ("npx ./local", None),
            ("uvx --python 3.12 server>=1", Some("server==VERSION")),
            ("uvx --from server==1.2 bin", None),
            ("uvx server@1.2", None),
            ("uvx --from git+https://token@example.com/server bin", None),
            ("docker run -i --rm -e A -v a:b host:5000/image", Some("host:5000/image:TAG")),
            ("docker run -i image:latest", Some("image:TAG")),
            ("docker run -i image@sha256:00", None),
            ("node server.js", None),
        ] {
            let mut words = line.split(' ');
            let command = Command::new(words.next().expect("a program"), words);
            let warning = unpinned(&ServerSpec::new("fx", Transport::Stdio(command)));
            assert_eq!(warning.as_deref().and_then(|it| it.rsplit(' ').next()), advice, "{line}");
        }
    }
}
