"""Contenders take turns on the same examples, so that a drifting machine slows them all alike."""

from collections import Counter
from collections.abc import Callable, Mapping

from torch._dynamo.utils import counters

from ..timing import clock


class Race:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.examples, self._warm = 0, False

    def turn(self, examples: int, calls: Mapping[str, Callable[[], object]], timed: Mapping[str, float]) -> None:
        """`timed` has the seconds of contenders that have had their turn. A turn that warms up or compiles is void."""
        seconds, graphs = dict(timed), Counter(counters["stats"])
        for name, call in calls.items():
            start = clock()
            call()
            seconds[name] = clock() - start
        if self._warm and graphs == counters["stats"]:
            self.examples += examples
            self.seconds = {name: self.seconds.get(name, 0) + seconds[name] for name in seconds}
        self._warm = True

    def rates(self) -> dict[str, float]:
        """Examples per second."""
        return {name: self.examples / seconds for name, seconds in self.seconds.items()}
