"""The command line: one module a command. Each imports its work lazily, so --help is quick."""
