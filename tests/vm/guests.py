"""What differs between the guests."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tests.vm.x86_cpus import X86_CPUS

USUAL_KERNEL = "6.1"


@dataclass(frozen=True)
class Guest:
    arch: str  # Debian's name
    machine: str  # uname's name, which wheels carry
    triplet: str
    kernel_package: str
    qemu: str
    qemu_package: str  # "" if the rig builds the emulator
    qemu_options: tuple[str, ...]
    cpus: Mapping[str, str]  # QEMU's -cpu for each model; the first is the default
    console: str
    test_prefix: str
    can_install: bool  # has a compiler, pip and wheels, to install the project offline
    newer_kernels: Mapping[str, str] = field(default_factory=dict)  # packages, by version
    needs_newer_kernel: Mapping[str, str] = field(default_factory=dict)  # versions, by CPU model
    kernel_options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "x86_64" if self.arch == "amd64" else self.arch

    @property
    def kernels(self) -> dict[str, str]:
        return {USUAL_KERNEL: self.kernel_package, **self.newer_kernels}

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
    cpus={"cortex-a57": "cortex-a57"},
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
    cpus={"power9": "power9", "power10": "power10"},
    console="hvc0",
    test_prefix="test_power_",
    can_install=False,
)

X86 = Guest(
    arch="amd64",
    machine="x86_64",
    triplet="x86_64-linux-gnu",
    kernel_package="linux-image-amd64",
    qemu="qemu-system-x86_64",
    qemu_package="",
    # The PMU model counts by -icount's instructions.
    qemu_options=("-machine", "pc", "-icount", "shift=0,sleep=off"),
    cpus=X86_CPUS,
    console="ttyS0",
    test_prefix="test_x86_",
    can_install=False,
    newer_kernels={"6.12": "linux-image-6.12-amd64"},
    needs_newer_kernel={"zen5": "6.12"},
    kernel_options=("tsc=reliable", "no_timer_check"),
)

GUESTS = {guest.name: guest for guest in (X86, ARM64, POWER)}
