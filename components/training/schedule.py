"""When the loop logs, validates and saves a checkpoint."""

import math
import time

_LOGS_PER_RUN = 100
_MAX_LOG_INTERVAL = 200


class Schedule:
    """The steps at which a run logs and validates. Here, `step` is the number of steps that have been taken."""

    def __init__(self, steps: int, validations: int) -> None:
        self.steps = steps
        self._log_interval = min(math.ceil(steps / _LOGS_PER_RUN), _MAX_LOG_INTERVAL)
        self._validation_steps = {math.ceil(steps * number / validations) for number in range(1, validations + 1)}

    def validates_at(self, step: int) -> bool:
        """Validations are evenly spaced, and the last one follows the last step."""
        return step in self._validation_steps

    def logs_at(self, step: int) -> bool:
        """Losses are logged at a fixed interval, and with every validation."""
        return step % self._log_interval == 0 or self.validates_at(step)

    def validations_between(self, after: int, up_to: int) -> int:
        """Count the validations that come later than step `after`, and no later than step `up_to`."""
        return sum(after < step <= up_to for step in self._validation_steps)


class CheckpointTimer:
    """Says when it is time for the next checkpoint. Checkpoints follow the clock, since they change no weights."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._started = time.monotonic()

    def expired(self) -> bool:
        return time.monotonic() - self._started > self._interval_seconds

    def restart(self) -> None:
        self._started = time.monotonic()
