"""Indices into the int32 status array, which synchronizes the thread blocks across passes."""

# Each of the two counters has a separate cache line.
NEXT_TICKET = 0
FINISHED_TICKETS = 32
PASS_LIMIT = 64  # Decreased to terminate after a pass that produced a non-finite value.
TIMED_OUT = 65
LAST_PASS = 66  # The last pass that is required so far: the last unconverged pass plus one.
LAST_PASS_BY_GRAPH = 67  # The same value per graph, from this index to the end of the array.
