"""The arithmetic of tiles and grids."""

LEAST_DOT = 16  # the shortest side of a tensor-core product


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def padded(size: int, least: int = 1) -> int:
    """The power of two that holds `size`, as every side of a tile must be."""
    return max(1 << (size - 1).bit_length(), least)


def share_out(count: int, tile: int, most: int, least: int = 1) -> tuple[int, int]:
    """Cuts a range into spans of whole tiles, none empty. Returns their number and length.

    There are at most `most`, unless it takes more to have `least`, or as near to that as there are tiles.
    """
    tiles = ceil_div(count, tile)
    span = min(ceil_div(tiles, max(most, 1)), max(tiles // least, 1)) * tile
    return ceil_div(count, span), span


def stretches(phases: int, splits: int) -> list[tuple[int, int]]:
    """The phases of each launch. Programs that share a sample can only wait for each other between launches."""
    return [(0, phases)] if splits == 1 else [(phase, phase + 1) for phase in range(phases)]
