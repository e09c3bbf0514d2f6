"""What evidence can say, as values. report/phrases.py words each topic, and so shows which facts it takes."""

from enum import Enum, auto
from typing import NamedTuple


class Topic(Enum):
    def __call__(self, **facts: object) -> "Remark":
        return Remark(self, tuple(facts.items()))


class Remark(NamedTuple):
    topic: Topic
    facts: tuple[tuple[str, object], ...]


class Unseen(Topic):
    """A doubt: an input or an effect of the instruction was not observed."""

    READS = auto()
    REGISTER = auto()
    DIFFERED_AT_START = auto()
    DIFFERED_IN_GAP = auto()
    DIFFERED_ON_RESUMING = auto()
    EXEC_DIFFERED = auto()
    EXEC_WRITE = auto()
    CHANGED_WITH_INPUT = auto()
    POINTER_ARITHMETIC = auto()
    REGIONS = auto()
    LEARNT_ADDRESSES = auto()
    LOADED_BYTES = auto()
    STORES = auto()
    STORED_DATA = auto()
    INITIAL_MEMORY = auto()
    UNDUMPED_MEMORY = auto()
    LATE_RESULT = auto()
    NO_DUMP = auto()
    NO_NEXT_STEP = auto()
    DETOUR = auto()
    ALL_BUT_OUTPUTS = auto()
    ALL_BUT_MODELLED_OUTPUTS = auto()


class Race(Topic):
    """A doubt: the result may depend on timing."""

    STORE = auto()
    STORE_ORDER = auto()
    ROW_ORDER = auto()
    WAITS = auto()
    DEADLOCK = auto()
    HAZARD = auto()
    ATOMIC = auto()
    ATOMIC_ORDER = auto()
    ATOMIC_ORDER_OF_TWO = auto()
    FLAKY = auto()
    UNSTEADY = auto()
    UNFENCED = auto()
    RIGHT_ALONE = auto()
    TORN = auto()
    OVERTAKEN_LOAD = auto()
    EARLIER_STORES = auto()
    OTHER_WAVES = auto()
    LEAKING_BARRIER = auto()
    CURED_BY_FENCE = auto()
    CURED_AFTER_BARRIER = auto()


class OtherMode(Topic):
    """A doubt: the sides may have run the instruction under different MODEs."""

    UNRECORDED = auto()
    CHANGED_SETTER = auto()
    BANKS = auto()


class Rounding(Topic):
    """A doubt: the difference may be only rounding."""

    UNBOUNDED = auto()
    WITHIN_BOUND = auto()
    LOOSE_MEMORY = auto()


class Alignment(Topic):
    """A doubt: the steps that were compared may not correspond."""

    SEVERAL_HERE = auto()
    OTHER_CHANGES = auto()
    OTHER_CHANGES_REORDER = auto()
    FOLLOWING_CODE = auto()
    START = auto()
    NO_PCS = auto()
    UNRECORDED_FORK = auto()
    INSEPARABLE = auto()
    ONLY_STORES = auto()
    WAVE_OF_DUMP = auto()
    WAVE_OF_PATH = auto()
    WAVE_OF_LOG = auto()


class Licence(Topic):
    """A doubt so grave that nothing is blamed: the sides may rightly differ there."""

    VARYING_SOURCE = auto()
    FLAG = auto()
    UNKNOWN_ADDRESS = auto()


class Dependence(Topic):
    """What an excused value comes from."""

    REGISTER = auto()
    UNWRITTEN_REGISTER = auto()
    UNWRITTEN_MEMORY = auto()
    POINTER = auto()
    CLOCK = auto()
    ROUNDING = auto()


class Shortfall(Topic):
    """Why two traces that show no difference may still hide one."""

    WAVE_SIZES = auto()
    NO_COMMON_WAVE = auto()
    NO_COMMON_STEP = auto()
    UNALIGNED = auto()
    UNEVEN = auto()
    CUT_OFF = auto()
    NO_ENDS = auto()
    STEPS = auto()
    WAVES = auto()
    PROMISED_WAVES = auto()
    VALUES = auto()
    EXCUSED_BRANCH = auto()
    EXCUSED_FAULT = auto()
    EXCUSED_STORE = auto()


class Obstacle(Topic):
    """Why nothing can be concluded."""

    NOTHING_COMPARED = auto()
    PARTLY_COMPARED = auto()
    UNTRACEABLE = auto()
    IDLE_BUILDS = auto()
    IDLE_KERNEL = auto()
    OUTPUTS_MISSING = auto()
    CRASH = auto()
    CRASH_WITHOUT_PROBE = auto()
    ATOMICS_UNFOLLOWED = auto()
    LOADS_AFTER_ATOMICS = auto()
    STRAY_WAVE = auto()
    MANY_VISITS = auto()
    UNLIKE_AFTER_ATOMIC = auto()
    ONE_INSTANT = auto()
    NO_VALUES = auto()
    NO_STORES = auto()
    STRAY_PATH = auto()
    INPUT_OVERWRITTEN = auto()
    UNTOUCHED_BYTES = auto()
    LOST_IN_SAVING = auto()


class Agreement(Topic):
    """How much was found to be the same."""

    ROWS = auto()
    DIGESTS = auto()
    OUTPUTS = auto()
    BUILDS = auto()
    RUNS = auto()


class Caveat(Topic):
    """A note that belongs in the summary."""

    UNCHECKED_ATOMICS = auto()
    FEEDING_HAZARD = auto()
    OTHER_HAZARD = auto()


class Note(Topic):
    ALSO = auto()
    EARLIER_SUSPECT = auto()
    HARMLESS_CHANGES = auto()
    SEVERAL_CHANGES = auto()
    RELOCATED = auto()
    FILTERED = auto()
    UNRECORDED = auto()
    NULL_COLUMN = auto()
    UNTRACED_START = auto()
    ONLY_STORES = auto()
    UNCOMPARED_OUTPUTS = auto()
    NO_PROBES = auto()
    WITHIN_TOLERANCE = auto()
    FIRST_DIFFERENCE = auto()
    ONLY_ROUNDING = auto()
    UNLISTED_WAVES = auto()
    LEARNT_ADDRESSES = auto()
    ADOPTED_PADDING = auto()
    ADOPTED_RELAYS = auto()
    ADOPTED_ROUNDING = auto()
    ADOPTED_ATOMICS = auto()
    ADOPTED_ORDER = auto()
    STRAY_WAVE = auto()
    KERNCAP_REPLAYER = auto()
    UNTYPED = auto()
    HAZARDS_UNCHECKED = auto()
    NO_FAILURE = auto()
    UNSHRUNK_CAPTURE = auto()
    REDUCED = auto()
    NO_TEST = auto()
    NO_TEST_OF_STORE = auto()
    TEST = auto()
    TEST_OF_BUILD = auto()
    TEST_CRASHES = auto()
    TEST_PASSES = auto()
    TEST_FAILS = auto()
