"""What differs between the guests."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Guest:
    arch: str  # Debian's name
    machine: str  # uname's name, which wheels carry
    triplet: str
    kernel_package: str
    qemu: str
    qemu_package: str
    qemu_options: tuple[str, ...]
    cpus: tuple[str, ...]  # the first is the default
    console: str
    test_prefix: str
    can_install: bool  # has a compiler, pip and wheels, to install the project offline

    @property
    def compiler(self) -> str:
        return f"{self.triplet}-gcc"


ARM64 = Guest(
    arch="arm64",
    machine="aarch64",
    triplet="aarch64-linux-gnu",
    kernel_package="linux-image-arm64",
    qemu="qemu-system-aarch64",
    qemu_package="qemu-system-arm",
    # Without -icount, QEMU's PMU has no instruction event.
    qemu_options=("-machine", "virt", "-icount", "shift=0,sleep=off"),
    cpus=("cortex-a57",),
    console="ttyAMA0",
    test_prefix="test_arm64_",
    can_install=True,
)

POWER = Guest(
    arch="ppc64el",
    machine="ppc64le",
    triplet="powerpc64le-linux-gnu",
    kernel_package="linux-image-powerpc64le",
    qemu="qemu-system-ppc64",
    qemu_package="qemu-system-ppc",
    # VOF skips the slow SLOF firmware. QEMU warns about each Spectre mitigation left on.
    qemu_options=(
        "-machine",
        "pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off",
    ),
    cpus=("power9", "power10"),
    console="hvc0",
    test_prefix="test_power_",
    can_install=False,
)

GUESTS = {guest.arch: guest for guest in (ARM64, POWER)}
