"""The hooks of a checker. docs/checkers.md has an example."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from difftest.hazards.findings import Narrator
from difftest.hazards.native.accesses import HotLoads, PassedRead, WaveAccess
from difftest.hazards.native.shadow import Marker, Shadow
from difftest.hazards.native.twin import Effect
from difftest.jit.layout import Layout
from difftest.jit.values import U32, Bool
from difftest.machine.outcome import Finding, Hazards, Use


class Plugin(Narrator):
    """The static hooks are in the lane language. They are compiled once, and call `report` when they see a problem.

    An instance is made for each launch, and puts what they reported into words.
    """

    wave_state: ClassVar[type[Layout] | None] = None  # at `shadow.state`; zeros at the start of the launch
    launch_state: ClassVar[type[Layout] | None] = None  # at `shadow.launch_state`; likewise
    sees_every_instruction: ClassVar[bool] = False  # in `before`; that is slow
    knows_written: ClassVar[bool] = False  # `accessed` calls `twin.note_read`, which spares the twin most loads

    @staticmethod
    def started(shadow: Shadow) -> None:
        """For each wave of a cluster, before any of them runs."""

    @staticmethod
    def entered(shadow: Shadow, site: U32) -> None:
        """The wave begins a basic block."""

    @staticmethod
    def before(shadow: Shadow, mark: Marker) -> None:
        """Most ALU instructions skip this, unless they touch a register that is in `shadow.pending`."""

    @staticmethod
    def update_pending(shadow: Shadow, register: U32) -> None:
        """A checker that has put a register in `shadow.pending` may take it out. Hot code is slow while it is there."""

    @staticmethod
    def accessed(shadow: Shadow, access: WaveAccess) -> None:
        """An atomic is a load and then a store."""

    @staticmethod
    def minds_loads(shadow: Shadow, loads: HotLoads) -> Bool:
        """If no checker does, `accessed` is left out. It must change nothing, as the hot code may yet give up.

        This hook and the next three are only for our own checkers.
        """
        return Bool.of(0)

    @staticmethod
    def minds_store(shadow: Shadow, access: WaveAccess) -> Bool:
        """The same before a store to global memory, which is sure to follow. Lanes that adjoin may come as one."""
        return Bool.of(0)

    @staticmethod
    def passed(shadow: Shadow, reads: Sequence[PassedRead]) -> None:
        """In place of `accessed`, and before they enter their queue."""

    @staticmethod
    def written_lds(shadow: Shadow) -> U32:
        """Before hot code that reads LDS: a size below which every byte is known to have been written."""
        return U32.of(0)

    @staticmethod
    def dropped(shadow: Shadow, access: WaveAccess) -> None:
        """For the lanes that were ignored, as they lie outside the workgroup's LDS or before a Triton tensor."""

    @staticmethod
    def issued(shadow: Shadow, mark: Marker) -> None:
        """After an instruction that has entered a queue, and so completes later."""

    @staticmethod
    def waited(shadow: Shadow) -> None:
        pass

    @staticmethod
    def differed(shadow: Shadow, effect: Effect) -> None:
        """The twin, in which unwritten values are different, has done something else than the wave."""

    def prepare(self, state: Any) -> None:
        """Fills in the launch's state."""

    def attach(self, states: Sequence[Any]) -> None:
        """Fills in the state of each wave. Cluster after cluster may use these."""

    def mapped(self, extent: Any) -> None:
        """For a buffer that the host adds while the launch runs."""

    def describe(self, hit: Any) -> Finding | None:
        """For each `Hit`, in the order in which they first showed."""

    def unwritten_uses(self) -> tuple[Collection[int], Use] | None:
        """If it knows: the pcs of the loads whose unwritten bytes had an effect, and what goes for other loads."""

    def conclude(self, hazards: Hazards) -> Hazards:
        """A last look at what all the checkers found."""
        return hazards
