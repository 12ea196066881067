"""What runs in a worker of `parallel`, and how its records cross to the parent."""
