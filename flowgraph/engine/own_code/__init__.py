"""A small network's schedules, traced into machine code of their own for a long job."""
