"""How LLVM's assembly language spells constants, immediates and modifiers."""
