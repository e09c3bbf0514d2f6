"""The options that say how to emulate."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter, validators

from difftest.state import form
from difftest.workload.allowances import KINDS

_GROUP = "Emulation"
_POSITIVE = validators.Number(gte=1)

Faults = Annotated[
    tuple[str, ...], Parameter(group=_GROUP, help="Run under a fault model; `difftest faults` lists them.")
]
Straddle = Annotated[
    bool, Parameter(group=_GROUP, help="Place each buffer across a multiple of 4 GiB, so that a lost carry shows.")
]
Schedule = Annotated[
    str | None,
    Parameter(
        group=_GROUP,
        help="Let results land late, with waves in this order: lockstep, forward, reversed or random:SEED.",
    ),
]
Arithmetic = Annotated[
    form.Arithmetic | None,
    Parameter(group=_GROUP, help="Of matrix and dot products: the hardware's rounding where known, or f32 FMA."),
]
MaxInstructions = Annotated[
    int | None,
    Parameter(group=_GROUP, help="Stop a run that executes more instructions than this.", validator=_POSITIVE),
]


@Parameter(name="*", group=_GROUP)
@dataclass(frozen=True, kw_only=True)
class Emulation:
    """Those of every command that judges a kernel."""

    hazards: Annotated[
        bool,
        Parameter(
            negative="--no-hazards",
            show_default=True,
            help="Look for missing waits, races and other faults that only show on hardware.",
        ),
    ] = True
    allow: Annotated[
        tuple[str, ...],
        Parameter(help=f"KIND or KIND:KERNEL. Show such findings, but do not fail. The kinds are {', '.join(KINDS)}."),
    ] = ()
    threads: Annotated[int | None, Parameter(help="Host threads. The default is every core.", validator=_POSITIVE)] = (
        None
    )
    max_instructions: MaxInstructions = None

    @property
    def keywords(self) -> dict[str, Any]:
        return asdict(self)


DEFAULT_EMULATION = Emulation()
