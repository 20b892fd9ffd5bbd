"""The one rule for planning a shape, loading LLVM and compiling a loop: spend what has been earned.

Each costs time once and saves some on later calls, which may never come. So it is put off until the
plainer way has taken as long as it would cost. That is never worse than twice the best choice.
"""


class Budget:
    """The time earned so far. It is an estimate, so the same calls take the same route anywhere."""

    seconds = 0.0  # that the plainer way has taken so far

    def affords(self, cost: float, this_call: float) -> bool:
        """Count what this call would take the plainer way; then, whether `cost` has been earned."""
        self.seconds += this_call
        return self.seconds >= cost
