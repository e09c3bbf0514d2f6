"""Dense matrix products. They ignore EXEC, and sum along K in order with one fused multiply-add a term."""

import re
from typing import Any

from difftest.jit.control import Variable, count
from difftest.jit.floats import F64, Float, HostFloat
from difftest.jit.pointers import Pointer, stack, table
from difftest.jit.values import I8, U8, U32, U64, Value, from_bits
from difftest.semantics.alu.operands import TYPES
from difftest.semantics.matrix.layouts import Layout, mfma_layout, wmma_layout
from difftest.semantics.registry import Accuracy, instruction
from difftest.state.step import Step

_NAME = re.compile(r"v_\w+?_(?P<output>\w+?)_(?P<size>\d+)x\d+x(?P<depth>\d+)_?(?:\d+b_)?(?P<input>[a-z]+\d+)(?:_1k)?")
_ACCUMULATOR_BYTES = 512  # what the inner loop keeps in host registers
_FUSED = Accuracy("f32 FMA in order of k", "assumed: hardware sums in another order")


def _unpacked(step: Step, role: str, kind: type[Value], result: type[Value]) -> Pointer:
    """The operand as an array of the result's type, by position."""
    elements: list[Value] = [step.read(role, kind)] if kind is F64 else []
    for dword in step.read_dwords(role) if kind is not F64 else ():
        elements += [from_bits(kind, dword >> shift) for shift in range(0, 32, kind.bits)]
    array = stack(len(elements) * step.lanes * result.bits // 8)
    for index, element in enumerate(elements):
        if isinstance(element, Float) and kind.bits == 16 and not step.target.matrix_keeps_denormals:
            element = element.flushed()
        (array + index * step.lanes * result.bits // 8).store(element.to(result).spread(step.lanes))
    return array


def _multiply(layout: Layout, kind: type[Value], a: Pointer, b: Pointer, c: Pointer, d: Pointer) -> None:
    size, width = layout.size, kind.bits // 8
    rows = min(size, _ACCUMULATOR_BYTES // (size * width))
    blocks, depths = range(layout.blocks), range(layout.depth)
    inputs = table(U32, (layout.input_position(block, k) * width for block in blocks for k in depths))
    outputs = table(U32, (layout.output_position(block, row) * width for block in blocks for row in range(size)))
    for first in count(layout.blocks * size, rows):
        places = [outputs.item(U32, first + row) for row in range(rows)]
        sums: list[Variable[Any]] = [Variable((c + place).load(kind, size)) for place in places]
        own_rows, own_inputs = a + first % size * width, inputs + first // size * layout.depth * 4
        for k in count(layout.depth):
            position = own_inputs.item(U32, k).to(U64)
            right: Any = (b + position).load(kind, size)
            for row, total in enumerate(sums):
                left = (own_rows + position).item(kind, row)
                is_float = isinstance(right, HostFloat)
                total.value = right.unchecked("fma", left, total.value) if is_float else right * left + total.value
        for place, total in zip(places, sums, strict=True):
            (d + place).store(total.value.or_nan_of() if isinstance(total.value, Float) else total.value)


def _product(step: Step, layout: Layout, inputs: tuple[type[Value], type[Value]], kind: type[Value]) -> None:
    a, b = (_unpacked(step, f"src{number}", inputs[number], kind) for number in range(2))
    dwords, everyone = step.dwords("vdst"), U64.of(step.all_lanes)
    if step.is_vector("src2") and kind is not F64:
        step.note_read("src2", 0, dwords)
        _multiply(layout, kind, a, b, step.place("src2"), step.place("vdst"))
        step.note_write("vdst", 0, dwords, everyone)
        return
    sums, per_element = stack(4 * dwords * step.lanes), kind.bits // 32
    places = {dword: sums + 4 * dword * step.lanes for dword in range(0, dwords, per_element)}
    for dword, place in places.items():
        place.store(step.read("src2", kind, dword * step.is_vector("src2")).spread(step.lanes))
    _multiply(layout, kind, a, b, sums, sums)
    results = [place.load(U64 if kind is F64 else U32, step.lanes) for place in places.values()]
    step.write_dwords("vdst", [(bits >> 32 * i).to(U32) for bits in results for i in range(per_element)], everyone)


def _parse(step: Step) -> tuple[int, int, str, type[Value]]:
    name = _NAME.fullmatch(step.form.name)
    assert name
    step.modifier("op_sel_hi")
    return int(name["size"]), int(name["depth"]), name["input"], TYPES[name["output"]]


@instruction("v_mfma_f32_{32x32x1,32x32x2,16x16x1,16x16x4,4x4x1}f32 v_mfma_f64_{16x16x4,4x4x4}f64")
@instruction("v_mfma_f32_{32x32x1_2b,32x32x2,16x16x1_4b,16x16x4,4x4x1_16b}_f32 v_mfma_f64_{16x16x4,4x4x4_4b}_f64")
@instruction("v_mfma_i32_{32x32x4,32x32x8,16x16x4,16x16x16,4x4x4}i8")
@instruction("v_mfma_i32_{32x32x4_2b,32x32x16,32x32x32,16x16x4_4b,16x16x32,16x16x64,4x4x4_16b}_i8")
@instruction(
    "v_mfma_f32_{32x32x4,32x32x8,16x16x4,16x16x16,4x4x4}{f16,bf16_1k} "
    "v_mfma_f32_{32x32x2,32x32x4,16x16x2,16x16x8,4x4x2}bf16 "
    "v_mfma_f32_{32x32x4_2b,32x32x8,32x32x16,16x16x4_4b,16x16x16,16x16x32,4x4x4_16b}_{f16,bf16}",
    accuracy=_FUSED,
)
def mfma(step: Step) -> None:
    size, depth, input_name, kind = _parse(step)
    blocks = step.dwords("vdst") * 32 // kind.bits * step.lanes // size**2
    _product(step, mfma_layout(size, depth, blocks, kind is F64), (TYPES[input_name],) * 2, kind)


@instruction("v_wmma_i32_{16x16x16,16x16x64}_iu8")
@instruction("v_wmma_f32_{16x16x16,16x16x32}_{f16,bf16} v_wmma_f32_16x16x4_f32", accuracy=_FUSED)
def wmma(step: Step) -> None:
    _, depth, input_name, kind = _parse(step)
    step.modifier("matrix_a_reuse")
    step.modifier("matrix_b_reuse")
    a, b = ((I8 if step.flag("neg", number) else U8) if input_name == "iu8" else TYPES[input_name] for number in (0, 1))
    _product(step, wmma_layout(step.generation, step.lanes, depth, a.bits), (a, b), kind)
