"""Steps and creep in one series. Pure functions over arrays."""
