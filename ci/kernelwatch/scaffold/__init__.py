"""`kernelwatch init`: the files that set a repository up."""
