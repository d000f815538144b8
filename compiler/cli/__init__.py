"""The `shieldc` command, with a module for each subcommand."""
