"""Running a project on a GPU that is not there. Only `evidence` can be imported without torch."""
