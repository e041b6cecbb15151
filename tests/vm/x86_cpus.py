"""The x86 guest's CPU models, as QEMU's -cpu takes them. tests/vm/x86/pmu.c reads the x-pmu-*."""

_BASE = "qemu64,-hypervisor,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdtscp"


def _intel(model: int, stepping: int, version: int, general: int, fixed: int) -> str:
    return (
        f"{_BASE},vendor=GenuineIntel,family=6,model={model},stepping={stepping},level=0x1b,"
        f"x-pmu-version={version},x-pmu-counters={general},x-pmu-fixed={fixed}"
    )


def _amd(family: int, model: int, version: int) -> str:
    return (
        f"{_BASE},vendor=AuthenticAMD,family={family},model={model},stepping=0,xlevel=0x80000022,"
        f"x-pmu-version={version},x-pmu-counters=6"
    )


X86_CPUS = {
    "sapphirerapids": _intel(0x8F, 8, 5, 8, 4),
    "haswell": _intel(0x3C, 3, 3, 4, 3),
    "skylake": _intel(0x5E, 3, 4, 4, 3),
    "cascadelake": _intel(0x55, 7, 4, 4, 3),
    "icelake": _intel(0x7E, 5, 5, 8, 4),
    "icelakex": _intel(0x6A, 6, 5, 8, 4),
    "alderlake": _intel(0x97, 2, 5, 6, 3) + ",x-pmu-first-atom=1",
    "alderlake-p": _intel(0x97, 5, 5, 8, 4),  # no small cores, as the i5-12400
    "zen2": _amd(0x17, 0x31, 1),
    "zen3": _amd(0x19, 0x01, 1),
    "zen4": _amd(0x19, 0x11, 2),
    "zen5": _amd(0x1A, 0x02, 2),
}
