"""A fake `claude`: what the real one decides around a model's reply. Start reading at `player.py`."""
