"""What to do next. A search takes events and the time, returns actions, and imports no Ray."""
