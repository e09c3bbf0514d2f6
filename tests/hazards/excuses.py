"""The places where LLVM 22 waits and difftest on purpose does not, told from the text of the instructions alone."""

import re

_MATRIX, _MEMORY = "v_(mfma|smfmac|wmma|swmmac)", "(ds|global|flat|scratch|buffer)_"
_SCALAR_OPERATION = r"s_(?!wait|nop|delay|c?branch|clause|barrier|set_vgpr)"
_VA_VDST, _VM_VSRC, _SA_SDST, _VA_SCALAR = 0xF000, 0x1C, 1, 0xE02  # fields of s_wait_alu
_FIRST_PAIR = {"s0", "s1"}


def _registers(text):
    found = {"vcc"} if "vcc" in text else set()
    for file, single, low, high in re.findall(r"\b([vsa])(?:(\d+)|\[(\d+):(\d+)\])", text):
        found |= {f"{file}{number}" for number in range(int(single or low), int(single or high) + 1)}
    return found


def _results(text):
    return _registers("" if "store" in text or "write" in text else " ".join(re.findall(r"(?:^|:: )\w+ ([^,]+)", text)))


def _since(before, pattern, is_first):
    """The instructions after the latest of that kind that passes the test."""
    steps = [step for step, text in enumerate(before) if re.match(pattern, text) and is_first(text)]
    return before[steps[-1] + 1 :] if steps else before


def _count(texts, pattern):
    return sum(bool(re.match(pattern, text)) for text in texts)


def _for_nop(before, second):
    product = next((text for text in reversed(before[-20:]) if re.match(_MATRIX, text)), "")
    if re.match("v_(cndmask|addc|subb)", second) and any(
        re.match("v_cmp|v_.*_co_|v_mad_", each) for each in before[-2:]
    ):
        return "a carry-in or a mask"
    if re.match("v_pk_|v_fma_mix(lo|_)|v_dot", before[-1]) and _results(before[-1]) & _registers(second):
        return "a packed result, which LLVM 22 takes to be shifted"
    if "_dpp" in second and not _registers(second.split(",")[1]) & _results(before[-1]).union(_results(before[-2])):
        return "an operand that DPP does not move"
    if re.match(_MEMORY, before[-1]) and re.match(_MEMORY, second):
        clause = _since(before, f"(?!{_MEMORY})", bool)
        is_harmless = not any(_results(second) & _registers(text) for text in clause)
        return "an access in a clause that overwrites nothing of it" if is_harmless else None
    if "16x16x64_fp8" in product and _count(_since(before, _MATRIX, bool), "v_"):
        return "a quick WMMA, which LLVM 22 takes to be slow"
    if _count(before[-20:], _MATRIX) > 1 and not _results(product) & _registers(second):
        return "another product lies between"
    return None


def _only_ttmp_was_read(before):
    read = [text.partition(",")[2] for text in before if text.startswith("v_")]
    return any("ttmp" in text for text in read) and not any(_registers(text) & _FIRST_PAIR for text in read)


def _for_alu_wait(waited, before, second):
    sources, results = _registers(second), _results(second)
    if waited & (_SA_SDST | _VA_SCALAR) and sources & _FIRST_PAIR and _only_ttmp_was_read(before):
        return "s0 or s1, for which LLVM 22 mistakes a ttmp register"
    if waited & _SA_SDST:
        between = _since(before, _SCALAR_OPERATION, lambda text: _results(text) & _registers(second.partition(",")[2]))
        return "10 scalar instructions lie between" if _count(between, _SCALAR_OPERATION) >= 10 else None
    if waited & _VA_SCALAR:
        between = _since(before, "v_", lambda text: {each for each in _registers(text) & sources if each[0] != "v"})
        return "the SALU has read an SGPR since" if _count(between, rf"{_SCALAR_OPERATION}.*, s") else None
    if waited & _VA_VDST:
        between = _since(before, "v_", lambda text: _results(text) & sources)
        is_far = _count(between, "v_") + 3 * _count(between, _MEMORY) >= 21
        return "mode 2, at a distance that AMD's kernels rely on" if is_far else None
    between = _since(before, _MEMORY, lambda text: (_registers(text) - _results(text)) & results)
    if len(between) >= 64 or _count(between, _MEMORY) >= 11:
        return "mode 2, at a distance that AMD's kernels rely on"
    if _count(between, r"s_wait_(load|ds)\w+ 0x0") and _count(between, _MEMORY):
        return "mode 2, after a later access has completed"
    return "mode 2, between two accesses on one path" if re.match(_MEMORY, second) else None


def excuse(wait, before, second):
    """`wait` is in LLVM's machine IR, and the instructions before and after it are in assembly."""
    if "NOP" in wait:
        return _for_nop(before, second)
    if "DEPCTR" in wait:
        return _for_alu_wait(~int(wait.split()[1]), before, second)
    if "XCNT" in wait:
        between = _since(before, _MEMORY, lambda text: _registers(text) & _results(second))
        return "XCNT, which a branch has drained" if _count(between, "s_c?branch") else None
    if second == "s_barrier":
        return "a wait before a barrier, which is a matter for the race checker"
    if re.match("ds_(read|load)", second) and not _registers(second.partition(",")[2]) & _results(before[-1]):
        between = _since(before, "ds_(read|load)", lambda text: _results(text) & _results(second))
        return "two LDS loads into one register" if len(between) < len(before) else None
    return None
