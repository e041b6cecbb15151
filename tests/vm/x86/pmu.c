/*
 * A model of the Intel and AMD core PMUs, for testing drivers and tools.
 *
 * It needs -icount.  Every event counts at a known rate for each instruction
 * that its own CPU executes: see pmu_rate().  Counters are brought up to date
 * whenever the privilege level changes or a PMU register is touched, and at
 * the end of each time slice, which is also when an overflow interrupts.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "qemu/main-loop.h"
#include "cpu.h"
#include "exec/exec-all.h"
#include "hw/i386/apic.h"

#define WIDTH           48
#define COUNT_MASK      MAKE_64BIT_MASK(0, WIDTH)
#define ONE             1024    /* rates are in 1/1024 for each instruction */
#define PRIME           997

#define SEL_USR         BIT_ULL(16)
#define SEL_OS          BIT_ULL(17)
#define SEL_INT         BIT_ULL(20)
#define SEL_ENABLE      BIT_ULL(22)
/* Event, unit mask, edge, any thread, invert, counter mask, and bits 32-35 */
#define SEL_CODE        0xfffa4ffffULL

#define INTEL_PMC       0xc1
#define INTEL_SELECT    0x186
#define INTEL_OFFCORE   0x1a6
#define INTEL_FIXED     0x309
#define INTEL_METRICS   0x329
#define INTEL_CAPS      0x345
#define INTEL_FIXED_CTL 0x38d
#define INTEL_STATUS    0x38e
#define INTEL_GLOBAL    0x38f
#define INTEL_CLEAR     0x390
#define INTEL_WIDE_PMC  0x4c1
#define AMD_STATUS      0xc0000300
#define AMD_GLOBAL      0xc0000301
#define AMD_CLEAR       0xc0000302
#define AMD_OLD_SELECT  0xc0010000
#define AMD_OLD_PMC     0xc0010004
#define AMD_PAIRS       0xc0010200

/*
 * In 255ths of the slots, from the low byte: retiring 102, bad speculation 26,
 * front end 51, back end 76, and the second level's 17, 13, 34 and 42.
 */
#define METRICS         0x2a220d114c331a66ULL

static bool is_atom(X86CPU *cpu)
{
    return cpu->pmu_first_atom && CPU(cpu)->cpu_index >= cpu->pmu_first_atom;
}

/* A hybrid's CPUID shows what both kinds have.  Its big cores have more. */
static bool is_big(X86CPU *cpu)
{
    return cpu->pmu_first_atom && !is_atom(cpu);
}

static unsigned n_general(X86CPU *cpu)
{
    return MIN(cpu->pmu_counters + 2 * is_big(cpu), X86_PMU_GENERAL);
}

static unsigned n_fixed(X86CPU *cpu)
{
    return MIN(cpu->pmu_fixed + is_big(cpu), X86_PMU_FIXED);
}

static uint64_t pmu_rate(CPUX86State *env, uint64_t code, unsigned phase)
{
    uint64_t cycles = (2 + phase % 3) * ONE;

    if (code == 0xc0) {
        return ONE;
    }
    if (IS_AMD_CPU(env)) {
        if (code == 0x76) {
            return cycles;
        }
    } else {
        switch (code) {
        case 0x3c:
            return cycles;
        case 0x13c:
        case 0x300:
            return 3 * ONE / 2;
        case 0x1a4:
        case 0x400:
            return 4 * cycles;
        /* The kernel may move an offcore event to the other register. */
        case 0x1b7:
        case 0x12a:
            code = 0x1b7 + env->pmu.offcore[0] % PRIME;
            break;
        case 0x2b7:
            /* On the big cores this is an ordinary event. */
            if (!is_atom(env_archcpu(env))) {
                break;
            }
            /* fall through */
        case 0x1bb:
        case 0x12b:
            code = 0x1b7 + env->pmu.offcore[1] % PRIME;
            break;
        }
    }
    return 1 + code * (phase + 1) % PRIME;
}

static void advance(X86Pmu *pmu, X86PmuCounter *counter, uint64_t parts,
                    int bit, bool interrupts)
{
    parts += counter->fraction;
    counter->fraction = parts % ONE;
    counter->value += parts / ONE;
    if (counter->value > COUNT_MASK) {
        counter->value &= COUNT_MASK;
        pmu->status |= BIT_ULL(bit);
        pmu->interrupt |= interrupts;
    }
}

void x86_pmu_sync(CPUX86State *env)
{
    static const uint64_t fixed_codes[] = { 0xc0, 0x3c, 0x300, 0x400 };
    X86CPU *cpu = env_archcpu(env);
    CPUState *cs = CPU(cpu);
    X86Pmu *pmu = &env->pmu;
    bool user = env->hflags & HF_CPL_MASK;
    /* A thread chooses its phase with arch_prctl(ARCH_SET_GS). */
    unsigned phase = user ? env->segs[R_GS].base & 0xff : 0;
    uint64_t now, executed, enabled;
    int i;

    if (!cpu->pmu_counters) {
        return;
    }
    now = cs->icount_retired + cs->icount_budget -
          (cpu_neg(cs)->icount_decr.u16.low + cs->icount_extra);
    if (now <= pmu->synced) {
        return;
    }
    executed = now - pmu->synced;
    pmu->synced = now;
    enabled = cpu->pmu_version >= 2 ? pmu->global : ~0ULL;

    for (i = 0; i < n_general(cpu); i++) {
        uint64_t select = pmu->select[i];

        if ((enabled & BIT_ULL(i)) && (select & SEL_ENABLE) &&
            (select & (user ? SEL_USR : SEL_OS))) {
            advance(pmu, &pmu->general[i],
                    executed * pmu_rate(env, select & SEL_CODE, phase),
                    i, select & SEL_INT);
        }
    }
    for (i = 0; i < n_fixed(cpu); i++) {
        unsigned control = pmu->fixed_control >> (4 * i);

        if ((enabled & BIT_ULL(32 + i)) && (control & (user ? 2 : 1))) {
            advance(pmu, &pmu->fixed[i],
                    executed * pmu_rate(env, fixed_codes[i], phase),
                    32 + i, control & 8);
        }
    }
}

void x86_pmu_end_slice(CPUX86State *env)
{
    x86_pmu_sync(env);
    if (env->pmu.interrupt) {
        env->pmu.interrupt = false;
        qemu_mutex_lock_iothread();
        apic_deliver_pmi(env_archcpu(env)->apic_state, !IS_AMD_CPU(env));
        qemu_mutex_unlock_iothread();
    }
}

static uint64_t metrics(X86CPU *cpu)
{
    return cpu->env.pmu.fixed[3].value ? METRICS : 0;
}

/* The register behind an MSR, and the bits that it keeps. */
static uint64_t *find_msr(X86CPU *cpu, uint32_t msr, uint64_t *mask)
{
    X86Pmu *pmu = &cpu->env.pmu;
    unsigned general = n_general(cpu);

    *mask = ~0ULL;
    if (IS_AMD_CPU(&cpu->env)) {
        if (msr - AMD_OLD_SELECT < 4) {
            msr = AMD_PAIRS + 2 * (msr - AMD_OLD_SELECT);
        } else if (msr - AMD_OLD_PMC < 4) {
            msr = AMD_PAIRS + 2 * (msr - AMD_OLD_PMC) + 1;
        }
        if (msr - AMD_PAIRS < 2 * general) {
            if (msr & 1) {
                *mask = COUNT_MASK;
                return &pmu->general[(msr - AMD_PAIRS) / 2].value;
            }
            return &pmu->select[(msr - AMD_PAIRS) / 2];
        }
        return msr == AMD_GLOBAL ? &pmu->global :
               msr == AMD_STATUS ? &pmu->status : NULL;
    }
    if (msr - INTEL_SELECT < general) {
        return &pmu->select[msr - INTEL_SELECT];
    }
    if (msr - INTEL_OFFCORE < 2) {
        return &pmu->offcore[msr - INTEL_OFFCORE];
    }
    switch (msr) {
    case INTEL_FIXED_CTL:
        return &pmu->fixed_control;
    case INTEL_STATUS:
        return &pmu->status;
    case INTEL_GLOBAL:
        return &pmu->global;
    }
    *mask = COUNT_MASK;
    if (msr - INTEL_PMC < general) {
        return &pmu->general[msr - INTEL_PMC].value;
    }
    if (msr - INTEL_WIDE_PMC < general) {
        return &pmu->general[msr - INTEL_WIDE_PMC].value;
    }
    if (msr - INTEL_FIXED < n_fixed(cpu)) {
        return &pmu->fixed[msr - INTEL_FIXED].value;
    }
    return NULL;
}

bool x86_pmu_rdmsr(CPUX86State *env, uint32_t msr, uint64_t *value)
{
    X86CPU *cpu = env_archcpu(env);
    uint64_t mask, *reg;

    if (!cpu->pmu_counters) {
        return false;
    }
    x86_pmu_sync(env);
    if (msr == INTEL_CAPS) {
        /* Full-width writes, and perhaps the metrics register */
        *value = BIT(13) | (n_fixed(cpu) > 3 && !is_big(cpu) ? BIT(15) : 0);
    } else if (msr == INTEL_METRICS) {
        *value = metrics(cpu);
    } else if ((reg = find_msr(cpu, msr, &mask))) {
        *value = *reg;
    } else {
        return false;
    }
    return true;
}

bool x86_pmu_wrmsr(CPUX86State *env, uint32_t msr, uint64_t value)
{
    X86CPU *cpu = env_archcpu(env);
    uint64_t mask, *reg;

    if (!cpu->pmu_counters) {
        return false;
    }
    x86_pmu_sync(env);
    if (msr == INTEL_CLEAR || msr == AMD_CLEAR) {
        env->pmu.status &= ~value;
    } else if ((reg = find_msr(cpu, msr, &mask))) {
        if (msr - INTEL_PMC < X86_PMU_GENERAL) {
            value = (int32_t)value;
        }
        *reg = value & mask;
    } else {
        return false;
    }
    return true;
}

bool x86_pmu_rdpmc(CPUX86State *env, uint32_t index, uint64_t *value)
{
    X86CPU *cpu = env_archcpu(env);

    x86_pmu_sync(env);
    if (index < n_general(cpu)) {
        *value = env->pmu.general[index].value;
    } else if (index - (1u << 30) < n_fixed(cpu)) {
        *value = env->pmu.fixed[index - (1u << 30)].value;
    } else if (index == 1u << 29 && n_fixed(cpu) > 3) {
        *value = metrics(cpu);
    } else {
        return false;
    }
    return true;
}

void x86_pmu_cpuid(CPUX86State *env, uint32_t leaf, uint32_t subleaf,
                   uint32_t *eax, uint32_t *ebx, uint32_t *ecx, uint32_t *edx)
{
    X86CPU *cpu = env_archcpu(env);

    if (!cpu->pmu_counters) {
        return;
    }
    if (leaf == 0x80000007) {
        *edx |= CPUID_APM_INVTSC;
    } else if (IS_AMD_CPU(env)) {
        if (leaf == 0x80000001 && cpu->pmu_counters > 4) {
            *ecx |= CPUID_EXT3_PERFCORE;
        } else if (leaf == 0x80000022 && cpu->pmu_version >= 2) {
            *eax = 1;
            *ebx = cpu->pmu_counters;
            *ecx = *edx = 0;
        }
    } else if (leaf == 1) {
        *ecx |= CPUID_EXT_PDCM;
    } else if (leaf == 7 && subleaf == 0 && cpu->pmu_first_atom) {
        *edx |= BIT(15);
    } else if (leaf == 0xa) {
        bool v5 = cpu->pmu_version >= 5;

        *eax = cpu->pmu_version | cpu->pmu_counters << 8 | WIDTH << 16 |
               (cpu->pmu_fixed > 3 ? 8 : 7) << 24;
        *ebx = 0;
        *ecx = v5 ? BIT(cpu->pmu_fixed) - 1 : 0;
        /* Bit 15: there is no counting for any thread. */
        *edx = cpu->pmu_fixed | WIDTH << 5 | (v5 ? BIT(15) : 0);
    } else if (leaf == 0x1a && cpu->pmu_first_atom) {
        *eax = (is_atom(cpu) ? 0x20 : 0x40) << 24 | 1;
    }
}
