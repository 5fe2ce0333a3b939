//! Tests that a server is kept from the gateway's process and from other servers'.

use super::*;

#[test]
fn a_server_cannot_read_or_signal_the_gateway_its_launcher_or_another_server() {
    each(Machine::all(), |machine| {
        let mut setup = Setup::new(machine);
        setup.launch(&json!({"mcpServers": {"fx": setup.entry(), "other": setup.entry()}}));
        let (gateway, other) = (setup.gateway.pid(), setup.gateway.server_pid("other"));
        let launcher = setup.run("cut -d' ' -f4 /proc/$PPID/stat").unwrap();
        for pid in [gateway.to_string(), other.to_string(), launcher] {
            setup.assert_cannot(&format!("cat /proc/{pid}/environ"));
            setup.assert_cannot(&format!(": < /proc/{pid}/mem"));
            setup.assert_cannot(&format!("readlink --verbose /proc/{pid}/fd/0"));
            setup.assert_cannot(&format!("kill -CONT {pid}"));
            setup.assert_cannot(&format!("prlimit --pid {pid} --core=0"));
        }
        let thread =
            fs::read_dir(format!("/proc/{gateway}/task")).unwrap().last().unwrap().unwrap();
        setup.assert_cannot(&format!("kill -CONT {}", thread.file_name().display()));
    });
}

#[test]
fn a_server_can_read_and_signal_its_own_processes() {
    each(Machine::all(), |machine| {
        let setup = Setup::ready(machine, json!({}));
        setup.assert_can("cat /proc/$PPID/environ && kill -CONT $PPID && ulimit -c 0");
        setup.assert_can("set -m; sleep 600 & kill -- -$!");
    });
}
