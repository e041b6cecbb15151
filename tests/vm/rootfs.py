"""The recipe of a guest's root filesystem."""

import shutil
from pathlib import Path

from tests.vm import python
from tests.vm.debian import Archive
from tests.vm.guests import Guest
from tests.vm.host import RigError

OVERLAY = Path(__file__).with_name("overlay")

PACKAGES = [
    *("base-files", "base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep"),
    *("gzip", "libc-bin", "login", "mawk", "mount", "passwd", "procps", "sed", "tar", "util-linux"),
    *("dbus", "systemd", "systemd-sysv"),
    *("libpfm4", "libpython3-dev", "linux-perf", "python3"),
]
INSTALLER_PACKAGES = ["gcc", "libc6-dev", "python3-dev", "python3-pip", "python3-venv"]

# The whole tree is unpacked into memory at each boot, so size is time.
UNUSED = [
    *(f"./usr/share/{name}/*" for name in ("doc", "info", "locale", "man", "perl")),
    *(f"./usr/lib/*/{name}/*" for name in ("gconv", "perl", "perl-base")),
    *("libpython3*.a", "lib?san.*", "libhwasan.*", "lto1", "*lto-dump*", "*-dwp", "*ld.gold"),
]

# From here on: what the packages' scripts would have done, as far as the tests need it.
COPIES = {
    "etc/group": "usr/share/base-passwd/group.master",
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
    "etc/passwd": "usr/share/base-passwd/passwd.master",
    "etc/profile": "usr/share/base-files/profile",
}
LINKS = {
    "usr/bin/awk": "mawk",
    "usr/bin/cc": "gcc",
    "var/lock": "/run/lock",
    "var/run": "/run",
}
FOLDERS = ["mnt", "opt", "usr/local/bin", "usr/local/share", "var/mail"]
MASKED_UNITS = ["getty.target", "modprobe@.service", "systemd-firstboot.service", "timers.target"]
PAM_FILES = ["account", "auth", "password", "session", "session-noninteractive"]


def build(guest: Guest, archive: Archive, root: Path) -> None:
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    archive.unpack(PACKAGES + (INSTALLER_PACKAGES if guest.can_install else []), root, UNUSED)
    _configure(root)
    _add_python(guest, root)


def _configure(root: Path) -> None:
    shutil.copytree(OVERLAY, root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name in FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    for name, source in COPIES.items():
        shutil.copyfile(root / source, root / name)
    for name, target in LINKS.items():
        if (root / name).is_dir():
            (root / name).rmdir()
        (root / name).symlink_to(target)
    for unit in MASKED_UNITS:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    for name in PAM_FILES:
        kind = name.partition("-")[0]
        (root / f"etc/pam.d/common-{name}").write_text(f"{kind} required pam_unix.so\n")
    for name, mode in {".": 0o755, "init": 0o755, "tmp": 0o1777, "var/tmp": 0o1777}.items():
        (root / name).chmod(mode)


def _add_python(guest: Guest, root: Path) -> None:
    theirs = (root / "usr/bin/python3").readlink().name
    if theirs != python.NAME:
        raise RigError(f"run the rig with {theirs}: the guest cannot use {python.NAME}'s byte code")
    python.install_libraries(guest, root)
    if guest.can_install:
        python.download_wheels(guest, root / "usr/local/share/wheels")
    python.precompile(root, f"usr/lib/{python.NAME}", python.SITE)
    if guest.can_install:
        python.precompile(root, "usr/lib/python3")
