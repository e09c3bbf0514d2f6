"""AMDGPU code objects: ELF, offload bundles, metadata and kernel descriptors."""

from difftest.codeobject.code_file import load_code_object
from difftest.codeobject.kernel import CodeObject

__all__ = ["CodeObject", "load_code_object"]
