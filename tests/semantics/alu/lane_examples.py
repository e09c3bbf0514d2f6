"""Snippets that move values across lanes. Lane i holds 100 + i in v0 and 200 + i in v1."""

from tests.semantics.alu.examples import Example

_SELECTORS = [3, 15, 0, 0, 9, 1, 14, 7, 2, 2, 8, 13, 5, 4, 11, 6]
_PACKED_SELECTORS = sum(selector << 4 * place for place, selector in enumerate(_SELECTORS))
_PATCHY = 0xF7DE_5BFE_7BDF_EEB8


def _example(machine, assembly, expected, active=-1):
    """`expected` maps registers to values, or to functions of the lane. A function's None leaves the lane alone."""
    lanes = range(64 if "/64" in machine or machine.startswith("gfx9") else 32)
    given = {"v0": [100 + lane for lane in lanes], "v1": [200 + lane for lane in lanes], "exec": active}
    given |= {"v2": [_SELECTORS[lane * 7 % 16] + 64 * lane for lane in lanes]}
    given |= {"s2": _PACKED_SELECTORS % 2**32, "s3": _PACKED_SELECTORS >> 32}

    def filled(name, rule):
        values = [rule(lane) if active >> lane & 1 or "writelane" in assembly else None for lane in lanes]
        return [old if new is None else new for old, new in zip(given[name], values, strict=True)]

    return Example(
        machine,
        assembly,
        given,
        {name: filled(name, rule) if callable(rule) else rule for name, rule in expected.items()},
    )


def _single_lanes(machine, lanes):
    yield _example(machine, "v_readfirstlane_b32 s0, v0", {"s0": 103}, _PATCHY)
    yield _example(machine, "v_readfirstlane_b32 s0, v0", {"s0": 100}, 0)
    yield _example(machine, "v_readfirstlane_b32 s0, v0", {"s0": 99 + lanes}, 1 << lanes - 1)
    yield _example(machine, "v_readlane_b32 s0, v0, s2", {"s0": 100 + _PACKED_SELECTORS % lanes}, 0)
    yield _example(machine, "v_writelane_b32 v1, 7, 37", {"v1": lambda lane: 7 if lane == 37 % lanes else None}, 0)


def _row_permute(machine, name, fetches, zero_fills):
    def value(lane):
        place = _SELECTORS[(lane * 7 if "var" in name else lane) % 16]
        source = (lane // 16 ^ ("x16" in name)) * 16 + place
        return 100 + source if fetches or _PATCHY >> source & 1 else 0 if zero_fills else None

    selectors = "v2" if "var" in name else "s2, s3"
    return _example(machine, f"{name} v1, v0, {selectors} op_sel:[{fetches},{zero_fills}]", {"v1": value}, _PATCHY)


def _row_swap(machine, row):
    expected = {
        "v0": lambda lane: 200 + lane - row if lane // row % 2 else None,
        "v1": lambda lane: None if lane // row % 2 else 100 + lane + row,
    }
    return _example(machine, f"v_permlane{row}_swap_b32 v0, v1", expected, _PATCHY)


def _group_permutes(amount, width):
    sources = {
        "v_permlane_bcast_b32": lambda lane: lane - lane % width + amount % width,
        "v_permlane_up_b32": lambda lane: lane - amount if lane % width >= amount else lane,
        "v_permlane_down_b32": lambda lane: lane + amount if lane % width + amount < width else lane,
        "v_permlane_xor_b32": lambda lane: lane ^ amount if (lane ^ amount) // width <= lane // width else lane,
    }
    for name, source in sources.items():
        expected = {"v1": lambda lane, source=source: 100 + source(lane)}
        yield _example("gfx1250", f"{name} v1, v0, {amount}, {width}", expected, _PATCHY)
    addresses = {"v1": lambda lane: 4 * (lane - lane % width + _SELECTORS[lane * 7 % 16] % width)}
    yield _example("gfx1250", f"v_permlane_idx_gen_b32 v1, v2, {width}", addresses, _PATCHY)


LANE_EXAMPLES = [
    *_single_lanes("gfx942", 64),
    *_single_lanes("gfx1100", 32),
    *(
        _row_permute(machine, name, *flags)
        for machine in ("gfx1201/64", "gfx1250")
        for name in ("v_permlane16_b32", "v_permlanex16_b32", "v_permlane16_var_b32", "v_permlanex16_var_b32")
        for flags in ((0, 0), (0, 1), (1, 0))
    ),
    _example("gfx1201/64", "v_permlane64_b32 v0, v0", {"v0": lambda lane: 100 + (lane + 32) % 64}, _PATCHY),
    _example("gfx1100", "v_permlane64_b32 v1, v0", {}),
    _row_swap("gfx950", 16),
    _row_swap("gfx950", 32),
    _row_swap("gfx1250", 16),
    *(example for shape in ((3, 8), (9, 8), (17, 32), (40, 16)) for example in _group_permutes(*shape)),
]
