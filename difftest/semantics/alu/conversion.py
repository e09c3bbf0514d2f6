"""Conversions between the ordinary integer and floating-point types."""

from difftest.jit.floats import F16, F32
from difftest.jit.values import U32, V, Value
from difftest.semantics.alu.operands import scalar, vector
from difftest.state.step import Step


@vector(
    "v_cvt_{f32,f64}_{i32,u32} v_cvt_f16_{i16,u16} v_cvt_{f16_f32,f32_f16,f32_f64,f64_f32,f32_bf16,i32_i16,u32_u16}"
)
@scalar("s_cvt_{f32_i32,f32_u32,f16_f32,f32_f16}")
def convert(value: V, *, result: type[Value]) -> Value:
    return value.to(result)


@vector("v_cvt_{i32,u32}_{f32,f64} v_cvt_{i16,u16}_f16")
@scalar("s_cvt_{i32,u32}_f32")
def convert_to_integer(value: V, *, result: type[Value], clamp: bool) -> Value:
    """It saturates with or without `clamp`."""
    return value.to(result)


@scalar("s_cvt_hi_f32_f16")
def convert_high_half(value: U32) -> F32:
    return value.view(F16).lane(1).to(F32)


@vector("v_cvt_f32_ubyte{0,1,2,3}")
def convert_byte(value: U32, *, step: Step) -> F32:
    return value.field(8 * int(step.form.name[-1]), 8).to(F32)
