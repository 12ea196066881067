"""Running a plan: iterators, the thread behind `for`, and states."""
