"""What to run: manifests, TensileLite libraries, references and tolerances."""
