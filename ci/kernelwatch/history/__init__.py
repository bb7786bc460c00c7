"""Every measured commit: the store, the changes found in it, and their causes."""
