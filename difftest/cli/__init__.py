"""The difftest command, one file a subcommand."""
