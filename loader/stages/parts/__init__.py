"""What several stages share, and the stages that the user does not ask for."""
