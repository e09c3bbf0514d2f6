"""AMDGPU code objects: ELF, offload bundles, metadata and kernel descriptors."""
