"""The typed lane language, its lowering to host code, and the code cache."""
