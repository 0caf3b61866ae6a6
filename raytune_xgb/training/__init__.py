"""Long-lived workers that keep their matrices from one trial to the next."""
