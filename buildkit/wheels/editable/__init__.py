"""Editable installs. They are made from the ordinary wheel, and several environments may share one checkout."""
