# What build and enter need of this machine. A message names what is missing.

refuse() {
    echo "error: DirectML cannot run under Wine here: $1" >&2
    exit 2
}

require_tool() {
    command -v "$1" > /dev/null || refuse "$1 is not on the PATH. $2"
}

require_namespaces() {
    [ "$(uname -sm)" = "Linux x86_64" ] || refuse "it needs Linux on x86-64, and this is $(uname -sm)."
    [ "$(id -u)" = 0 ] || refuse "it needs root, for chroot and unshare. Run it with sudo."
    require_tool unshare "It is in the package util-linux."
    require_tool setpriv "It is in the package util-linux."
    require_tool chroot "It is in the package coreutils."
    require_tool python3 "It switches the loopback interface on."
    unshare --mount --net --uts --pid --fork true 2> /dev/null ||
        refuse "unshare is not permitted, since root lacks CAP_SYS_ADMIN. Start a container with --privileged."
}
