"""What each instruction does, written once for every target."""
