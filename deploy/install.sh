#!/bin/sh
# Installs or upgrades Greenroom as a systemd service on Debian or Ubuntu.
# Running it again changes nothing, and restarts nothing, unless the binary or the unit is new.
#
#   sudo deploy/install.sh [BINARY]      (default: target/release/greenroom)
set -eu
kit=$(dirname "$0")
binary=${1:-$kit/../target/release/greenroom}
installed=/usr/local/bin/greenroom
unit=/etc/systemd/system/greenroom.service
# Outlives a run that is cut short, so that the next one still restarts the service.
restart_due=/run/greenroom-restart-due

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

# Copies by a rename, so that nothing ever runs half a file.
place() {
    mode=$1 source=$2 target=$3
    cmp -s "$source" "$target" && return
    install -D -m "$mode" "$source" "$target.new"
    case $target in "$installed" | "$unit") touch "$restart_due" ;; esac
    mv "$target.new" "$target"
    echo "Installed $target"
}

[ "$(id -u)" = 0 ] || fail "run this as root"
command -v systemctl >/dev/null || fail "this machine has no systemd"
[ -f "$binary" ] || fail "$binary does not exist; run 'cargo build --release', or name the binary"
binary=$(realpath "$binary")
"$binary" --version | grep -q '^greenroom ' || fail "$binary is not a Greenroom that runs on this machine"
if dpkg-query --status greenroom 2>/dev/null | grep -q '^Status: .* installed$'; then
    fail "the greenroom package is installed; upgrade it with apt, or remove it first"
fi

"$kit/setup"
place 0755 "$binary" "$installed"
place 0644 "$kit/greenroom.service" "$unit"
for page in "$kit"/../docs/*.md "$kit"/../docs/*/*.md; do
    [ ! -f "$page" ] || place 0644 "$page" "/usr/share/doc/greenroom/${page##*/docs/}"
done
systemctl --quiet enable greenroom

runuser -u greenroom -- "$installed" check --config /etc/greenroom/greenroom.yaml >/dev/null ||
    fail "the service was not started or restarted; correct the config and run this again"

service_path=$(sed -n 's/^Environment=PATH=//p' "$unit")
for runner in npx uvx; do
    (PATH=$service_path && command -v "$runner" >/dev/null) ||
        echo "Note: servers that need $runner cannot start, since it is not on the service's PATH"
done

if [ ! -d /run/systemd/system ]; then
    echo "systemd is not running, so Greenroom starts at the next boot"
    exit
fi
action=start
if [ -e "$restart_due" ]; then
    systemctl daemon-reload
    action=restart
fi
systemctl "$action" greenroom || fail "the service did not start; see 'journalctl -u greenroom'"
rm -f "$restart_due"
echo "Greenroom is running. Its config is /etc/greenroom/greenroom.yaml; try 'sudo greenroom status'"
