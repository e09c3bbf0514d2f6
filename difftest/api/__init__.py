"""What users call. difftest/__init__.py gathers the public names."""
