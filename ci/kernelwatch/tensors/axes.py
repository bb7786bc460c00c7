"""The ways in which a call's inputs can be resized. The controller imports this."""

Size = tuple[int, int]  # an axis of the leading input, and its length
# These stand in the place of an axis.
LAST_AXIS = -1  # the width, which weights follow too
ROWS_ALONE = -2  # those of a matrix, while the other factor of its product stays as it is
ALL_ROWS = -3  # each input's first axis in proportion, as packed values and their scales need


def place_of(axis: int) -> int:
    """In the leading input's shape."""
    return axis if axis >= LAST_AXIS else 0
