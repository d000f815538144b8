"""Private. The `shieldc` command, one module a subcommand."""
