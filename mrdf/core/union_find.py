"""Groups of things that are linked, however indirectly."""

from collections.abc import Iterable, Sequence


def connected_components(count: int, links: Iterable[Sequence[int]]) -> list[int]:
    """For each of `count` things, the lowest index in its group. A link is a pair of indices."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for link in links:
        low, high = sorted(map(root, link))
        parents[high] = low
    return list(map(root, range(count)))
