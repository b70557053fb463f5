"""What a `Network` rests on: its flat form, its links and its weights."""
