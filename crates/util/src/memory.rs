//! Finds how much memory the process may use.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// Returns the machine's memory in bytes, or the limit of the process's cgroup if that is less.
pub fn available() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let machine = rustix::system::sysinfo();
        let machine = (machine.totalram as usize).saturating_mul(machine.mem_unit as usize);
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).map_or(machine, |it| it.min(machine))
    });
    *BYTES
}

/// Returns the lowest limit of the process's cgroup and of those above it, in either version of cgroups.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<usize> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let names: &[&str] = match controllers {
            "" => &["memory.max", "memory.high"],
            "memory" => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let folders = Path::new(group).ancestors().map(|it| mount.join(controllers).join(it));
        let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_from_the_cgroup_up_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("system.slice/greenroom.service/memory.max", "max\n"),
            ("system.slice/greenroom.service/memory.high", "3000\n"),
            ("system.slice/memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let limit = |membership| cgroup_limit(mount.path(), membership);
        assert_eq!(limit("0::/system.slice/greenroom.service\n"), Some(2000));
        // A container sees its own cgroup at the root, under whatever name.
        assert_eq!(limit("5:cpu:/docker/1\n4:memory:/docker/1\n"), Some(1000));
        assert_eq!(limit("0::/\n"), None);
    }
}
