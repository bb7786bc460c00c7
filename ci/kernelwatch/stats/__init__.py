"""From one figure a process to a verdict. Pure functions over arrays."""
