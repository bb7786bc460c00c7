"""What each command does, in a file of its name. `cli` holds their arguments."""
