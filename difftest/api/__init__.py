"""What users call from Python; the commands are thin wrappers around it."""
