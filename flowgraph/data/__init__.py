"""Users' data, checked and laid out as rows for the engine."""
