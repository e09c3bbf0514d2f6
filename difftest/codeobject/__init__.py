"""AMDGPU code objects: ELF, offload bundles, metadata and kernel descriptors."""

from difftest.codeobject.kernel import CodeObject, load_code_object

__all__ = ["CodeObject", "load_code_object"]
