"""The Slots: this machine's cores and memory, which all the units of one command share, across its projects."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

Turn = Future[None]  # it is done when its work may start
# Given the number of turns under way and their memory: this one's memory if it may start now, or else None.
Admission = Callable[[int, int], int | None]


class Slots:
    """Gives a free slot to the most urgent work that fits."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiting: dict[Turn, tuple[float, Admission]] = {}
        self._running: dict[Turn, int] = {}

    def ask(self, urgency: float, admission: Admission) -> Turn:
        """Queue for a slot."""
        turn = Turn()
        with self._lock:
            self._waiting[turn] = (urgency, admission)
            self._admit()
        return turn

    def take(self) -> Turn:
        """Count as under way from now on, even if no slot is free."""
        return self.ask(float("inf"), lambda count, memory: 0)

    def leave(self, *turns: Turn) -> None:
        """End these turns. One that is still waiting is cancelled."""
        with self._lock:
            for turn in turns:
                self._running.pop(turn, None)
                if self._waiting.pop(turn, None):
                    turn.cancel()
            self._admit()

    def _admit(self) -> None:
        for turn, (_, admission) in sorted(self._waiting.items(), key=lambda item: -item[1][0]):
            if (memory := admission(len(self._running), sum(self._running.values()))) is not None:
                del self._waiting[turn]
                self._running[turn] = memory
                turn.set_result(None)
